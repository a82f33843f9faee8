"""Turns the MODEL of a command line into a file."""

import hashlib
import os
from pathlib import Path

from cliffless import zoo
from cliffless.errors import InputError
from cliffless.folders import cache_folder
from cliffless.formats.identifiers import is_package_folder
from cliffless.measure.inputs import descriptor
from cliffless.measure.inputs.files import user_path


def resolve_model(text: str) -> Path:
    """Return the file for a path, `zoo:NAME` or `conv:DESCRIPTOR`; the last two are built on first use."""
    if text.startswith("zoo:"):
        return zoo.path(text.removeprefix("zoo:"))
    if text.startswith("conv:"):
        return _convolution_file(descriptor.parse(text.removeprefix("conv:")))
    file = user_path(text)
    if file.is_dir() and not is_package_folder(file):
        raise InputError(f"{text} is a folder; name the model file in it")
    if not file.exists():
        hint = f"zoo:{text}" if text in zoo.NAMES else "a model file, zoo:NAME or conv:DESCRIPTOR"
        raise InputError(f"{text}: no such file. Give {hint}")
    return file.absolute()


def usual_shapes(text: str) -> list[str]:
    """Return the `--shape` values that stand in when none is given: built-in networks have one."""
    if not text.startswith("zoo:"):
        return []
    shape = zoo.usual_shape(text.removeprefix("zoo:"))
    return [",".join(map(str, shape))]


def _convolution_file(layer: descriptor.Descriptor) -> Path:
    """The file is named by a hash, since a full descriptor may be too long for a name."""
    digest = hashlib.sha256(str(layer).encode()).hexdigest()[:16]
    file = cache_folder() / "zoo" / f"conv-{digest}.onnx"
    if not file.exists():
        partial = file.with_suffix(f".{os.getpid()}")
        try:
            file.parent.mkdir(exist_ok=True)
            partial.write_bytes(descriptor.build(layer).SerializeToString())
            partial.replace(file)
        except OSError as error:
            raise InputError(f"cannot write {file}: {error.strerror}. Set CLIFFLESS_CACHE to another folder") from error
        except MemoryError:
            raise InputError(f"there is no memory for the weights of conv:{layer}") from None
    return file
