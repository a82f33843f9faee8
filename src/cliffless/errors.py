"""The exceptions that cliffless raises. Every package may import this module."""


class CliffError(Exception):
    """The base of every error that cliffless raises on purpose."""


class ModelError(CliffError):
    """A model or a stored file is malformed, or is past a limit."""


class UnsupportedError(CliffError):
    """A valid operator, attribute, option or platform that cliffless does not handle."""


class InputError(CliffError, ValueError):
    """An argument, or an input's name, type, size or content, is wrong."""
