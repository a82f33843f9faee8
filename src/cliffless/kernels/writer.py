"""What every kernel generator starts from: a function that runs one chunk of a step, and its arguments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from cliffless.codegen.function import Function, Routine
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.codegen.targets import Target
from cliffless.graph import sizes
from cliffless.graph.formula import DType
from cliffless.graph.model import Source
from cliffless.graph.sizes import Dim
from cliffless.kernels.views import View

THREADS = sizes.symbol("threads", 1, low=1, high=2**16)
CACHE_LINE = 64
_CHUNK_CYCLES = 12_000  # about four microseconds: long beside a claim, and short beside a step


@dataclass(eq=False)
class Fault:
    """A failure that only the data shows. In the message, the first {} is the culprit, and the rest are `values`."""

    message: str
    values: tuple[Dim, ...]


@dataclass(eq=False)
class Hint:
    view: View


Argument: TypeAlias = Dim | View | Fault | Hint


@dataclass(eq=False)
class Step:
    routine: Routine
    arguments: list[Argument]  # a view stands for its first element's address
    chunks: Dim
    kernel: str
    reason: str
    output: View
    flops: Dim = 0
    slow: bool = False
    may_overwrite: list[View] = field(default_factory=list)  # inputs whose every element is read before it is written
    sources: tuple[Source, ...] = ()


def per_chunk(cycles_each: Dim) -> Dim:
    """How many items of this cost make a chunk. Results must not depend on it, since it varies with the threads."""
    cycles = sizes.select(sizes.equal(THREADS, 1), 8 * _CHUNK_CYCLES, _CHUNK_CYCLES)
    return sizes.maximum(cycles // sizes.maximum(cycles_each, 1), 1)


def even_blocks(total: Dim, most: Dim, multiple: int = 1) -> tuple[Dim, Dim]:
    """(size, count) of the fewest blocks of about `most` items, made as equal as `multiple` allows."""
    count = sizes.maximum(sizes.ceil_divide(total, sizes.maximum(most, 1)), 1)
    size = sizes.maximum(sizes.round_up(sizes.ceil_divide(total, count), multiple), 1)
    return size, sizes.ceil_divide(total, size)


def shared_blocks(total: Dim, most: Dim, multiple: int = 1) -> tuple[Dim, Dim]:
    """`even_blocks` in a number that divides among the threads, for blocks too long for stealing to even out."""
    count = sizes.ceil_divide(total, sizes.maximum(most, 1) * THREADS) * THREADS
    return even_blocks(total, sizes.ceil_divide(total, count), multiple)


class Kernel(Function):
    """kernel(registers, argument numbers, chunk, previous, seat).

    `previous` is the chunk of this step that the same thread ran last, or -2. What that chunk left in
    the thread's scratch is still there.
    """

    def __init__(self, name: str, target: Target):
        super().__init__(name, target, 5)
        self.chunk, self.previous, self._seat = self.parameters[2:]
        self.arguments: list[Argument] = []
        self._registers = self.pointer_to(self.parameters[0], np.int64)
        self._numbers = self.pointer_to(self.parameters[1], np.int32)
        self._entry, self._lines = self._lines, []
        self._symbolic: dict[Dim, Register] = {}

    def _receive(self, argument: Argument) -> Register:
        self.arguments.append(argument)
        with self.at_entry():
            return self._registers[self._numbers[len(self.arguments) - 1].to(np.int64)]

    def argument(self, dim: Dim) -> Register:
        """A size that is passed even if it is known, so that fixed and dynamic models run the same code."""
        return self._receive(dim)

    def size(self, dim: Dim) -> Index:
        """A size that is compiled in if it is known."""
        if isinstance(dim, int):
            return dim
        if dim not in self._symbolic:
            self._symbolic[dim] = self._receive(dim)
        return self._symbolic[dim]

    def pointer(self, view: View) -> Pointer:
        address = self._receive(view)
        with self.at_entry():
            return self.pointer_to(address, view.dtype)

    def hint(self, view: View) -> Pointer:
        """The view's address in bytes, for prefetching alone. It is no use of the buffer to the memory plan."""
        return self.pointer_to(self._receive(Hint(view)), np.uint8)

    def scratch(self, count: Dim, dtype: DType) -> Pointer:
        """Room for `count` elements that is this thread's own, in the arena."""
        stride = sizes.round_up(count, 2 * CACHE_LINE // dtype.itemsize)
        return self.pointer(View.new((THREADS, stride), dtype)) + self._seat * self.argument(stride)

    def fail(self, culprit: Register, message: str, *values: Dim) -> None:
        """Ends this chunk, and fails the run once the step is over."""
        report = self.pointer_to(self._receive(Fault(message, values)), np.int64)
        report[0], report[1] = 0, culprit
        self.return_value()

    def unravel(self, index: Register, counts: Sequence[Index]) -> list[Register]:
        """`index` as digits, the first of which is unbounded and the others below `counts`."""
        digits = []
        for count in reversed(counts):
            quotient = index // count
            digits.append(index - quotient * count)
            index = quotient
        return [index, *reversed(digits)]

    def span(self, index: Register, size: Dim, total: Dim) -> tuple[Register, Register]:
        """The start and the end of block `index`."""
        length = self.argument(size)
        start = index * length
        return start, (start + length).at_most(self.argument(total))
