"""Puts a stored matrix into panels, a few at a time, straight into the program's weights."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Sequence
from functools import partial
from weakref import WeakValueDictionary

import numpy as np

from cliffless.codegen.targets import Target
from cliffless.cpu.kernels.stored.layout import Layout, Lines, unsigned_zeros
from cliffless.graph import primitives as p
from cliffless.graph.formula import FLOAT32, Array
from cliffless.graph.stored import StoredMatrix, pack_codes
from cliffless.plan.views import Buffer, View, dense_strides

_BYTE = np.dtype(np.uint8)
_PIECE_BYTES = 2**19  # packed at a time, so that the temporaries stay in cache
_ENOUGH_PANELS = 16
_NARROW_VECTORS = 2

# A buffer's recipe keeps the codes alive, so their address names them for as long as the entry lasts.
_packed: WeakValueDictionary[Hashable, Buffer] = WeakValueDictionary()


def stored_operand(primitive: p.StoredMatMul | p.StoredGather, views: Sequence[View]) -> StoredMatrix:
    arrays = [array for view in views if (array := view.array) is not None]
    return StoredMatrix(primitive.coding, primitive.shape, *arrays)


def panel_layout(lines: Lines, target: Target) -> Layout:
    """Panels are as wide as the target's first tile, or narrower where there would be too few for the threads."""
    lanes = target.lanes(FLOAT32)
    vectors = target.tiles[0][1]
    if lines.number < _ENOUGH_PANELS * vectors * lanes:
        vectors = _NARROW_VECTORS
    return Layout.of(lines, lanes, vectors)


def packed(lines: Lines, layout: Layout) -> View:
    """Bytes of shape (panels, blocks, bytes in a block). All who read the same lines share one copy."""
    shape = layout.panels(lines.number), layout.blocks(lines.depth), layout.block_bytes
    key = _identity(lines), layout
    if (buffer := _packed.get(key)) is None:
        buffer = _packed[key] = View.of_recipe(shape, _BYTE, partial(_pack, lines, layout)).buffer
    return View(buffer, _BYTE, shape, dense_strides(shape))


def _identity(lines: Lines) -> Hashable:
    """Two nodes that share their codes may each have unpacked their own zero points, so those count by content."""
    matrix = lines.matrix
    coding = matrix.coding
    place = matrix.codes.ctypes.data, matrix.codes.strides, matrix.shape, lines.are_rows
    parameters = [hashlib.sha256(part.tobytes()).digest() for part in (matrix.scales, matrix.zeros)]
    return place, coding.code, coding.block, coding.high_first, *parameters


def _pack(lines: Lines, layout: Layout, panels: Array) -> None:
    together = max(_PIECE_BYTES // panels[0].nbytes, 1)
    for first in range(0, len(panels), together):
        part = lines.part(first * layout.width, (first + together) * layout.width)
        _pack_rows(part, layout, panels[first : first + together])


def _pack_rows(matrix: StoredMatrix, layout: Layout, panels: Array) -> None:
    count, blocks, _ = panels.shape

    def place(start: int, stop: int, by_line: Array) -> None:
        """`by_line` has a row for each line, with the same number of items for each block."""
        destination = panels[..., start:stop].view(by_line.dtype).reshape(count, blocks, -1, layout.width)
        whole = _filled(by_line, count * layout.width, by_line.shape[1])
        destination[...] = whole.reshape(count, layout.width, blocks, -1).transpose(0, 2, 3, 1)

    def by_block(parameter: Array) -> Array:
        owners = np.arange(blocks) * layout.block // matrix.coding.block
        return np.broadcast_to(parameter.take(owners, 1, mode="clip"), (matrix.shape[0], blocks))

    codes = _filled(_unsigned_codes(matrix), matrix.shape[0], blocks * layout.block * layout.bits // 8)
    place(0, layout.scales_offset, codes.view(layout.word))
    if layout.scale_type is not None:
        place(layout.scales_offset, layout.zeros_offset, by_block(matrix.scales).astype(layout.scale_type))
    if layout.zero_type is not None:
        zeros = by_block(unsigned_zeros(matrix, matrix.zeros))
        place(layout.zeros_offset, layout.block_bytes, zeros.astype(layout.zero_type))


def _unsigned_codes(matrix: StoredMatrix) -> Array:
    coding = matrix.coding
    codes = pack_codes(matrix.unpacked(), coding.bits) if coding.high_first else matrix.codes
    if coding.code != "signed":
        return codes
    sign_bits = sum(1 << shift for shift in range(coding.bits - 1, 8, coding.bits))
    return codes ^ np.uint8(sign_bits)


def _filled(matrix: Array, rows: int, columns: int) -> Array:
    """A contiguous matrix of this shape, cut off or filled up with zeros."""
    matrix = matrix[:, :columns]
    if matrix.shape != (rows, columns):
        matrix = np.pad(matrix, [(0, rows - len(matrix)), (0, columns - matrix.shape[1])])
    return np.ascontiguousarray(matrix)
