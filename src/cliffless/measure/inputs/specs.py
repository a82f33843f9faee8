"""What a model declares about its inputs, and the types of what it is fed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy.typing as npt

from cliffless.measure.inputs.folding import folded_list

Array = npt.NDArray[Any]
Feed = dict[str, Array]
"""The inputs of one call, by name."""
Shape = tuple[int, ...]
_MOST_LISTED_SIZES = 6
_MOST_VARYING_INPUTS = 3


@dataclass(frozen=True)
class InputSpec:
    """A model's input. An axis that is not a positive integer is free; `shape` is None if the rank is too."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None
    table_rows: int | None = field(default=None, compare=False)
    """Where the input indexes constant tables, as tokens do, the rows of the smallest."""

    @property
    def free_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape or ()) if not (isinstance(size, int) and size > 0)]

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def accepts(self, shape: Shape) -> bool:
        if self.shape is None:
            return True
        fixed = (size == self.shape[axis] for axis, size in enumerate(shape) if axis not in self.free_axes)
        return len(shape) == len(self.shape) and all(fixed)

    def axis_name(self, axis: int) -> str | None:
        """Return the name that the model gives a free axis, if it gives one."""
        declared = self.shape[axis] if self.shape else None
        return declared if isinstance(declared, str) and declared not in ("", "?") else None

    def place(self, axis: int) -> str:
        """Return INPUT:INDEX, by which `--axis` reaches an axis that has no name."""
        return f"{self.name}:{axis}"

    def label(self, axis: int) -> str:
        return self.axis_name(axis) or self.place(axis)

    def is_called(self, pattern: str) -> bool:
        return has_word(self.name, pattern)

    @property
    def declaration(self) -> str:
        """Such as "(float32, [batch, 3, 224, 224])"."""
        if self.shape is None:
            return f"({self.dtype}, any shape)"
        sizes = [
            self.axis_name(axis) or "?" if axis in self.free_axes else str(size) for axis, size in enumerate(self.shape)
        ]
        return f"({self.dtype}, [{', '.join(sizes)}])" if sizes else f"({self.dtype}, scalar)"

    def __str__(self) -> str:
        return f"{self.name} {self.declaration}"


def has_word(name: str, pattern: str) -> bool:
    """Tell whether a pattern matches whole words of a name, be it written as inputMask or as serving_input_mask:0."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return re.search(rf"\b({pattern})\b", " ".join(words).lower()) is not None


def describe_inputs(specs: Sequence[InputSpec]) -> str:
    """List a model's inputs for an error."""
    return folded_list([(spec.name, f" {spec.declaration}") for spec in specs]) or "none"


def describe_shapes(shapes: dict[str, list[int]]) -> str:
    """Show the shapes of one call, with the inputs' names if there are several."""
    sizes = {name: "x".join(map(str, shape)) or "scalar" for name, shape in shapes.items()}
    if len(sizes) == 1:
        return next(iter(sizes.values()))
    return folded_list([(name, f"={size}") for name, size in sizes.items()], separator=" ")


def describe_each(sizes: Sequence[dict[str, list[int]]]) -> list[str]:
    """Show each call of a pass by the inputs whose shapes vary, and of many such by the first few."""
    names = [name for name in sizes[0] if all(name in each for each in sizes)] if sizes else []
    varying = [name for name in names if any(each[name] != sizes[0][name] for each in sizes)]
    if len(names) == 1 or not varying:
        return [describe_shapes(each) for each in sizes]
    # Inputs that change in step, as a decoder's caches do, tell the calls apart no better than one of them.
    first_of_each_kind = {str([each[name] for each in sizes]): name for name in reversed(varying)}
    shown = [name for name in varying if name in first_of_each_kind.values()][:_MOST_VARYING_INPUTS]
    return [" ".join(f"{name}={describe_shapes({name: each[name]})}" for name in shown) for each in sizes]


def describe_sizes(sizes: Sequence[dict[str, list[int]]]) -> str:
    """Show the shapes of all calls of a pass, or of many just the first and the last."""
    texts = [text for text in describe_each(sizes) if text]
    if len(texts) > (_MOST_LISTED_SIZES if sizes and len(sizes[0]) == 1 else 2):
        return f"{len(texts)} sizes from {texts[0]} to {texts[-1]}"
    return ", ".join(texts)
