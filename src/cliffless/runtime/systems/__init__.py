"""One module for each operating system. `system` is this machine's, and the rest of the runtime asks it alone.

They have the same public names, which `linux` and `posix` document.
"""

import sys

if sys.platform == "win32":
    from cliffless.runtime.systems import windows as system
elif sys.platform == "darwin":
    from cliffless.runtime.systems import macos as system
else:
    from cliffless.runtime.systems import linux as system

__all__ = ["system"]
