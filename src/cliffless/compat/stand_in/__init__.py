"""A folder that makes `import onnxruntime` give cliffless. Only `cliffless exec` puts it on Python's path."""

import os
from collections.abc import Mapping


def environment(base: Mapping[str, str]) -> dict[str, str]:
    """`base`, changed so that every Python started with it finds this folder before a real onnxruntime."""
    folders = [os.path.dirname(os.path.abspath(__file__)), base.get("PYTHONPATH", "")]
    return {**base, "PYTHONPATH": os.pathsep.join(filter(None, folders))}
