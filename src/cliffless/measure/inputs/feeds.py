"""Turns `--shape`, `--axis` and `--input` into the arrays of each call."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cliffless.errors import InputError
from cliffless.measure.inputs.axes import InputAxes, shape_of
from cliffless.measure.inputs.axis_options import sizes_by_axis
from cliffless.measure.inputs.files import read_arrays, user_path
from cliffless.measure.inputs.folding import folded_list
from cliffless.measure.inputs.made_up import ValueMaker
from cliffless.measure.inputs.specs import Array, Feed, InputSpec, Shape, describe_inputs

_MOST_AXES = 32
_MOST_DIGITS = 15
_ONNX_TYPE_NAMES = {"float": "float32", "double": "float64", "string": "str"}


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


def make_feeds(
    specs: Sequence[InputSpec],
    shapes: Sequence[str] = (),
    inputs: Sequence[str] = (),
    axes: Sequence[str] = (),
    *,
    usual: Sequence[str] = (),
    seed: int = 0,
    arrays: dict[str, list[Array]] | None = None,
) -> list[Feed]:
    """Return one feed for each turn: an input or an axis that is given several times takes its values in order.

    `shapes`, `inputs` and `axes` are the texts of `--shape`, `--input` and `--axis`. `usual` are shapes for the
    axes that those leave open. `arrays` count as files.
    """
    given: dict[str, list[Array | Shape]] = {name: list(values) for name, values in (arrays or {}).items()}
    for text in inputs:
        for name, array in load_input(text, specs).items():
            given.setdefault(name, []).append(array)
    _add_shapes(given, shapes, specs)
    free = InputAxes(specs)
    chosen = sizes_by_axis(axes, {*free.labels, *free.places}, free.labels)
    usual_by_input = {_owner_of(shape, specs, "").name: shape for _, shape in map(parse_shape, usual)}
    return [
        complete_feed(specs, _in_turn(given, turn), _in_turn(chosen, turn), usual_by_input, seed)
        for turn in range(_count_turns({**given, **{f"--axis {name}": sizes for name, sizes in chosen.items()}}))
    ]


def _count_turns(values_by_name: Mapping[str, Sequence[object]]) -> int:
    counts = {name: len(values) for name, values in values_by_name.items()}
    turns = max(counts.values(), default=1)
    for name, count in counts.items():
        if count not in (1, turns):
            longest = next(other for other in counts if counts[other] == turns)
            raise InputError(f"{name} has {count} sizes in turn and {longest} has {turns}; give it 1 or {turns}")
    return turns


def _in_turn(values_by_name: Mapping[str, Sequence[Any]], turn: int) -> dict[str, Any]:
    return {name: values[turn % len(values)] for name, values in values_by_name.items()}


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


def complete_feed(
    specs: Sequence[InputSpec],
    given: Mapping[str, Array | Shape],
    chosen: Mapping[str, int] = {},
    usual: Mapping[str, Shape] = {},
    seed: int = 0,
) -> Feed:
    """Return an array for every input, from the arrays and shapes that some were given and the sizes of axes."""
    shapes = {name: value if isinstance(value, tuple) else value.shape for name, value in given.items()}
    sizes = InputAxes(specs).settle(chosen, shapes, usual)
    maker = ValueMaker(specs, sizes, seed)
    feed = {}
    for spec in specs:
        value = given[spec.name] if spec.name in given else shape_of(spec, sizes)
        feed[spec.name] = maker.make(spec, value) if isinstance(value, tuple) else value
    return feed


def load_input(text: str, specs: Sequence[InputSpec]) -> Feed:
    """Read `[NAME=]FILE`: a .npy, an ONNX tensor (.pb), or a .npz, which without NAME may hold several inputs."""
    name, file = split_input(text, specs)
    arrays = read_arrays(file)
    names = [spec.name for spec in specs]
    if name is None and len(arrays) == len(names) == 1:
        name = names[0]
    if name is not None:
        if name not in arrays and len(arrays) != 1:
            held = folded_list([(key, "") for key in arrays]) or "nothing"
            raise InputError(f"{file} holds {held}, and no array called {name}")
        arrays = {name: arrays[name] if name in arrays else next(iter(arrays.values()))}
    elif list(arrays) == [""]:
        listed = describe_inputs(specs)
        raise InputError(f"--input {text}: say which input it is, as NAME={text}. The model has {listed}")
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
    raise InputError(f"{option}: the model has no input {name!r}. It has {describe_inputs(specs)}")


def _owner_of(shape: Shape, specs: Sequence[InputSpec], text: str) -> InputSpec:
    fitting = [spec for spec in specs if spec.accepts(shape) or len(specs) == 1]
    if len(fitting) > 1:
        fitting = [spec for spec in fitting if spec.shape is None or spec.free_axes]
    if len(fitting) != 1:
        listed = describe_inputs(specs)
        raise InputError(f"--shape {text}: say which input it is for, as NAME={text}. The model has {listed}")
    return fitting[0]
