"""What the formats of 8-bit weights share. Each gives the exact sums, so results are the same on every CPU."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from cliffless.cpu.kernels.products.packing import pack
from cliffless.cpu.kernels.products.tiles import Tile
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.weights.format import Arrange, Packed, WeightFormat
from cliffless.cpu.kernels.weights.operands import INT16, difference, mapped, with_rank
from cliffless.graph import formula
from cliffless.graph import primitives as p
from cliffless.graph.formula import INT32, Array, DType, Formula
from cliffless.graph.sizes import Dim, Shape, nominal
from cliffless.plan.views import Buffer, View


class IntegerFormat(WeightFormat):
    sums = INT32
    converts_rows = True
    stored: DType  # of each packed weight

    def __init__(self, zero: View):
        self.zero = zero  # the left operand's zero point

    def weight_zeros(self, task: CpuTask) -> View:
        """What is taken from the weights before they are packed."""
        return task.inputs[3]

    @abstractmethod
    def conversion(self) -> Formula:
        """What `stager` does, as a formula of the left operand and its zero point."""

    def staged(self, task: CpuTask, left: View) -> View:
        is_whole_words = nominal(task.inputs[1].shape[-2]) % self.per_word == 0
        if left.dtype == self.element and is_whole_words:
            return task.channels_last(left)
        room = Buffer((left.count + self.per_word) * self.element.itemsize)  # a tile may read a word past the end
        copy = replace(View.new(left.shape, self.element), buffer=room)
        return task.perform(p.Map(self.conversion()), [left, with_rank(self.zero, len(left.shape))], copy)

    def pack(self, task: CpuTask, arrange: Arrange, runs: int, tile: Tile) -> Packed:
        lines = self._lines(task, arrange, runs, self.stored)
        if (array := lines.array) is not None:
            words = self._constant_words(task, array, lines.shape)
        else:
            words = replace(View.new(self._shape_in_words(lines.shape), self._stored_word), buffer=lines.buffer)
        return Packed(self._panels(task, words, tile))

    def _lines(self, task: CpuTask, arrange: Arrange, runs: int, dtype: DType) -> View:
        """The weights less their zero points, as a dense (..., columns, runs, whole words' worth of depth)."""
        weights = task.inputs[1]
        centered = formula.cast(difference(weights.dtype, INT16), dtype)
        matrices = arrange(mapped(task, centered, [weights, self.weight_zeros(task)]))
        *batch, depth, columns = matrices.shape
        run = depth // runs
        if runs > 1:
            lines = task.reshape(matrices.flipped(), (*batch, columns, runs, run))
        else:
            lines = matrices.flipped().with_unit_axis(len(batch) + 1)
        return _filled_up(task, lines, self.words(run) * self.per_word)

    @property
    def _stored_word(self) -> DType:
        return np.dtype(f"i{self.stored.itemsize * self.per_word}")

    def _shape_in_words(self, lines: Shape) -> Shape:
        *others, runs, length = lines
        return (*others, runs * (length // self.per_word))

    def _constant_words(self, task: CpuTask, array: Array, lines: Shape) -> View:
        shape = list(map(nominal, self._shape_in_words(lines)))
        return task.constant(array.view(self._stored_word).reshape(shape))

    def _panels(self, task: CpuTask, words: View, tile: Tile) -> View:
        return pack(task, words.flipped(), tile.width)


def _filled_up(task: CpuTask, view: View, length: Dim) -> View:
    """A dense copy whose last axis is made `length` long with zeros."""
    shape = (*view.shape[:-1], length)
    if (array := view.array) is not None:
        filled = np.zeros(list(map(nominal, shape)), view.dtype)
        filled[..., : array.shape[-1]] = array
        return task.constant(filled)
    whole = View.new(shape, view.dtype)
    if length != view.shape[-1]:
        task.perform(p.Map(formula.literal(0, view.dtype)), [], whole)
    task.copy(view, whole.sliced([0] * len(shape), view.shape))
    return whole
