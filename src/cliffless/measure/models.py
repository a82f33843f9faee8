"""Turns the MODEL of a command line into a file."""

import os
from pathlib import Path

from cliffless import zoo
from cliffless.errors import InputError
from cliffless.folders import cache_folder
from cliffless.measure import descriptor


def resolve_model(text: str) -> Path:
    """Return the file for a path, `zoo:NAME` or `conv:DESCRIPTOR`; the last two are built on first use."""
    if text.startswith("zoo:"):
        return zoo.path(text.removeprefix("zoo:"))
    if text.startswith("conv:"):
        return _convolution_file(descriptor.parse(text.removeprefix("conv:")))
    file = Path(text).expanduser()
    if file.is_dir():
        raise InputError(f"{text} is a folder; name the model file in it")
    if not file.exists():
        hint = f"zoo:{text}" if text in zoo.NAMES else "a model file, zoo:NAME or conv:DESCRIPTOR"
        raise InputError(f"{text}: no such file. Give {hint}")
    return file.absolute()


def usual_shapes(text: str) -> list[str]:
    """Return the `--shape` values that stand in when none is given: built-in networks have one."""
    return [",".join(map(str, zoo.usual_shape(text.removeprefix("zoo:"))))] if text.startswith("zoo:") else []


def _convolution_file(layer: descriptor.Convolution) -> Path:
    file = cache_folder() / "zoo" / f"{layer}.onnx"
    if not file.exists():
        partial = file.with_suffix(f".{os.getpid()}")
        file.parent.mkdir(exist_ok=True)
        partial.write_bytes(descriptor.build(layer).SerializeToString())
        partial.replace(file)
    return file
