"""The paths that users give, temporary folders, and files of arrays."""

import contextlib
import os
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from cliffless.errors import InputError


def user_path(text: str | Path) -> Path:
    """Expand `~` as a shell does. `Path.expanduser` raises for an unknown user, where a shell keeps the text."""
    return Path(os.path.expanduser(text))


def scratch_folder(stack: contextlib.ExitStack) -> Path:
    """Return a temporary folder that lasts as long as `stack`."""
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cliffless-", ignore_cleanup_errors=True)))


def read_arrays(file: Path) -> dict[str, npt.NDArray[Any]]:
    """Return the arrays in a file by name. One that has no name is under the empty string."""
    if not file.is_file():
        raise InputError(f"{file}: no such input file")
    if file.suffix.lower() == ".pb":
        return _read_tensor(file)
    try:
        content = np.load(file, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {"": content}
        with content:
            return dict(content)
    except Exception as error:  # NumPy, zipfile and zlib raise many unrelated types
        raise InputError(f"{file} is not a whole .npy, .npz or .pb file of numbers; save it with numpy.save") from error


def _read_tensor(file: Path) -> dict[str, npt.NDArray[Any]]:
    import onnx

    try:
        tensor = onnx.load_tensor(file)
        return {tensor.name: onnx.numpy_helper.to_array(tensor, str(file.parent))}
    except Exception as error:  # protobuf and onnx raise many unrelated types
        raise InputError(f"{file} is not an ONNX TensorProto: {error}") from error


def write_arrays(file: Path, arrays: Mapping[str, Any]) -> None:
    """Write a .npz. `numpy.savez` takes names as keywords, so it cannot store an array that is called "file"."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, value in arrays.items():
            array = np.asarray(value)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array)
