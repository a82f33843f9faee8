"""Turns `--shape` and `--input` into arrays for a model, with seeded noise where no file is given."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from cliffless.errors import InputError
from cliffless.measure.inputs.files import read_arrays, user_path

Array = npt.NDArray[Any]
Feed = dict[str, Array]
"""The inputs of one call, by name."""
Shape = tuple[int, ...]

_IMAGE_SIDE = 224
_SEQUENCE_LENGTH = 64
_MOST_AXES = 32
_MOST_DIGITS = 15
_MOST_NOISE_BYTES = 2**32
_ONNX_TYPE_NAMES = {"float": "float32", "double": "float64", "string": "str"}


@dataclass(frozen=True)
class InputSpec:
    """A model's input. An axis that is not a positive integer is free; `shape` is None if the rank is too."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None

    @property
    def free_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape or ()) if not (isinstance(size, int) and size > 0)]

    def accepts(self, shape: Shape) -> bool:
        if self.shape is None:
            return True
        fixed = (size == self.shape[axis] for axis, size in enumerate(shape) if axis not in self.free_axes)
        return len(shape) == len(self.shape) and all(fixed)

    def __str__(self) -> str:
        if self.shape is None:
            return f"{self.name} ({self.dtype}, any shape)"
        sizes = ("?" if axis in self.free_axes else str(size) for axis, size in enumerate(self.shape))
        return f"{self.name} ({self.dtype}, {'x'.join(sizes) or 'scalar'})"


def session_inputs(arguments: Iterable[Any]) -> list[InputSpec]:
    """Describe the result of an `InferenceSession`'s `get_inputs()`."""
    specs = []
    for argument in arguments:
        element = argument.type.removeprefix("tensor(").removesuffix(")")
        ranked = argument.shape is not None and getattr(argument, "_declares_rank", True)
        shape = tuple(argument.shape) if ranked else None
        specs.append(InputSpec(argument.name, _ONNX_TYPE_NAMES.get(element, element), shape))
    return specs


def parse_shape(text: str) -> tuple[str | None, Shape]:
    """Read `[NAME=]1,3,224,224`. Sizes may also be joined by `x`, and `NAME=` alone is a scalar."""
    name, separator, sizes = text.rpartition("=")
    sizes = sizes.strip("[](), ")
    parts = re.split(r"\s*[,xX\u00d7]\s*|\s+", sizes) if sizes else []
    if not all(part.isdecimal() for part in parts) or not (parts or separator):
        raise InputError(
            f"cannot read the shape {text!r}: expected whole numbers, as in 1,3,224,224 or NAME=1,3,224,224"
        )
    if len(parts) > _MOST_AXES or any(len(part) > _MOST_DIGITS for part in parts):
        raise InputError(f"the shape {text!r} has more than {_MOST_AXES} axes, or a size of over {_MOST_DIGITS} digits")
    return name or None, tuple(map(int, parts))


def describe_shapes(shapes: dict[str, list[int]]) -> str:
    """Show the shapes of one call, with the inputs' names if there are several."""
    sizes = {name: "x".join(map(str, shape)) or "scalar" for name, shape in shapes.items()}
    if len(sizes) == 1:
        return next(iter(sizes.values()))
    return " ".join(f"{name}={size}" for name, size in sizes.items())


def make_feeds(
    specs: Sequence[InputSpec],
    shapes: Sequence[str] = (),
    inputs: Sequence[str] = (),
    seed: int = 0,
    arrays: dict[str, list[Array]] | None = None,
) -> list[Feed]:
    """Return one feed for each turn: an input that is given several shapes or files takes them in order.

    `shapes` and `inputs` are the texts of `--shape` and `--input`. A free axis that neither settles takes
    the size of another input's axis of the same name, or else a usual one. `arrays` count as files.
    """
    given: dict[str, list[Array | Shape]] = {name: list(values) for name, values in (arrays or {}).items()}
    for text in inputs:
        for name, array in load_input(text, specs).items():
            given.setdefault(name, []).append(array)
    _add_shapes(given, shapes, specs)
    turns = max(map(len, given.values()), default=1)
    for name, values in given.items():
        if len(values) not in (1, turns):
            raise InputError(f"{name} has {len(values)} shapes and another input has {turns}; give it 1 or {turns}")
    return [
        complete_feed(specs, {name: values[turn % len(values)] for name, values in given.items()}, seed)
        for turn in range(turns)
    ]


def _add_shapes(given: dict[str, list[Array | Shape]], shapes: Sequence[str], specs: Sequence[InputSpec]) -> None:
    """Give each `--shape` to its input. For an input that has files already, it must only agree with one."""
    from_files = set(given)
    for text in shapes:
        chosen, shape = parse_shape(text)
        spec = _named(chosen, specs, f"--shape {text}") if chosen else _owner_of(shape, specs, text)
        if not spec.accepts(shape):
            raise InputError(f"--shape {text} does not fit the input {spec}")
        if spec.name not in from_files:
            given.setdefault(spec.name, []).append(shape)
        elif all(np.shape(array) != shape for array in given[spec.name]):
            raise InputError(f"--shape {text} is not the shape of the file given for {spec.name}; drop one of the two")


