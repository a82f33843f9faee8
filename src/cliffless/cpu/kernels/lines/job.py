"""What is to be done to each line, apart from how the lines meet the vectors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np

from cliffless.codegen.registers import Register
from cliffless.cpu.kernels import arithmetic
from cliffless.graph import sizes
from cliffless.graph.formula import DType, Formula
from cliffless.graph.sizes import Dim
from cliffless.plan.views import View

PLAIN_WORK = 2  # a load, and one instruction to combine it
Term = Callable[[Register], Register]  # of a vector of elements


def itself(x: Register) -> Register:
    return x


class Lines(Protocol):
    """The lines that a kernel has in hand. A fold, a search and a write each emit one pass over them."""

    def count(self) -> Register:
        """How many elements a line has, as one of their type."""

    def fold(self, operation: str, term: Term = itself, *, keep: bool = False) -> Register:
        """Combines the terms of each line. With `keep`, later passes see the terms in place of the elements."""

    def first(self, matches: Term, *, backwards: bool = False) -> Register:
        """The position of each line's first element that matches. `backwards` searches and counts from the end."""

    def write(self, term: Term) -> None:
        """Writes a result for each element."""


# Either returns the result of its last pass, one number for each line, or ends with `write`.
Recipe = Callable[[Lines], Register | None]


@dataclass(frozen=True)
class Job:
    name: str  # for the kernels' names, where an algorithm has several recipes
    recipe: Recipe
    source: View  # (outer, count, inner), with neighbouring lines next to each other
    output: View  # dense, and of that shape or else (outer, 1, inner)
    dtype: DType  # that elements are converted to
    work: int  # about how many instructions each vector takes
    operation: str | None = None  # if the recipe is only a fold by this
    term: Formula | None = None  # of each element, which such a fold takes in its place

    @property
    def position_type(self) -> DType:
        """Narrow positions fill as few vectors as the elements do."""
        fits = sizes.bounds(self.source.shape[1])[1] <= np.iinfo(np.int32).max
        return np.dtype(np.int32 if fits and self.dtype.itemsize <= 4 else np.int64)


def around(view: View, first: int, last: int) -> tuple[Dim, Dim, Dim]:
    """(outer, count, inner), where the axes from `first` to `last` make up the lines."""
    shape = view.shape
    return sizes.product(shape[:first]), sizes.product(shape[first : last + 1]), sizes.product(shape[last + 1 :])


def applied(term: Formula | None, x: Register) -> Register:
    return x if term is None else arithmetic.compute(x.function, term, [x], x.lanes)


def plain_reduction(operation: str, source: View, output: View, term: Formula | None = None) -> Job:
    def recipe(lines: Lines) -> Register:
        return lines.fold(operation, partial(applied, term))

    work = PLAIN_WORK + (0 if term is None else arithmetic.instructions(term))
    return Job(operation, recipe, source, output, output.dtype, work, operation, term)
