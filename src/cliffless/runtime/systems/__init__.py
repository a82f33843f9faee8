"""One module for each operating system. `system` is this machine's, and the rest of the runtime asks it alone."""

from cliffless.runtime.systems import linux as system

__all__ = ["system"]
