"""The exceptions that cliffless raises. Every package may import this module."""


class CliffError(Exception):
    """The base of every error that cliffless raises on purpose."""


class ModelError(CliffError):
    """A model or a stored file is malformed, or is past a limit."""


class UnsupportedError(CliffError):
    """A valid operator, attribute, option or platform that cliffless does not handle."""


class InputError(CliffError, ValueError):
    """An argument, or an input's name, type, size or content, is wrong."""


def needs_package(purpose: str, error: ModuleNotFoundError) -> str:
    """A sentence for an install with NumPy alone. It has pip's name for the package, which may not be its module's."""
    module = (error.name or "").partition(".")[0]
    package = {"google": "protobuf"}.get(module, module)
    return f"{purpose} needs the package {package}, which `pip install cliffless` brings"
