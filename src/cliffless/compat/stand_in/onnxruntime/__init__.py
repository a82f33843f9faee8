"""cliffless under onnxruntime's name."""

import sys

try:
    from cliffless.compat.onnxruntime_package import fill_package
except ModuleNotFoundError as error:
    raise ImportError(f"`cliffless exec` needs cliffless installed for {sys.executable} too: {error}") from error

fill_package(sys.modules[__name__])
