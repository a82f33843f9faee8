"""8-bit operands multiplied as bytes, four to a word.

A byte has no room for a difference of bytes. So the left operand keeps its zero point, and the epilogue takes that
share off the sums. With x and w as the tiles see them, and a and b as their zero points there:

    sum((x - a)(w - b)) = sum(x w) - a sum(w - b) - b sum(x)
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from cliffless.codegen import integers
from cliffless.codegen.registers import Register
from cliffless.cpu.kernels.products.tiles import Tile
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.weights import outliers
from cliffless.cpu.kernels.weights.format import Arrange, Packed, Stager
from cliffless.cpu.kernels.weights.integer import IntegerFormat
from cliffless.cpu.kernels.weights.operands import INT16, mapped, with_rank
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import formula
from cliffless.graph import primitives as p
from cliffless.graph.formula import INT32, Array, DType, Formula
from cliffless.graph.sizes import Dim
from cliffless.plan.views import View

_SUMS = formula.operand(0, INT32)


class Quads(IntegerFormat):
    """For VNNI and Arm's dot products, where the weights less their zero points fit int8. So b is 0."""

    word = INT32
    stored = np.dtype(np.int8)

    def __init__(self, zero: View, element: DType, depth: Dim):
        super().__init__(zero)
        self.element = element
        self.converts_rows = element != zero.dtype or depth % self.per_word != 0  # a last word would pass the end

    @staticmethod
    def update(total: Register, left: Register, right: Register) -> Register:
        return integers.add_quads(total, left, right)

    @property
    def _shift(self) -> int:
        """From x to the stored byte."""
        return int(np.iinfo(self.zero.dtype).min) - int(np.iinfo(self.element).min)

    def conversion(self) -> Formula:
        stored = formula.operand(0, self.zero.dtype)
        if not self._shift:
            return stored
        return formula.cast(self._unshifted(stored), self.element)

    def _unshifted(self, stored: Formula) -> Formula:
        return formula.apply("sub", formula.cast(stored, INT32), formula.literal(self._shift, INT32))

    def zero_shares(self, task: CpuTask, totals: Array) -> View:
        """The terms a sum(w - b), for these sums of weights."""
        left_zero = self._unshifted(formula.operand(1, self.zero.dtype))
        share = formula.apply("mul", formula.operand(0, INT32), left_zero)
        return mapped(task, share, [task.constant(totals), self.zero])

    def stager(self, kernel: Kernel) -> Stager:
        def shifted(vector: Register) -> Register:
            return vector if vector.dtype == self.element else vector.bitcast(self.element) ^ 0x80

        return Stager(kernel, shifted, shifted(kernel.pointer(self.zero).load()))

    def corrected(self, task: CpuTask) -> CpuTask:
        return with_added_sums(task, self._column_shares(task))

    def _kept_zeros(self, task: CpuTask) -> Array:
        """b, for each column."""
        return np.subtract(_constant(task.inputs[3]), _constant(self.weight_zeros(task)), dtype=INT32)

    def _column_shares(self, task: CpuTask) -> View:
        """What each column's sums lack."""
        weights = _constant(task.inputs[1])
        depth_axes = tuple(range(weights.ndim - 1))
        totals = (weights.astype(INT16) - _constant(task.inputs[3])).sum(depth_axes, INT32)
        shift_share = self._kept_zeros(task) * (self._shift * math.prod(weights.shape[:-1]))

        left_zero = self._unshifted(formula.operand(2, self.zero.dtype))
        zero_share = formula.apply("mul", formula.operand(1, INT32), left_zero)
        correction = formula.apply("sub", formula.operand(0, INT32), zero_share)
        return mapped(task, correction, [_by_column(task, shift_share), _by_column(task, totals), self.zero])


class UncenteredQuads(Quads):
    """`Quads` for any weights. They keep their zero points, whose share follows from the sum of each row."""

    def weight_zeros(self, task: CpuTask) -> View:
        dtype = task.inputs[1].dtype
        return task.constant(np.array(int(np.iinfo(dtype).min) + 128, dtype))  # which makes any byte an int8

    def corrected(self, task: CpuTask) -> CpuTask:
        task = super().corrected(task)
        operands = list(task.operands)
        left = task.inputs[0]
        last_axis = len(left.shape) - 1
        row_sums = task.perform(p.Reduce("sum", (last_axis,)), [left], View.new((*left.shape[:-1], 1), INT32))
        factors = [_appended(operands, view) for view in (row_sums, _by_column(task, self._kept_zeros(task)))]
        sums = _biased_sums(task) or _SUMS  # so that the tiles can still start from the bias
        true_sums = formula.apply("sub", sums, formula.apply("mul", *factors))
        return replace(task, epilogue=task.epilogue.replaced(sums, true_sums), operands=operands)


class ClippedQuads(Quads):
    """For x86 without VNNI. Weights are clipped so that `pmaddubsw` cannot saturate, and outliers take extra steps."""

    holds_products = True
    goes_in_slices = False

    def __init__(self, zero: View, depth: Dim, extra_share: float):
        super().__init__(zero, np.dtype(np.uint8), depth)
        self.slowdown = 2.4 * (1 + extra_share)

    @staticmethod
    def update(total: Register, left: Register, right: Register) -> Register:
        return integers.add_small_quads(total, left, right)

    def pack(self, task: CpuTask, arrange: Arrange, runs: int, tile: Tile) -> Packed:
        lines = self._lines(task, arrange, runs, INT16)
        array = _constant(lines)
        safe, rest = outliers.split(array.reshape(*array.shape[:-2], -1), tile.width)
        return Packed(self._panels(task, self._constant_words(task, safe, lines.shape), tile), rest)


def with_added_sums(task: CpuTask, by_column: View) -> CpuTask:
    """The task, with an int32 for each column added to its sums. Where it can, that joins the bias."""
    operands = list(task.operands)
    biased = _biased_sums(task)
    if biased is None or by_column.array is None:
        total = formula.apply("add", _SUMS, _appended(operands, by_column))
        return replace(task, epilogue=task.epilogue.replaced(_SUMS, total), operands=operands)
    bias = _constant(operands[int(biased.arguments[1].number) - 1])
    total = formula.apply("add", _SUMS, _appended(operands, task.constant(by_column.array + bias)))
    return replace(task, epilogue=task.epilogue.replaced(biased, total), operands=operands)


def _biased_sums(task: CpuTask) -> Formula | None:
    """The term that adds a constant row to the sums, if the epilogue has no other use for them."""
    uses = [term for term in task.epilogue.terms() if _SUMS in term.arguments]
    for index, view in enumerate(task.operands, 1):
        is_constant_row = view.is_known and view.count == view.shape[-1]
        if is_constant_row and uses == [formula.apply("add", _SUMS, formula.operand(index, INT32))]:
            return uses[0]
    return None


def _constant(view: View) -> Array:
    array = view.array
    assert array is not None, "these formats are chosen only for constant weights"
    return array


def _by_column(task: CpuTask, numbers: Array) -> View:
    return with_rank(task.constant(numbers.astype(INT32)), len(task.output.shape))


def _appended(operands: list[View], view: View) -> Formula:
    """Makes an int32 view one more operand of an epilogue."""
    operands.append(view)
    return formula.operand(len(operands), INT32)
