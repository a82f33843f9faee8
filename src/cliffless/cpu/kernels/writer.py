"""What every kernel generator starts from: a function that runs one chunk of a step, and its arguments."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cliffless.codegen.function import Function
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.codegen.targets import Target
from cliffless.graph import sizes
from cliffless.graph.formula import DType
from cliffless.graph.sizes import Dim
from cliffless.plan.steps import THREADS, Argument, Fault, Hint
from cliffless.plan.views import View

CACHE_LINE = 64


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
        self._entry = self._lines  # so that arguments, which are received there, can use those two
        self._lines = []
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
        report[0] = 0  # "sound" is false
        report[1] = culprit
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
