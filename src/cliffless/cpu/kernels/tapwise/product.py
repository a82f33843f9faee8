"""One tap's product: some pixels of a block, times the tap's weights, added to those pixels' sums.

It has nothing of a layer built in but the tile, so one copy serves a whole network.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from cliffless.codegen.function import Function, Routine, Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import INT64, Register
from cliffless.codegen.targets import Target
from cliffless.cpu.kernels.loops import widths
from cliffless.cpu.kernels.products.microkernel import Microkernel, Sums, rows_of_tile
from cliffless.cpu.kernels.products.tiles import Tile
from cliffless.cpu.kernels.weights.format import WeightFormat
from cliffless.cpu.kernels.writer import CACHE_LINE
from cliffless.graph.formula import DType

_SUMS_IN_FLIGHT = 8  # a tile with fewer takes as long, waiting for its FMAs
_UNROLL = 2


class Tap(NamedTuple):
    """The routine's arguments."""

    users: Register
    pixels: Pointer  # the numbers of the `users`: the pixels whose windows have this tap inside the image
    windows: Pointer  # for each pixel of the block, its window's offset in bytes
    image: Pointer  # moved on by the tap's offset in a window
    words: Register
    weights: Pointer  # (words, tile width)
    ahead: Pointer  # the weights of the next call, which this one prefetches
    sums: Pointer  # (the block's pixels, tile width)
    excess: Pointer  # what the product adds to each column beyond the true sum, if the format has that


class Arithmetic(NamedTuple):
    """What the routine needs of a weight format."""

    word: DType
    sums: DType
    update: Callable[[Register, Register, Register], Register]
    has_excess: bool
    ends_in_half_word: bool


def lowest_tile(tile: Tile) -> int:
    return min(math.ceil(_SUMS_IN_FLIGHT / tile.vectors), tile.rows)


def product_routine(
    target: Target, tile: Tile, weight_format: WeightFormat, channels: int, has_excess: bool
) -> Routine:
    half_word = weight_format.ends_in_half_word(channels)
    arithmetic = Arithmetic(weight_format.word, weight_format.sums, weight_format.update, has_excess, half_word)
    return _routine(target, tile, arithmetic)


@cache
def _routine(target: Target, tile: Tile, arithmetic: Arithmetic) -> Routine:
    code = Function(f"tapwise_product_{tile}", target, len(Tap._fields))
    users, pixels, windows, image, words, weights, ahead, sums, excess = code.parameters
    tap = Tap(
        users,
        code.pointer_to(pixels, INT64),
        code.pointer_to(windows, INT64),
        code.pointer_to(image, "u1"),
        words,
        code.pointer_to(weights, arithmetic.word),
        code.pointer_to(ahead, "u1"),
        code.pointer_to(sums, arithmetic.sums),
        code.pointer_to(excess, arithmetic.sums),
    )
    _Product(tile, arithmetic, tap).emit()
    return code.finish()


class _Product:
    def __init__(self, tile: Tile, arithmetic: Arithmetic, tap: Tap):
        self._code = tap.users.function
        self._tile = tile
        self._arithmetic = arithmetic
        self._tap = tap
        self._tiles = (tap.users + (tile.rows - 1)) // tile.rows
        self._ahead = Variable(tap.ahead)
        self._pace = (CACHE_LINE - 1) // self._tiles + 1  # so that the tiles fetch the next weights between them

    def emit(self) -> None:
        """The pixels are shared evenly among the fewest tiles, so that no tile is much lower than it could be."""
        code, tile = self._code, self._tile
        lowest = lowest_tile(tile)
        short = self._tap.users // self._tiles
        taller = self._tap.users - short * self._tiles
        with code.loop(0, self._tiles) as number:
            start = number * short + number.at_most(taller)
            height = short + (number < taller).select(1, 0)
            heights = range(lowest, tile.rows + 1)
            cases = {each: partial(self._emit_tile, start, height, each, each == lowest) for each in heights}
            code.switch(height.at_least(lowest), cases)

    def _emit_tile(self, start: Register, real_rows: Register, height: int, overshoots: bool) -> None:
        tap, tile = self._tap, self._tile
        columns = range(0, tile.width, tile.lanes)
        rows = rows_of_tile(start + real_rows, start, height, overshoots)
        pixels = [tap.pixels[start + row] for row in rows]
        places = [tap.sums + pixel * tile.width for pixel in pixels]

        def so_far(place: Pointer, column: int) -> Register:
            total = (place + column).load(tile.lanes)
            return total - (tap.excess + column).load(tile.lanes) if self._arithmetic.has_excess else total

        sums = [[Variable(so_far(place, column)) for column in columns] for place in places]
        self._accumulate(sums, [(tap.image + tap.windows[pixel]).as_type(self._arithmetic.word) for pixel in pixels])
        for place, totals in zip(places, sums):
            for column, total in zip(columns, totals):
                (place + column).store(total.value)

    def _accumulate(self, sums: Sums, rows: list[Pointer]) -> None:
        tap, tile = self._tap, self._tile
        microkernel = Microkernel(tile, tap.words, update=self._arithmetic.update)
        whole = tap.words - int(self._arithmetic.ends_in_half_word)
        for start, stop, count in widths(whole, (_UNROLL, 1)):
            with self._code.loop(start, stop, count) as first:
                microkernel.steps(sums, [row + first for row in rows], tap.weights + first * tile.width, count)
                for _ in range(math.ceil(count * tile.width * tap.weights.dtype.itemsize / CACHE_LINE)):
                    self._ahead.value.prefetch(level=2)
                    self._ahead.value += self._pace
        if self._arithmetic.ends_in_half_word:
            microkernel.half_step(sums, [row + whole for row in rows], tap.weights + whole * tile.width)
