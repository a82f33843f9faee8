"""A microkernel whose tiles are a routine that all layers share, so that a layer adds little code of its own.

The routine leaves a tile's sums in memory, and the layer's epilogue goes over them row by row. The terms are added in
the same order as in a kernel with tiles of its own, so the results are the same to the bit.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from cliffless.codegen.function import Function, Routine, Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.codegen.targets import Target
from cliffless.cpu.kernels.epilogue import Matrix, Sum
from cliffless.cpu.kernels.loops import end_of_tall_runs
from cliffless.cpu.kernels.products.microkernel import UNROLL, Microkernel, Product, Update, rows_of_tile
from cliffless.cpu.kernels.products.tiles import Tile
from cliffless.graph import formula
from cliffless.graph.formula import DType

_PARAMETERS = 11


class _Design(NamedTuple):
    """All that is built into the routine."""

    tile: Tile
    vectors: int  # that hold real columns
    prefetches: int
    update: Update
    element: DType  # of the rows
    word: DType  # of the rows
    weights: DType
    sums: DType
    ends_in_half_word: bool


def _next_height(tile: Tile, remaining: Register) -> Register:
    """Taken in turn, these are the heights that `runs` cuts the rows into."""
    height = (remaining >= tile.rows).select(tile.rows, tile.last_rows)
    if tile.rows - 1 <= tile.last_rows:
        return height
    rest = remaining % tile.rows
    is_sum_of_two_heights = (rest > 0) & (tile.rows - 1 - rest <= remaining // tile.rows)
    return is_sum_of_two_heights.select(tile.rows - 1, height)


def _rounded_prefetches(lines: int) -> int:
    """Up to a power of two, so that a few routines serve all layers. Asking for a line again costs next to nothing."""
    return max(1 << (lines - 1).bit_length(), 2)


@cache
def _tile_routine(target: Target, design: _Design) -> Routine:
    """Multiplies one tile of the rows that remain, and returns how many of them it covered."""
    tile = design.tile
    code = Function(f"tile_{tile.rows}x{design.vectors * tile.lanes}", target, _PARAMETERS)
    remaining, first_row, row_stride, panel, depth, ahead, pace, *others = code.parameters
    initial_address, initial_stride, sums_address, sums_stride = others
    left = Matrix(code.pointer_to(first_row, design.element), row_stride)
    initial = Matrix(code.pointer_to(initial_address, design.sums), initial_stride)
    results = Matrix(code.pointer_to(sums_address, design.sums), sums_stride)
    cursor = Variable(code.pointer_to(ahead, design.weights))
    microkernel = Microkernel(
        tile,
        depth,
        prefetches=design.prefetches,
        update=design.update,
        word=design.word,
        ends_in_half_word=design.ends_in_half_word,
    )
    columns = range(0, design.vectors * tile.lanes, tile.lanes)

    def emit_tile(height: int) -> None:
        rows = rows_of_tile(remaining, code.index(0), height, overshoots=height == tile.last_rows)
        starts = [initial.moved(row, 0).pointer for row in rows]
        sums = [[Variable((start + column).load(tile.lanes)) for column in columns] for start in starts]
        lines = [left.moved(row, 0).pointer for row in rows]
        microkernel.accumulate(sums, lines, code.pointer_to(panel, design.weights), cursor, pace)
        for row, totals in zip(rows, sums):
            place = results.moved(row, 0).pointer
            for column, total in zip(columns, totals):
                (place + column).store(total.value)

    height = _next_height(tile, remaining)
    heights = tile.rows, max(tile.rows - 1, tile.last_rows), tile.last_rows
    code.switch(height, {each: partial(emit_tile, each) for each in heights})
    code.return_value(height.at_most(remaining))
    return code.finish()


@dataclass(frozen=True)
class SharedMicrokernel(Microkernel):
    """For evenly spaced rows, with neither segments nor extra steps."""

    has_own_tile: bool = False  # for the full height, which leaves the routine only the last few rows

    @staticmethod
    def of(microkernel: Microkernel, *, has_own_tile: bool = False) -> SharedMicrokernel:
        return SharedMicrokernel(**vars(microkernel), has_own_tile=has_own_tile)

    def _emit_slice(self, product: Product) -> None:
        code = product.panel.function
        ahead = Variable(product.panel + self.panel_size if self.prefetches else product.panel)
        pace = self.pace(product.rows) if self.prefetches else 0
        position = Variable(code.index(0))
        if self.has_own_tile:
            position.value = end = end_of_tall_runs(product.rows, self.tile.rows)
            with code.loop(0, end, self.tile.rows) as start:
                self._emit_tile(product, start, list(range(self.tile.rows)), ahead, pace)
        with code.when(position.value < product.rows):
            bias = self._stored_bias(product)
            with code.forever():
                position.value += self._call_tile(product, position.value, bias, ahead.value, pace)
                ahead.value += self.depth // UNROLL * pace
                code.leave_if(position.value >= product.rows)

    def _stored_bias(self, product: Product) -> Pointer:
        """What each row's sums start from, in whole vectors."""
        lanes = self.tile.lanes
        bias = product.panel.function.stack(self.sums or product.panel.dtype, self.tile.width)
        for vector, real in enumerate(product.real_lanes):
            (bias + vector * lanes).store(product.epilogue.initial(bias.dtype, lanes, vector * lanes, real))
        return bias

    def _routine(self, product: Product, element: DType) -> Routine:
        weights = product.panel.dtype
        design = _Design(
            self.tile,
            len(product.real_lanes),
            _rounded_prefetches(self.prefetches),
            self.update,
            element,
            self.word or weights,
            weights,
            self.sums or weights,
            self.ends_in_half_word,
        )
        return _tile_routine(product.panel.function.target, design)

    def _call_tile(self, product: Product, start: Register, bias: Pointer, ahead: Pointer, pace: Index) -> Register:
        """Returns the number of rows that are now finished."""
        count, row_at, panel, real_lanes, epilogue, ends = product
        code = panel.function
        tile = self.tile
        here = epilogue.at(start, 0)
        self.tick()
        if self.prefetches_output:
            with code.loop(0, (count - start).at_most(tile.rows)) as row:
                here.at(row, tile.width).prefetch([0], len(real_lanes) * tile.lanes)
        initial = Matrix(bias, 0)
        if ends and self.partial:
            sums = Matrix(self.partial + start * tile.width, tile.width)
            initial = Matrix(bias.only_if(ends.is_first, sums.pointer), ends.is_first.select(0, tile.width))
        elif here.formula is formula.operand(0, bias.dtype) and all(real is None for real in real_lanes):
            sums = here.output
        else:
            sums = Matrix(code.stack(bias.dtype, tile.rows * tile.width), tile.width)
        first_row = row_at(start)
        row_stride = (row_at(1).address - row_at(0).address) / first_row.dtype.itemsize
        height = code.call_routine(
            self._routine(product, first_row.dtype),
            *(count - start, first_row, row_stride),
            *(panel, self.depth, ahead, pace),
            *(initial.pointer, initial.row_stride),
            *(sums.pointer, sums.row_stride),
        )
        if sums is not here.output:
            with code.loop(0, ends.is_last.select(height, 0) if ends else height) as row:
                line = sums.moved(row, 0).pointer
                columns = zip(range(0, tile.width, tile.lanes), real_lanes)
                here.at(row, 0).store([Sum((line + at).load(tile.lanes), 0, at, real) for at, real in columns])
        return height