def complete_feed(specs: Sequence[InputSpec], given: dict[str, Array | Shape], seed: int = 0) -> Feed:
    """Return an array for every input, from the arrays and shapes that some of them were given."""
    named_sizes: dict[int | str | None, int] = {}
    for spec in specs:
        if spec.name in given:
            value = given[spec.name]
            shape = value if isinstance(value, tuple) else value.shape
            named_sizes.update(zip(spec.shape or (), shape))
    rng = np.random.default_rng(seed)
    feed = {}
    for spec in specs:
        value = given[spec.name] if spec.name in given else _usual_shape(spec, named_sizes)
        feed[spec.name] = random_array(spec, value, rng) if isinstance(value, tuple) else value
    return feed


def random_array(spec: InputSpec, shape: Shape, rng: np.random.Generator) -> Array:
    """Floats lie in -1..1 and bytes cover their range. Wider integers are 0 or 1, which any index or mask allows."""
    if not re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)", spec.dtype):
        raise InputError(f"cannot make up values for the input {spec}; give it with --input {spec.name}=FILE")
    dtype = np.dtype(spec.dtype)
    too_large = f"the shape {'x'.join(map(str, shape))} is too large to fill with noise for {spec.name}"
    if math.prod(shape) * dtype.itemsize > _MOST_NOISE_BYTES:
        raise InputError(f"{too_large}: the limit is {_MOST_NOISE_BYTES >> 30} GiB. Give it with --input")
    try:
        if dtype.kind != "f":
            low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.name.endswith("int8") else (0, 1)
            return np.asarray(rng.integers(low, high, shape, np.int16, endpoint=True), dtype)
        noise = np.asarray(rng.random(shape, np.float32))
        noise *= 2
        noise -= 1
        return noise.astype(dtype, copy=False)
    except (MemoryError, ValueError) as error:  # NumPy also refuses an empty array whose other axes overflow
        raise InputError(f"{too_large}: {error}") from None


def load_input(text: str, specs: Sequence[InputSpec]) -> Feed:
    """Read `[NAME=]FILE`: a .npy, an ONNX tensor (.pb), or a .npz, which without NAME may hold several inputs."""
    name, file = split_input(text, specs)
    arrays = read_arrays(file)
    names = [spec.name for spec in specs]
    if name is None and len(arrays) == len(names) == 1:
        name = names[0]
    if name is not None:
        if name not in arrays and len(arrays) != 1:
            raise InputError(f"{file} holds {', '.join(arrays) or 'nothing'}, and no array called {name}")
        arrays = {name: arrays[name] if name in arrays else next(iter(arrays.values()))}
    elif list(arrays) == [""]:
        raise InputError(f"--input {text}: say which input it is, as NAME={text}. The model has {', '.join(names)}")
    return {key: _fitted(array, _named(key, specs, f"--input {text}"), file) for key, array in arrays.items()}


def split_input(text: str, specs: Sequence[InputSpec] | None = None) -> tuple[str | None, Path]:
    """Split `[NAME=]FILE`, where both the name and the file may hold `=` themselves. Without `specs`, any name does."""
    for spec in sorted(specs or (), key=lambda spec: -len(spec.name)):
        if text.startswith(spec.name + "="):
            return spec.name, user_path(text[len(spec.name) + 1 :])
    name, separator, file = text.partition("=")
    if not separator or os.path.exists(user_path(text)):
        return None, user_path(text)
    if specs is not None:
        name = _named(name, specs, f"--input {text}").name
    return name, user_path(file)


def _fitted(array: Array, spec: InputSpec, file: Path) -> Array:
    if not spec.accepts(array.shape):
        raise InputError(f"{file} has the shape {'x'.join(map(str, array.shape))}, which does not fit the input {spec}")
    if array.dtype.name != spec.dtype and not (spec.dtype == "str" and array.dtype.kind in "OSU"):
        raise InputError(
            f"{file} holds {array.dtype.name}, but the input is {spec}; save it with .astype({spec.dtype!r})"
        )
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def _named(name: str, specs: Sequence[InputSpec], option: str) -> InputSpec:
    for spec in specs:
        if spec.name == name:
            return spec
    raise InputError(f"{option}: the model has no input {name!r}. It has {', '.join(map(str, specs)) or 'none'}")


def _owner_of(shape: Shape, specs: Sequence[InputSpec], text: str) -> InputSpec:
    fitting = [spec for spec in specs if spec.accepts(shape) or len(specs) == 1]
    if len(fitting) > 1:
        fitting = [spec for spec in fitting if spec.shape is None or spec.free_axes]
    if len(fitting) != 1:
        listed = ", ".join(map(str, specs)) or "none"
        raise InputError(f"--shape {text}: say which input it is for, as NAME={text}. The model has {listed}")
    return fitting[0]


def _usual_shape(spec: InputSpec, named_sizes: dict[int | str | None, int]) -> Shape:
    if spec.shape is None:
        raise InputError(f"the input {spec.name} declares no shape; give one with --shape {spec.name}=1,3,224,224")
    sizes = []
    for axis, size in enumerate(spec.shape):
        if isinstance(size, int) and size > 0:
            sizes.append(size)
        elif isinstance(size, str) and size not in ("", "?") and size in named_sizes:
            sizes.append(named_sizes[size])
        elif axis == 0 or "batch" in str(size).lower():
            sizes.append(1)
        else:
            sizes.append(_IMAGE_SIDE if len(spec.shape) == 4 else _SEQUENCE_LENGTH)
    return tuple(sizes)
