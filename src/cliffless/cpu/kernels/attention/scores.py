"""Turns a block of scores into weights: the mask, the softmax, and whatever follows it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cliffless.codegen.function import Variable
from cliffless.codegen.mathematics import exp
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register, split
from cliffless.cpu.kernels import arithmetic
from cliffless.cpu.kernels.epilogue import Matrix
from cliffless.cpu.kernels.tensors.elementwise import load_operand
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph.formula import Formula
from cliffless.plan.views import View

INTERLEAVED = 4  # vectors that go through a pass side by side


def _halved(vector: Register, combine: Callable[[Register, Register], Register], lanes: int = 1) -> Register:
    """Combines a vector's halves until it has this many lanes."""
    while vector.lanes > lanes:
        vector = combine(*split(vector, 2))
    return vector


def pieces(kernel: Kernel, length: Index, *widths: int) -> Iterator[tuple[Register, int, Index | None]]:
    """Emits loops over a row, widest first, yielding (column, lanes, how many are real if not all) for each body."""
    start: Index = 0
    for wide in widths:
        stop = length // wide * wide
        if not isinstance(stop, int) or stop != start:
            with kernel.loop(start, stop, wide) as column:
                yield column, wide, None
        start = stop
    if not isinstance(rest := length - start, int) or rest:
        with kernel.loop(start, length, widths[-1]) as column:
            yield column, widths[-1], rest


@dataclass(frozen=True)
class Scores:
    """A block of rows in scratch, each padded to whole vectors, and the operands at the block's first row."""

    kernel: Kernel
    matrix: Matrix
    rows: Register
    keys: Index
    operands: Sequence[tuple[View, Pointer]]

    def _apply(self, formula: Formula, x: Register, row: Register, column: Register, count: Index | None) -> Register:
        kernel = self.kernel
        vectors = [x]
        used = {int(term.number) for term in formula.terms() if term.operation == "operand"}
        for number, (view, pointer) in enumerate(self.operands, 1):
            place = pointer + (row * kernel.size(view.strides[-2]) + column * kernel.size(view.strides[-1]))
            vectors.append(load_operand(kernel, place, view.strides[-1], x.lanes, count) if number in used else x)
        return arithmetic.compute(kernel, formula, vectors, x.lanes)

    def weigh(self, attention: p.Attention, most_rows: int) -> None:
        """Turns scores into weights. Each pass covers all rows, so that one row's reduction overlaps the next row."""
        of_row = self.kernel.stack(self.matrix.pointer.dtype, most_rows)
        self._mask_and_find_peaks(attention.scores, of_row)
        self._exponentiate(of_row)
        self._scale(attention.weights, of_row)

    def _pieces(self) -> Iterator[tuple[Register, int, Index | None]]:
        return pieces(self.kernel, self.keys, INTERLEAVED * self._lanes, self._lanes)

    @property
    def _lanes(self) -> int:
        return self.kernel.target.lanes(self.matrix.pointer.dtype)

    def _mask_and_find_peaks(self, formula: Formula, peaks: Pointer) -> None:
        kernel = self.kernel
        with kernel.loop(0, self.rows) as row:
            line = self.matrix.moved(row, 0).pointer
            largest = Variable(kernel.constant(-math.inf, line.dtype, self._lanes))
            for column, wide, count in self._pieces():
                x = self._apply(formula, (line + column).load(wide), row, column, count)
                if count is not None:
                    x = (kernel.vector(range(wide), np.int32) < kernel.index(count).to(np.int32)).select(x, -math.inf)
                (line + column).store(x)
                # A NaN may be passed over here, since its exponential reaches the sum.
                largest.value = largest.value.at_least(_halved(x, Register.at_least, self._lanes))
            peaks[row] = _halved(largest.value, Register.at_least)

    def _exponentiate(self, of_row: Pointer) -> None:
        """Replaces each row's peak by the factor that makes the row's sum 1."""
        kernel = self.kernel
        with kernel.loop(0, self.rows) as row:
            line = self.matrix.moved(row, 0).pointer
            total = Variable(kernel.constant(0, line.dtype, self._lanes))
            peak = of_row[row]
            for column, wide, _ in self._pieces():
                x = exp((line + column).load(wide) - peak)
                (line + column).store(x)
                total.value += _halved(x, Register.__add__, self._lanes)
            of_row[row] = 1 / _halved(total.value, Register.__add__)

    def _scale(self, formula: Formula, factors: Pointer) -> None:
        with self.kernel.loop(0, self.rows) as row:
            line = self.matrix.moved(row, 0).pointer
            factor = factors[row]
            for column, wide, count in self._pieces():
                x = (line + column).load(wide) * factor
                (line + column).store(self._apply(formula, x, row, column, count))
