"""For many rows: routines that unpack a slice of a panel into cache once, and pass all the rows over it.

Each takes (rows, their stride in bytes, their count, the slice, its depth, room to unpack it, the sums to add to, the
slice to prefetch). They know no layer's sizes, so one serves all the layers that have its layout.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cliffless.codegen.function import Function, Routine, Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Register
from cliffless.codegen.targets import Target
from cliffless.cpu.kernels.epilogue import Epilogue, Matrix
from cliffless.cpu.kernels.products.microkernel import Microkernel
from cliffless.cpu.kernels.products.tiles import Tile
from cliffless.cpu.kernels.stored import blocks
from cliffless.cpu.kernels.stored.arithmetic import Arithmetic
from cliffless.cpu.kernels.stored.blocks import Block
from cliffless.cpu.kernels.stored.layout import Layout
from cliffless.cpu.kernels.stored.tiles import Tiles, fitting_sums
from cliffless.cpu.kernels.writer import CACHE_LINE
from cliffless.graph import formula
from cliffless.graph.formula import FLOAT32

_TALLEST_INTEGER_TILE = 8  # each row takes a register for its address


class _Arguments(NamedTuple):
    rows: Pointer
    stride: Register
    row_count: Register
    source: Pointer
    depth: Register
    unpacked: Pointer
    sums: Pointer
    ahead: Pointer

    @staticmethod
    def of(code: Function) -> _Arguments:
        rows, stride, count, source, depth, unpacked, sums, ahead = code.parameters

        def at(address: Register) -> Pointer:
            return code.pointer_to(address, np.uint8)

        return _Arguments(
            at(rows), stride, count, at(source), depth, at(unpacked), at(sums).as_type(FLOAT32), at(ahead)
        )

    def blocks(self, layout: Layout) -> Register:
        return (self.depth + (layout.block - 1)) // layout.block


def float_tile(layout: Layout, target: Target) -> Tile:
    height = next(rows for rows, vectors in target.tiles if vectors == layout.vectors)
    return Tile(height, layout.vectors, layout.lanes)


@lru_cache(64)
def float_routine(layout: Layout, target: Target) -> Routine:
    """The rows are plain floats, and the panel becomes what the usual tiles read."""
    code = Function(f"stored_floats_{layout}", target, len(_Arguments._fields))
    given = _Arguments.of(code)
    panel = given.unpacked.as_type(FLOAT32)
    with code.loop(0, given.blocks(layout)) as index:
        block = Block(layout, given.source + index * layout.block_bytes)
        _unpack_floats(block, panel + index * (layout.block * layout.width))

    tile = float_tile(layout, target)
    share = given.blocks(layout) * layout.block_bytes // (given.row_count // tile.rows).at_least(1)
    ahead = Variable(given.ahead)

    def prefetch_share() -> None:
        with code.loop(0, share, CACHE_LINE) as offset:
            (ahead.value + offset).prefetch(level=2)
        ahead.value += share

    sums = Matrix(given.sums, layout.width)
    addition = formula.apply("add", formula.operand(0, FLOAT32), formula.operand(1, FLOAT32))
    Microkernel(tile, given.depth, tick=prefetch_share).emit(
        given.row_count,
        lambda row: (given.rows + given.stride * row).as_type(FLOAT32),
        panel,
        layout.width,
        Epilogue(code, addition, sums, [sums]),
    )
    return code.finish()


def _unpack_floats(block: Block, destination: Pointer) -> None:
    layout = block.layout
    lines = range(0, layout.width, layout.lanes)
    parameters = [(block.scales(line, layout.lanes), block.zeros(line, layout.lanes)) for line in lines]
    with destination.function.loop(0, layout.block // layout.per_word) as word:
        first = destination + word * (layout.per_word * layout.width)
        for line, (scales, zeros) in zip(lines, parameters):
            for place, weights in enumerate(blocks.weights(layout, block.words(word, line), scales, zeros)):
                (first + (place * layout.width + line)).store(weights)


def integer_tiles(arithmetic: Arithmetic, target: Target) -> Tiles:
    layout = arithmetic.layout
    height = min(float_tile(layout, target).rows, fitting_sums(arithmetic, target), _TALLEST_INTEGER_TILE)
    return Tiles(arithmetic, (height, 2, 1), target, is_unpacked=layout.bits < 8)


@lru_cache(64)
def integer_routine(tiles: Tiles) -> Routine:
    """The rows are staged, and the panel gets a byte for each code unless it has that already."""
    layout = tiles.arithmetic.layout
    code = Function(f"stored_integers_{layout}", tiles.target, len(_Arguments._fields))
    given = _Arguments.of(code)
    if tiles.is_unpacked:
        with code.loop(0, given.blocks(layout)) as index:
            block = Block(layout, given.source + index * layout.block_bytes)
            _unpack_bytes(tiles.arithmetic, block, tiles.block_at(given.unpacked, index))
    panel = given.unpacked if tiles.is_unpacked else given.source
    tiles.emit(given.rows, given.stride, given.row_count, panel, given.blocks(layout), given.sums, given.ahead)
    return code.finish()


def _unpack_bytes(arithmetic: Arithmetic, block: Block, destination: Block) -> None:
    layout = block.layout
    lines = range(0, layout.width, layout.lanes)
    with block.start.function.loop(0, layout.block // layout.per_word) as word:
        for line in lines:
            for place, factors in enumerate(arithmetic.factors(block.words(word, line))):
                destination.word_at(word * (8 // layout.bits) + place, line).store(factors)
    scales = (destination.start + destination.layout.scales_offset).as_type(FLOAT32)
    zeros = (destination.start + destination.layout.zeros_offset).as_type(FLOAT32)
    for line in lines:
        if (loaded := block.scales(line, layout.lanes)) is not None:
            (scales + line).store(loaded)
        if layout.zero_type is not None:
            (zeros + line).store(block.zeros(line, layout.lanes))
