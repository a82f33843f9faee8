"""Finds the stored matrix in the inputs of an operator for quantised weights.

Each function gives None unless the inputs are constants of the usual shapes. The operator then builds its general
form, which also reports any fault.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from cliffless.formats.onnx.context import Context
from cliffless.graph.formula import FLOAT32, Array
from cliffless.graph.model import Value
from cliffless.graph.sizes import nominal
from cliffless.graph.stored import Coding, StoredMatrix, pack_codes, unpack_codes

_INTEGER_BITS = {f"{sign}int{bits}": bits for sign in ("", "u") for bits in (2, 4, 8)}


def _floats(b: Context, value: Value, shape: tuple[int, int]) -> Array | None:
    """Scales or zero points. float16 stays float16."""
    if value.dtype != FLOAT32 or value.count != math.prod(shape):
        return None
    form = b.stored_form(value)
    if form is not None and form.coding == Coding("float", 16):
        return form.numbers().reshape(shape)
    array = b.plain(value).constant
    return None if array is None else array.reshape(shape)


def _bytes(value: Value, rows: int, row_bytes: int) -> Array | None:
    if value.constant is None or value.dtype != np.uint8 or value.count != rows * row_bytes or value.count == 0:
        return None
    return value.constant.reshape(rows, row_bytes)


def _matrix(
    coding: Coding, shape: tuple[int, int], codes: Array | None, scales: Array | None, zeros: Array | None
) -> StoredMatrix | None:
    if codes is None or scales is None or zeros is None:
        return None
    return StoredMatrix(coding, shape, codes, scales, zeros)


def n_bit_matrix(
    b: Context, coding: Coding, shape: tuple[int, int], packed: Value, scales: Value, zeros: Value | None
) -> StoredMatrix | None:
    """Rows of codes that fill whole blocks. Zero points are packed likewise, or are floats, or lie in the middle."""
    rows, columns = shape
    bits = coding.bits
    blocks = math.ceil(columns / coding.block)
    if min(shape) < 1 or coding.block * bits % 8:
        return None
    points: Array | None = np.full((1, 1), 2 ** (bits - 1), np.uint8)
    if zeros is not None and zeros.dtype == np.uint8:
        points = _bytes(zeros, rows, math.ceil(blocks * bits / 8))
        points = None if points is None else unpack_codes(points, bits)[:, :blocks]
    elif zeros is not None:
        points = _floats(b, zeros, (rows, blocks))
    codes = _bytes(packed, rows, blocks * coding.block * bits // 8)
    return _matrix(coding, shape, codes, _floats(b, scales, (rows, blocks)), points)


def running_matrix(
    b: Context, coding: Coding, shape: tuple[int, int], packed: Value, scales: Value
) -> StoredMatrix | None:
    """Blocks that run on from row to row are cut into shorter ones that do not."""
    rows, columns = shape
    if min(*shape, coding.block) < 1 or columns * coding.bits % 8:
        return None
    block = math.gcd(coding.block, columns)
    codes = _bytes(packed, rows, columns * coding.bits // 8)
    factors = _floats(b, scales, (1, math.ceil(rows * columns / coding.block)))
    if codes is None or factors is None:
        return None
    if block < coding.block:
        factors = factors[0, np.arange(0, rows * columns, block) // coding.block]
    return StoredMatrix(replace(coding, block=block), shape, codes, factors.reshape(rows, -1))


def dequantized_matrix(
    b: Context, x: Value, scale: Value, zero: Value | None, axis: int, block: int
) -> StoredMatrix | None:
    """The inputs of DequantizeLinear. Bytes without blocks are left for the integer kernels to find."""
    bits = _INTEGER_BITS.get(b.kind(x).name)
    if bits is None or x.rank != 2 or x.count == 0 or not -2 <= axis < 2 or (bits == 8 and block <= 0):
        return None
    rows, columns = shape = nominal(x.shape[0]), nominal(x.shape[1])
    axis %= 2
    if block <= 0:  # a scale for each position of the axis is a block along the other one
        axis = 1 - axis
        block = shape[axis]
    elif scale.rank != 2:
        return None
    per_block = (rows, math.ceil(columns / block)) if axis else (math.ceil(rows / block), columns)
    if scale.rank == 2 and scale.shape != per_block:
        return None
    zeros: Array | None = np.zeros((1, 1), x.dtype)
    if zero is not None:
        zeros = b.plain(zero).constant if (zero.dtype, zero.shape) == (x.dtype, scale.shape) else None
        zeros = zeros.reshape(per_block) if zeros is not None and zeros.size == math.prod(per_block) else None
    coding = Coding("signed" if x.dtype.kind == "i" else "unsigned", bits, block, axis)
    scales = _floats(b, scale, per_block)
    return None if scales is None else _matrix(coding, shape, _codes(b, x, bits), scales, zeros)


def _codes(b: Context, x: Value, bits: int) -> Array | None:
    form = b.stored_form(x)
    if form is not None and form.shape == x.shape and (form.coding.bits, form.coding.block) == (bits, 0):
        return form.codes
    array = b.plain(x).constant
    return None if array is None else pack_codes(array, bits)


def table_matrix(
    b: Context, table: Value, scales: Value, zeros: Value | None, bits: int, block: int
) -> StoredMatrix | None:
    """The inputs of GatherBlockQuantized. A table of bytes has the codes of MatMulNBits, and any other is as ONNX's."""
    if table.rank != 2 or block < 1:
        return None
    if b.kind(table).name != "uint8":
        return dequantized_matrix(b, table, scales, zeros, 1, block)
    if table.constant is None or bits not in (2, 4, 8):
        return None
    rows, row_bytes = table.constant.shape
    return n_bit_matrix(b, Coding("unsigned", bits, block), (rows, row_bytes * 8 // bits), table, scales, zeros)
