"""The microkernel: the inner loops of a matrix product, which every convolution and product kernel is built on.

Each sum adds its terms in order of depth, whichever tile it falls in. So results do not depend on how
rows and columns are split among tiles, chunks and threads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from cliffless.codegen.function import Function, Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register, greatest
from cliffless.codegen.targets import Target
from cliffless.cpu.kernels.epilogue import Epilogue, Sum
from cliffless.cpu.kernels.loops import lane_counts, runs
from cliffless.cpu.kernels.products.tiles import Tile
from cliffless.cpu.kernels.writer import CACHE_LINE, Kernel
from cliffless.graph.formula import DType
from cliffless.graph.sizes import Dim

UNROLL = 4
_SLICE_DEPTH = 512
Update = Callable[[Register, Register, Register], Register]
Sums = list[list[Variable[Register]]]  # a tile's vectors, row by row


def multiply_add(total: Register, left: Register, right: Register) -> Register:
    return left.multiply_add(right, total)


def rows_of_tile(count: Register, start: Register, height: int, overshoots: bool) -> list[Index]:
    """Counted from `start`. Rows past the last real one repeat it, so they need no test."""
    return [(count - start - 1).at_most(row) if overshoots else row for row in range(height)]


class _Slice(NamedTuple):
    """Where a slice of the depth lies in its panel."""

    is_first: Register
    is_last: Register


class Product(NamedTuple):
    """Some rows times a panel. Without `ends` that is the whole depth. Otherwise sums wait between slices."""

    rows: Register
    row_at: Callable[[Index], Pointer]
    panel: Pointer
    real_lanes: list[Index | None]  # of each vector that holds real columns, as `lane_counts` has them
    epilogue: Epilogue
    ends: _Slice | None = None


@dataclass(frozen=True)
class Microkernel:
    """Rows times a packed panel of shape (all depth, tile width).

    A row is `depth` contiguous elements at each offset of the nested `segments`, each (count, stride):
    that is how a convolution walks its window. `depth` counts in words, and offsets in the row's own type.
    """

    tile: Tile
    depth: Index
    segments: Sequence[tuple[int, Index]] = ()
    prefetches: int = 0  # lines of the next panel to ask for in each unrolled step
    prefetches_output: bool = False  # of the next panel
    update: Update = multiply_add
    sums: DType | None = None  # where their type is not the panel's
    tick: Callable[[], None] = lambda: None  # emitted before each tile
    partial: Pointer | None = None  # from `partial_sums`, for a panel that goes slice by slice
    word: DType | None = None  # of the rows, where it is not the panel's type
    extra: Callable[[], Iterable[tuple[Register, Pointer]]] = tuple  # emits a loop over more (word, weights) to add
    may_have_few_rows: bool = False  # which is worth the code of one more tile
    ends_in_half_word: bool = False  # each segment does, and what follows it must not be read

    @property
    def panel_size(self) -> Index:
        return self.depth * (math.prod(count for count, _ in self.segments) * self.tile.width)

    def pace(self, count: Register) -> Index:
        """The words to prefetch in each unrolled step, so that the tiles over `count` rows share out the next panel."""
        tiles = greatest((count + (self.tile.rows - 1)) // self.tile.rows, 1)
        return (UNROLL * self.tile.width - 1) // tiles + 1

    def emit(
        self, count: Register, row_at: Callable[[Index], Pointer], panel: Pointer, columns: Index, epilogue: Epilogue
    ) -> None:
        """All `count` rows against one panel, of which `columns` are real."""
        real_lanes = lane_counts(columns, self.tile.vectors, self.tile.lanes)
        if self.partial is None:
            self._emit_slice(Product(count, row_at, panel, real_lanes, epilogue))
            return
        code = panel.function
        total = self.panel_size
        assert isinstance(self.depth, int)
        slices = math.ceil(self.depth / _SLICE_DEPTH)
        length = math.ceil(self.depth / slices / UNROLL) * UNROLL
        with self._segments(code) as (offset, segment), code.loop(0, self.depth, length) as first:
            part = replace(self, depth=(self.depth - first).at_most(length), segments=())
            done = (first + segment * self.depth) * self.tile.width
            ends = _Slice(done.equals(0), (done + part.panel_size).equals(total))

            def moved(row: Index) -> Pointer:
                return (row_at(row) + offset).as_type(self.word or panel.dtype) + first

            part._emit_slice(Product(count, moved, panel + done, real_lanes, epilogue, ends))

    def _emit_slice(self, product: Product) -> None:
        ahead = Variable(product.panel + self.panel_size)
        pace = self.pace(product.rows)
        leftovers = self.tile.few_rows if self.may_have_few_rows else (self.tile.last_rows,)
        for start, height, overshoots in runs(product.panel.function, product.rows, self.tile.rows, *leftovers):
            self._emit_tile(product, start, rows_of_tile(product.rows, start, height, overshoots), ahead, pace)

    def _emit_tile(
        self, product: Product, start: Register, rows: list[Index], ahead: Variable[Pointer], pace: Index
    ) -> None:
        _, row_at, panel, counts, epilogue, ends = product
        code = panel.function
        tile = self.tile
        dtype = self.sums or panel.dtype
        here = epilogue.at(start, 0)
        self.tick()
        if self.prefetches_output:
            here.at(0, tile.width).prefetch(rows, len(counts) * tile.lanes)
        initial = [here.initial(dtype, tile.lanes, v * tile.lanes, real) for v, real in enumerate(counts)]
        sums = [[Variable(vector) for vector in initial] for _ in rows]
        cells = [(total, row, v) for row, totals in zip(rows, sums) for v, total in enumerate(totals)]
        if ends and self.partial:
            kept = [(total, self.partial + ((start + row) * tile.width + v * tile.lanes)) for total, row, v in cells]
            with code.when(~ends.is_first):
                for total, place in kept:
                    total.value = place.load(tile.lanes)
        self.accumulate(sums, [row_at(start + row) for row in rows], panel, ahead, pace)
        for finished in code.either(ends.is_last) if ends else [True]:
            if finished:
                here.store([Sum(total.value, row, v * tile.lanes, counts[v]) for total, row, v in cells])
            else:
                for total, place in kept:
                    place.store(total.value)

    @contextmanager
    def _segments(self, code: Function) -> Iterator[tuple[Index, Index]]:
        """Loops over the segments, giving each one's offset in a row and its number."""
        with ExitStack() as loops:
            offset: Index = 0
            segment: Index = 0
            for count, stride in self.segments:
                index = loops.enter_context(code.loop(0, count))
                offset = index * stride + offset
                segment = index + segment * count
            yield offset, segment

    def accumulate(
        self,
        sums: Sums,
        rows: list[Pointer],
        panel: Pointer,
        ahead: Variable[Pointer],
        pace: Index,
    ) -> None:
        code = panel.function
        depth = self.depth - self.ends_in_half_word  # in whole words
        width = self.tile.width
        for word, extra in self.extra():
            self.steps(sums, [self._at_word(row, word) for row in rows], extra, 1)
        with self._segments(code) as (offset, segment):
            weights = panel + segment * (self.depth * width)

            def steps(first: Index, count: int) -> None:
                words = [(row + offset).as_type(self.word or panel.dtype) + first for row in rows]
                self.steps(sums, words, weights + first * width, count)
                if self.prefetches and count > 1:
                    for line in range(self.prefetches):
                        (ahead.value + line * CACHE_LINE // panel.dtype.itemsize).prefetch(level=2)
                    ahead.value += pace

            unrolled = 0 if isinstance(depth, int) and depth < 3 * UNROLL else depth // UNROLL * UNROLL
            if not isinstance(unrolled, int) or unrolled:
                with code.loop(0, unrolled, UNROLL) as first:
                    steps(first, UNROLL)
            if isinstance(rest := depth - unrolled, int):
                steps(unrolled, rest)
            else:
                with code.loop(unrolled, depth) as first:
                    steps(first, 1)
            if self.ends_in_half_word:
                ends = [(row + offset).as_type(self.word or panel.dtype) + depth for row in rows]
                self.half_step(sums, ends, weights + depth * width)

    def _at_word(self, row: Pointer, word: Register) -> Pointer:
        """A row's word by its number in the whole depth."""
        if self.segments:
            segment = word // self.depth
            word = word % self.depth
            for count, stride in reversed(self.segments):
                row += segment % count * stride
                segment //= count
        return row.as_type(self.word or row.dtype) + word

    def steps(self, sums: Sums, rows: list[Pointer], weights: Pointer, count: int) -> None:
        """Adds the products of `count` words of each row."""
        lanes = self.tile.lanes
        width = self.tile.width
        totals = [[total.value for total in row] for row in sums]
        by_lane = weights.function.target.multiplies_by_lane
        held: list[Register] = []
        for step in range(count):
            if by_lane and step % lanes == 0:
                held = [(row + step).load(lanes, count - step) for row in rows]
            right = [(weights + (step * width + vector * lanes)).load(lanes) for vector in range(len(totals[0]))]
            for index, row in enumerate(rows):
                left = held[index].shuffle([step % lanes] * lanes) if by_lane else row[step].splat(lanes)
                totals[index] = [self.update(total, left, vector) for total, vector in zip(totals[index], right)]
        for variables, values in zip(sums, totals):
            for variable, value in zip(variables, values):
                variable.value = value

    def half_step(self, sums: Sums, rows: list[Pointer], weights: Pointer) -> None:
        """As one step, with zeros for the upper 16 bits of each row's word."""
        lanes = self.tile.lanes
        right = [(weights + vector * lanes).load(lanes) for vector in range(len(sums[0]))]
        for row, totals in zip(rows, sums):
            left = row.as_type("u2").load().splat(2 * lanes).bitcast(row.dtype) & 0xFFFF
            for total, vector in zip(totals, right):
                total.value = self.update(total.value, left, vector)


def partial_sums(kernel: Kernel, tile: Tile, rows: Dim, depth: Dim, dtype: DType) -> Pointer | None:
    """Scratch for the sums between slices, if a panel this deep and the next would push the rows out of L2."""
    if not isinstance(depth, int) or depth * tile.width * dtype.itemsize < kernel.target.l2_bytes // 4:
        return None
    return None if isinstance(rows, int) and rows <= tile.rows else kernel.scratch(rows * tile.width, dtype)


def prefetches_for(tile: Tile, rows: int, weight_bytes: int, target: Target) -> int:
    """Lines to ask for in each unrolled step, so that the tiles over `rows` fetch one panel between them."""
    # A single pass is a plain stream, which the hardware does best.
    if weight_bytes <= target.l1_bytes or rows <= tile.last_rows:
        return 0
    lines = UNROLL * tile.vectors * target.vector_bytes // CACHE_LINE
    return math.ceil(lines / max(rows // tile.rows, 1))
