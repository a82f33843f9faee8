"""The inner loops of a product whose columns come to an odd number of half vectors, or to just one vector.

A row's elements are broadcast two at a time, and a vector of weights holds half as many columns, with two depths of
each. So 24 columns fill three vectors of 16 lanes, and 16 columns need half the broadcasts, which would otherwise
take longer than their multiplications. Each column's two sums are added at the end.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels.epilogue import Epilogue, Sum
from cliffless.cpu.kernels.loops import lane_counts, runs
from cliffless.cpu.kernels.products.microkernel import UNROLL, Microkernel, Sums, rows_of_tile
from cliffless.graph.formula import Array


def pack_pairs(matrices: Array, run_count: int, width: int) -> Array:
    """(..., depth, columns) as one panel. In each run the rows are interleaved by twos, and an odd last one is not."""
    *batch, depth, columns = matrices.shape
    run = depth // run_count
    panel = np.zeros((*batch, run_count, run, width), matrices.dtype)
    panel[..., :columns] = matrices.reshape(*batch, run_count, run, columns)
    paired = panel[..., : run // 2 * 2, :]
    paired[...] = paired.reshape(*batch, run_count, run // 2, 2, width).swapaxes(-1, -2).reshape(paired.shape)
    return panel.reshape(*batch, 1, depth, width)


@dataclass(frozen=True)
class PairedMicrokernel(Microkernel):
    """For float32, and a panel from `pack_pairs`."""

    def emit(
        self, count: Register, row_at: Callable[[Index], Pointer], panel: Pointer, columns: Index, epilogue: Epilogue
    ) -> None:
        assert isinstance(columns, int)
        lanes = self.tile.lanes
        half = lanes // 2
        for start, height, overshoots in runs(panel.function, count, self.tile.rows, self.tile.last_rows):
            rows = rows_of_tile(count, start, height, overshoots)
            here = epilogue.at(start, 0)
            self.tick()
            biases = [here.initial(panel.dtype, half, at, min(columns - at, half)) for at in range(0, columns, half)]
            initial = [_in_even_lanes(bias) for bias in biases]
            sums = [[Variable(vector) for vector in initial] for _ in rows]
            self._accumulate_pairs(sums, [row_at(start + row) for row in rows], panel)
            finished = [
                Sum(_column_sums(totals[2 * number : 2 * number + 2]), row, number * lanes, real)
                for row, totals in zip(rows, sums)
                for number, real in enumerate(lane_counts(columns, self.tile.vectors, lanes))
            ]
            here.store(finished)

    def _accumulate_pairs(self, sums: Sums, rows: list[Pointer], panel: Pointer) -> None:
        assert isinstance(self.depth, int)
        code = panel.function
        width = self.tile.width
        step = 2 * UNROLL
        looped = self.depth // step * step
        with self._segments(code) as (offset, segment):
            starts = [row + offset for row in rows]
            weights = panel + segment * (self.depth * width)

            def add_pairs(first: Index, elements: int) -> None:
                lines = [start + first for start in starts]
                for at in range(0, elements - 1, 2):
                    self._add_pair(sums, [line + at for line in lines], weights + (first + at) * width)

            if looped:
                with code.loop(0, looped, step) as first:
                    add_pairs(first, step)
            add_pairs(looped, self.depth - looped)
            if self.depth % 2:
                last = self.depth - 1
                self._add_single(sums, [start + last for start in starts], weights + last * width)

    def _add_pair(self, sums: Sums, rows: list[Pointer], weights: Pointer) -> None:
        lanes = self.tile.lanes
        right = [(weights + vector * lanes).load(lanes) for vector in range(self.tile.vectors)]
        for row, totals in zip(rows, sums):
            left = row.as_type(np.float64).load().splat(lanes // 2).bitcast(row.dtype)
            for total, vector in zip(totals, right):
                total.value = left.multiply_add(vector, total.value)

    def _add_single(self, sums: Sums, rows: list[Pointer], weights: Pointer) -> None:
        """The odd lanes of both factors are zero, since one zero alone would turn an infinity into a NaN."""
        lanes = self.tile.lanes
        half = lanes // 2
        is_even = weights.function.vector([lane % 2 == 0 for lane in range(lanes)], np.bool_)
        right = [_in_even_lanes((weights + vector * half).load(half)) for vector in range(self.tile.vectors)]
        for row, totals in zip(rows, sums):
            left = is_even.select(row.load().splat(lanes), 0)
            for total, vector in zip(totals, right):
                total.value = left.multiply_add(vector, total.value)


def _in_even_lanes(half: Register) -> Register:
    """With zeros between."""
    return half.shuffle([half.lanes if lane % 2 else lane // 2 for lane in range(2 * half.lanes)])


def _column_sums(totals: list[Variable[Register]]) -> Register:
    """One vector of columns, from one or two vectors of their two sums."""
    low, high = totals[0].value, totals[-1].value
    return low.shuffle(range(0, 2 * low.lanes, 2), high) + low.shuffle(range(1, 2 * low.lanes, 2), high)
