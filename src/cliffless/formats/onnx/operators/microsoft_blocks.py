"""Weights of a few bits with a scale for each block, as ONNX Runtime's quantiser stores those of transformers."""

from __future__ import annotations

import numpy as np

from cliffless.formats.layers import movement
from cliffless.formats.onnx.context import Context
from cliffless.formats.onnx.operators import stored
from cliffless.formats.onnx.operators.products import swap_last_axes
from cliffless.formats.onnx.operators.quantized import dequantize_linear
from cliffless.formats.onnx.registry import MICROSOFT, operator
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32, INT64
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.stored import Coding, StoredMatrix

_BYTES_LEVEL = 4  # the accuracy_level that lets activations be rounded to 8 bits
# What each code of bitsandbytes stands for: its 4-bit floats, and its quantiles of the normal distribution.
_FLOAT_LEVELS = [sign * level for sign in (1, -1) for level in (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)]
_NEGATIVE_QUANTILES = [-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.09105004]
_POSITIVE_QUANTILES = [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1]
_LEVELS = {0: _FLOAT_LEVELS, 1: [*_NEGATIVE_QUANTILES, 0, *_POSITIVE_QUANTILES]}


def unpack_fields(b: Context, packed: Value, bits: int) -> Value:
    """The fields of the bytes along the last axis, lowest first."""
    if bits not in (2, 4, 8) or packed.dtype != np.uint8:
        b.unsupported(f"expected uint8 data of 2, 4 or 8 bits, got {packed} of {bits}")
    fields = [b.map("and", b.map("shift_right", packed, shift), 2**bits - 1) for shift in range(0, 8, bits)]
    return b.reshape(movement.stack(b, fields, -1), (*packed.shape[:-1], packed.shape[-1] * len(fields)))


