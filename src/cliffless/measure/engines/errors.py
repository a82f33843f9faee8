"""How an engine can fail."""

from cliffless.errors import CliffError


class EngineError(CliffError):
    """An engine could not be installed, built or started, or it failed, crashed or hung."""


class RefusedError(EngineError):
    """An engine raised an error, and its worker can still be asked."""
