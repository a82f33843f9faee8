"""The inner loops of a product with too few columns to fill a vector. Its vectors run along the depth instead."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register, join
from cliffless.cpu.kernels.epilogue import Epilogue, Sum
from cliffless.cpu.kernels.loops import runs, vectors
from cliffless.cpu.kernels.products.microkernel import Microkernel


@dataclass(frozen=True)
class NarrowMicrokernel(Microkernel):
    """Its one panel has the shape (columns, all depth)."""

    def emit(
        self, count: Register, row_at: Callable[[Index], Pointer], panel: Pointer, columns: Index, epilogue: Epilogue
    ) -> None:
        code, tile = panel.function, self.tile
        nothing, whole_depth = code.constant(0, panel.dtype, tile.lanes), self.panel_size // tile.width
        for start, height, overshoots in runs(code, count, tile.rows, tile.last_rows):
            rows = [(count - start - 1).at_most(row) if overshoots else row for row in range(height)]
            self.tick()
            sums, sources = (
                [[Variable(nothing) for _ in range(tile.width)] for _ in rows],
                [row_at(start + r) for r in rows],
            )
            with self._segments(code) as (offset, segment):
                for first, real in vectors(code, self.depth, tile.lanes):
                    weights = panel + (first + segment * self.depth)
                    right = [(weights + whole_depth * column).load(tile.lanes, real) for column in range(tile.width)]
                    for source, totals in zip(sources, sums):
                        left = (source + (first + offset)).load(tile.lanes, real)
                        for total, vector in zip(totals, right):
                            total.value = left.multiply_add(vector, total.value)
            here = epilogue.at(start, 0)
            finished = [_side_by_side([total.value for total in totals]) for totals in sums]
            bias = here.initial(panel.dtype, finished[0].lanes, 0, tile.width)
            here.store([Sum(vector + bias, row, 0, tile.width) for row, vector in zip(rows, finished)])


def _side_by_side(parts: Sequence[Register]) -> Register:
    """A short vector whose lanes are the sums of each part's lanes, and then repeats up to a power of two."""
    count = 1 << (len(parts) - 1).bit_length()
    halves = [part.shuffle(range(part.lanes // 2)) + part.shuffle(range(part.lanes // 2, part.lanes)) for part in parts]
    whole = join((halves * 2)[:count])
    while whole.lanes > count:
        whole = whole.shuffle(range(0, whole.lanes, 2)) + whole.shuffle(range(1, whole.lanes, 2))
    return whole
