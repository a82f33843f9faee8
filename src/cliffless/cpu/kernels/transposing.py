"""Turns a block of a matrix on its side in registers, so that both its loads and its stores are whole vectors."""

from __future__ import annotations

from cliffless.codegen.function import Function
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register, join
from cliffless.cpu.kernels.writer import CACHE_LINE

SIDE = 4  # of a square: shuffles within four lanes are the cheap ones on every target


def transposed(rows: list[Register]) -> list[Register]:
    """Turns each square of as many lanes as there are rows.

    Transposing exchanges an element's row number with its lane number. Each round of shuffles exchanges one bit of the
    two, which every target does cheaply.
    """
    side = len(rows)
    lanes = rows[0].lanes
    for bit in (1 << power for power in reversed(range(side.bit_length() - 1))):
        low = [lane + lanes - bit if lane & bit else lane for lane in range(lanes)]
        rows = [rows[i & ~bit].shuffle([lane + (i & bit) for lane in low], rows[i | bit]) for i in range(side)]
    return rows


def stage_transposed(
    code: Function, source: Pointer, stride: Index, rows: Register, columns: Register, block: Pointer, pitch: int
) -> None:
    """block[row * pitch + column] = source[row + column * stride]."""
    lanes = code.target.lanes(source.dtype)
    for fits in code.either((rows >= SIDE) & (columns >= lanes)):
        if not fits:
            with code.loop(0, rows) as row, code.loop(0, columns) as column:
                block[row * pitch + column] = source[row + column * stride]
            continue
        # The last tile along each axis is moved back, and so overlaps the one before.
        with code.loop(0, columns, lanes) as column:
            left = column.at_most(columns - lanes)
            starts = [source + (left + lane) * stride for lane in range(lanes)]
            with code.loop(0, rows, CACHE_LINE // source.dtype.itemsize) as row:
                for start in starts:  # the next block's lines, which are too many streams for the hardware to follow
                    (start + (rows + row)).prefetch(level=2)
            with code.loop(0, rows, SIDE) as row:
                top = row.at_most(rows - SIDE)
                pieces = [(start + top).load(SIDE) for start in starts]
                squares = [join(pieces[index::SIDE]) for index in range(SIDE)]
                for line, vector in enumerate(transposed(squares)):
                    (block + ((top + line) * pitch + left)).store(vector)
