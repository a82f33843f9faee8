"""Built-in networks: published architectures with seeded weights, for timing and not for accuracy."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from cliffless.errors import InputError
from cliffless.folders import cache_folder

if TYPE_CHECKING:
    import onnx

__all__ = ["NAMES", "build", "path", "usual_shape"]

_USUAL_SHAPES = {
    "mobilenetv2": (1, 3, 224, 224),
    "resnet50": (1, 3, 224, 224),
    "yolov4": (1, 416, 416, 3),
    "yolov7-face": (1, 3, 320, 320),
}
NAMES = tuple(_USUAL_SHAPES)
_REVISION = 1  # part of each kept file's name: raise it when a network changes


def build(name: str) -> onnx.ModelProto:
    """Build the network `name`, one of `NAMES`. Its only input is called `input`."""
    _check(name)
    from cliffless.zoo import networks

    return networks.BUILDERS[name]()


def path(name: str) -> Path:
    """Return the file of the network `name`, which is built once and kept in the cache folder.

    If that folder cannot be written, the file is a temporary one that lasts as long as this process.
    """
    _check(name)
    try:
        return _file_in(cache_folder() / "zoo", name)
    except OSError as error:
        try:
            return _file_in(_temporary_folder(), name)
        except OSError:
            raise InputError(
                f"cannot write {name} in {cache_folder()}: {error.strerror}. Set CLIFFLESS_CACHE to another folder"
            ) from error


def _file_in(folder: Path, name: str) -> Path:
    file = folder / f"{name}-{_REVISION}.onnx"
    if not file.exists():
        folder.mkdir(exist_ok=True)
        partial = file.with_suffix(f".{os.urandom(6).hex()}.partial")
        try:
            partial.touch()  # fails before the network is built for nothing
            partial.write_bytes(build(name).SerializeToString())
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)
    return file


@cache
def _temporary_folder() -> Path:
    import atexit
    import shutil
    import tempfile

    folder, owner = tempfile.mkdtemp(prefix="cliffless-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # not in a forked child
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)


def usual_shape(name: str) -> tuple[int, ...]:
    """Return the input shape at which the network `name` is usually run."""
    _check(name)
    return _USUAL_SHAPES[name]


def _check(name: str) -> None:
    if name not in NAMES:
        raise InputError(f"there is no built-in network {name!r}; choose one of {', '.join(NAMES)}")
