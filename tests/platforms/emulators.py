"""The Pythons of other platforms. Emulation proves results, and says nothing of speed."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
FOLDER = Path(sys.prefix) / "platforms"
WINDOWS = FOLDER / "windows/python.exe"
ARM = FOLDER / "arm/bin/python-as-linux"
MACOS = FOLDER / "arm/bin/python-as-macos"
ARM_LIBRARIES = "/usr/aarch64-linux-gnu"
WINE_SETTINGS = {
    "WINEPREFIX": str(FOLDER / "wine"),
    "WINEDEBUG": "-all",
    # Wine would offer to download the first two, and NumPy aborts on Wine's own versions of the others.
    "WINEDLLOVERRIDES": "mscoree,mshtml=;ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1=n,b",
    "LC_ALL": "C.UTF-8",
}


class Platform(NamedTuple):
    python: list
    target: str  # what to compile for it from here
    environment: dict


PLATFORMS = {
    "native": Platform([sys.executable], "host", {}),
    "windows": Platform(["wine", WINDOWS], "x86-64-v2-windows", WINE_SETTINGS | {"PYTHONPATH": f"Z:{ROOT}/src"}),
    "arm": Platform([ARM], "aarch64-linux", {"PYTHONPATH": f"{ROOT}/src"}),
    "macos": Platform([MACOS], "aarch64-macos", {"PYTHONPATH": f"{ROOT}/src:{HERE}/macos"}),
}


def run(command, environment, folder=None):
    """Wine needs pipes: it cannot write to a file that was opened for it."""
    settings = os.environ | environment
    settings.pop("PYTHONDONTWRITEBYTECODE", None)  # or most of the time would go on compiling Python's own modules
    return subprocess.run(command, env=settings, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=900)
