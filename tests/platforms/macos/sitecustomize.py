"""Makes cliffless take an Arm Python on Linux for one on macOS. Nothing else in the process is misled."""

import ctypes
import os
import sys
from unittest import mock

import numpy  # noqa: F401 (while the platform is still true)

ctypes.CDLL(os.path.join(sys.prefix, "lib/lib_system.so"), ctypes.RTLD_GLOBAL)
with mock.patch("sys.platform", "darwin"):
    import cliffless.runtime.systems  # noqa: F401
