"""The inner loops of a product with too few columns to fill a vector. Its vectors run along the depth instead."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register, join
from cliffless.cpu.kernels.epilogue import Epilogue, Sum
from cliffless.cpu.kernels.loops import runs, vectors
from cliffless.cpu.kernels.products.microkernel import Microkernel, Sums, rows_of_tile


@dataclass(frozen=True)
class NarrowMicrokernel(Microkernel):
    """Its one panel has the shape (columns, all depth). Its depth counts in elements, not in words."""

    def emit(
        self, count: Register, row_at: Callable[[Index], Pointer], panel: Pointer, columns: Index, epilogue: Epilogue
    ) -> None:
        code = panel.function
        tile = self.tile
        dtype = self.sums or panel.dtype
        nothing = code.constant(0, dtype, tile.lanes)
        whole_depth = self.panel_size // tile.width
        for start, height, overshoots in runs(code, count, tile.rows, tile.last_rows):
            rows = rows_of_tile(count, start, height, overshoots)
            self.tick()
            sums = [[Variable(nothing) for _ in range(tile.width)] for _ in rows]
            self._add_dot_products(sums, [row_at(start + row) for row in rows], panel, whole_depth)
            here = epilogue.at(start, 0)
            finished = [_side_by_side([total.value for total in totals]) for totals in sums]
            bias = here.initial(dtype, finished[0].lanes, 0, tile.width)
            here.store([Sum(vector + bias, row, 0, tile.width) for row, vector in zip(rows, finished)])

    def _add_dot_products(self, sums: Sums, rows: list[Pointer], panel: Pointer, column_stride: Index) -> None:
        code = panel.function
        lanes = self.tile.lanes * (self.sums or panel.dtype).itemsize // panel.dtype.itemsize
        with self._segments(code) as (offset, segment):
            for first, real in vectors(code, self.depth, lanes):
                weights = panel + (first + segment * self.depth)
                columns = [(weights + column_stride * column).load(lanes, real) for column in range(self.tile.width)]
                for row, totals in zip(rows, sums):
                    left = (row + (first + offset)).load(lanes, real)
                    for total, right in zip(totals, columns):
                        total.value = self.update(total.value, left, right)


def _side_by_side(parts: Sequence[Register]) -> Register:
    """A short vector whose lanes are the sums of each part's lanes, and then repeats up to a power of two."""
    count = 1 << (len(parts) - 1).bit_length()
    halves = [part.shuffle(range(part.lanes // 2)) + part.shuffle(range(part.lanes // 2, part.lanes)) for part in parts]
    whole = join((halves * 2)[:count])
    while whole.lanes > count:
        whole = whole.shuffle(range(0, whole.lanes, 2)) + whole.shuffle(range(1, whole.lanes, 2))
    return whole