@operator("MatMulNBits", domain=MICROSOFT, takes_stored=True)
def matmul_n_bits(
    b: Context,
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None,
    groups: Value | None,
    bias: Value | None,
    *,
    k: int,
    n: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Value:
    """Empty weights stand for a projection that was left out, and give zeros."""
    if weight_prepacked:
        b.unsupported("weight_prepacked is not supported: export the model without packing its weights for a GPU")
    if bits not in (2, 4, 8) or block_size < 1:
        b.unsupported(f"expected 2, 4 or 8 bits and a positive block_size, got {bits} and {block_size}")
    blocks = sizes.ceil_divide(k, block_size)
    coding = Coding("unsigned", bits, block_size, multiplies_bytes=accuracy_level == _BYTES_LEVEL)
    can_stay = x.dtype == FLOAT32 and (groups is None or groups.constant is not None)
    if can_stay and (matrix := stored.n_bit_matrix(b, coding, (n, k), packed, scales, zeros)):
        result = _stored_product(b, x, matrix, groups)
        return result if bias is None else b.add(result, bias)

    def per_weight(per_block: Value) -> Value:
        """Shaped to broadcast over the codes. `groups` gives each row of the weights a block other than its own."""
        if groups is None:
            return b.reshape(per_block, (n, blocks, 1))
        chosen = b.pad(groups, [0], [blocks * block_size - groups.count])
        return b.gather(b.reshape(per_block, (n, blocks)), b.reshape(chosen, (blocks, block_size)), 1)

    def product() -> list[Value]:
        codes = b.reshape(unpack_fields(b, packed, bits), (n, blocks, block_size))
        points = zeros
        if zeros is not None and zeros.dtype == np.uint8:
            points = b.slice(unpack_fields(b, b.reshape(zeros, (n, -1)), bits), 1, 0, blocks)
        middle = 2 ** (bits - 1) if points is None else per_weight(b.cast(points, x.dtype))
        weights = b.multiply(b.subtract(b.cast(codes, x.dtype), middle), per_weight(scales))
        weights.widened = "they are not all constant"
        return [b.matmul(x, swap_last_axes(b, b.slice(b.reshape(weights, (n, blocks * block_size)), 1, 0, k)))]

    def nothing() -> list[Value]:
        return [b.broadcast(constant(0, x.dtype), (*x.shape[:-1], n))]

    (result,) = b.branch(b.map("equal", b.scalar(packed.count), 0), nothing, product)
    return result if bias is None else b.add(result, bias)


def _stored_product(b: Context, x: Value, matrix: StoredMatrix, groups: Value | None) -> Value:
    if groups is not None and groups.constant is not None:
        depth, blocks = matrix.shape[1], matrix.scales.shape[1]
        chosen = groups.constant.reshape(-1)[:depth]
        if len(chosen) < depth or chosen.dtype.kind != "i" or chosen.min() < 0 or chosen.max() >= blocks:
            b.fail(f"g_idx must name one of the {blocks} blocks for each of the {depth} rows of the weights")
        matrix, origins = matrix.regrouped(chosen, matrix.coding.block)
        x = b.reorder_columns(b.assume_shape(x, (*x.shape[:-1], depth)), origins)
    return b.matmul(x, swap_last_axes(b, b.widen(matrix)))


@operator("MatMulBnb4", domain=MICROSOFT, takes_stored=True)
def matmul_by_levels(
    b: Context,
    x: Value,
    packed: Value,
    scales: Value,
    *,
    k: int,
    n: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    trans_b: int = 1,
) -> Value:
    """Blocks run on across rows, and a byte's high half comes first."""
    if quant_type not in _LEVELS:
        b.unsupported(f"quant_type must be 0 (FP4) or 1 (NF4), got {quant_type}")
    coding = Coding("index", 4, block_size, levels=tuple(_LEVELS[quant_type]), high_first=True)
    if x.dtype == FLOAT32 and (matrix := stored.running_matrix(b, coding, (n, k), packed, scales)):
        return b.matmul(x, swap_last_axes(b, b.widen(matrix)) if trans_b else b.widen(matrix))
    pairs = unpack_fields(b, b.reshape(packed, (sizes.ceil_divide(n * k, 2), 1)), 4)
    codes = b.slice(b.reshape(movement.reverse(b, pairs, 1), [-1]), 0, 0, n * k)
    units = b.gather(constant(_LEVELS[quant_type], x.dtype), codes, 0)
    weights = b.reshape(
        dequantize_linear(b, units, b.reshape(scales, [-1]), None, axis=0, block_size=block_size), (n, k)
    )
    weights.widened = "they are not all constant, or a row ends within a byte"
    return b.matmul(x, swap_last_axes(b, weights) if trans_b else weights)


@operator("GatherBlockQuantized", domain=MICROSOFT, sets_kinds=True, takes_stored=True)
def gather_blocks(
    b: Context,
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only the rows that are taken are widened. An index out of range gives zeros."""
    axis, blocked = b.axis(gather_axis, table.rank), b.axis(quantize_axis, table.rank)
    is_packed = b.kind(table).name == "uint8"  # along its last axis
    if block_size < 0 or (block_size == 0 and table.dtype.kind != "f"):
        b.fail(f"block_size must be positive, or 0 for a table of floats, got {block_size}")
    if is_packed and axis == blocked and bits < 8:
        b.fail("gather_axis and quantize_axis must differ where a byte holds several codes")
    wanted, size = b.reshape(b.cast(indices, INT64), [indices.count]), table.shape[axis]
    rows = b.clip(wanted, b.scalar(-size), b.scalar(size - 1))
    if (axis, blocked) == (0, table.rank - 1) and (
        matrix := stored.table_matrix(b, table, scales, zeros, bits, block_size)
    ):
        real = b.gather(b.widen(matrix), rows, 0)
    else:
        real = _gather_and_widen(b, table, rows, scales, zeros, axis, blocked, bits, block_size)
    real = b.map("select", movement.along(b, b.map("equal", rows, wanted), axis, real.rank), real, 0)
    return b.as_kind(b.reshape(real, (*real.shape[:axis], *indices.shape, *real.shape[axis + 1 :])), b.kind(scales))


def _gather_and_widen(
    b: Context,
    table: Value,
    rows: Value,
    scales: Value,
    zeros: Value | None,
    axis: int,
    blocked: int,
    bits: int,
    block_size: int,
) -> Value:
    """For any table that is not a constant matrix with its blocks along its rows."""
    size = table.shape[axis]
    scale_rows = b.map("select", b.map("less", rows, 0), b.add(rows, b.scalar(size)), rows)
    if axis == blocked:  # each row takes the scale of its block, and is then a block of its own
        scale_rows = b.divide(scale_rows, block_size or b.scalar(size))
        block_size = 1
    if table.dtype.kind == "f" and scales.shape[axis] == 1:  # all rows share their scales
        scale_rows = b.multiply(scale_rows, 0)
    codes, factors = b.gather(table, rows, axis), b.gather(scales, scale_rows, axis)
    middles = zeros and b.gather(zeros, scale_rows, axis)
    if b.kind(table).name == "uint8":
        codes = unpack_fields(b, codes, bits)
        middles = b.slice(unpack_fields(b, middles, bits), -1, 0, factors.shape[-1]) if middles else None
        middles = middles or constant(2 ** (bits - 1), np.uint8)
    return dequantize_linear(b, codes, factors, middles, axis=blocked, block_size=block_size)
