"""A folder that makes `import onnxruntime` give cliffless. It is on Python's path only where the user asks for that."""

import os
import sys
from collections.abc import Mapping

from cliffless.errors import CliffError

FOLDER = os.path.dirname(os.path.abspath(__file__))


def environment(base: Mapping[str, str]) -> dict[str, str]:
    """`base`, changed so that every Python started with it finds this folder before a real onnxruntime."""
    others = [folder for folder in base.get("PYTHONPATH", "").split(os.pathsep) if folder != FOLDER]
    folders = [FOLDER, os.pathsep.join(others)]
    return {**base, "PYTHONPATH": os.pathsep.join(filter(None, folders))}


def stand_in_for_onnxruntime() -> None:
    """From now on `import onnxruntime` gives cliffless, in this process and in the Pythons that it starts.

    Raises `CliffError` if the real one has been imported, since the modules that hold it would go on using it.
    """
    imported = sys.modules.get("onnxruntime")
    if imported is not None and not hasattr(imported, "cliffless_version"):
        raise CliffError(
            "onnxruntime has been imported already, so its sessions cannot move to cliffless. Restart Python or the"
            " notebook's kernel, and call stand_in_for_onnxruntime() before any other import"
        )
    sys.path[:] = [FOLDER, *(folder for folder in sys.path if folder != FOLDER)]
    os.environ["PYTHONPATH"] = environment(os.environ)["PYTHONPATH"]
