"""Loops over a row by vectors, and reductions of a vector's lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from cliffless.codegen.registers import Index, Register, split
from cliffless.cpu.kernels.loops import widths
from cliffless.cpu.kernels.writer import Kernel

INTERLEAVED = 4  # vectors that go through a pass side by side


def halved(vector: Register, combine: Callable[[Register, Register], Register], lanes: int = 1) -> Register:
    """Combines a vector's halves until it has this many lanes."""
    while vector.lanes > lanes:
        vector = combine(*split(vector, 2))
    return vector


def pieces(kernel: Kernel, length: Index, *steps: int) -> Iterator[tuple[Register, int, Index | None]]:
    """Emits loops over a row, widest first, yielding (column, lanes, how many are real if not all) for each body."""
    covered: Index = 0
    for start, stop, wide in widths(length, steps):
        with kernel.loop(start, stop, wide) as column:
            yield column, wide, None
        covered = stop
    if not isinstance(rest := length - covered, int) or rest:
        with kernel.loop(covered, length, steps[-1]) as column:
            yield column, steps[-1], rest
