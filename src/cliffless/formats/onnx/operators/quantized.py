"""Quantised operators, as dequantise, a float primitive, and quantise. Passes turn those into integer kernels."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from cliffless.formats.layers import movement, windows
from cliffless.formats.layers.movement import along, move_axis
from cliffless.formats.onnx.context import Context, Ints
from cliffless.formats.onnx.kinds import Kind, element_kind
from cliffless.formats.onnx.operators.casts import NARROW_INTEGERS, convert
from cliffless.formats.onnx.operators.convolutions import add_bias, make_window, static_weights, window_first
from cliffless.formats.onnx.operators.stored import dequantized_matrix
from cliffless.formats.onnx.registry import MICROSOFT, operator
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32, INT32
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.tensors import replaced

Scaling = Callable[[Value, Value, Value], Value]


def on_axis(b: Context, parameter: Value, x: Value, axis: int) -> Value:
    """A scale or a zero point for the whole tensor, or for each position of an axis, shaped to broadcast."""
    if parameter.count == 1:
        return b.reshape(parameter, ())
    return parameter if parameter.rank > 1 else along(b, parameter, axis, x.rank)


def dequantized(b: Context, x: Value, scale: Value, zero: Value | None, axis: int = -1) -> Value:
    zero = constant(0, x.dtype) if zero is None else on_axis(b, zero, x, axis)
    return b.dequantize(x, on_axis(b, scale, x, axis), zero)


def quantized(b: Context, x: Value, scale: Value, zero: Value | None, like: Value, axis: int = -1) -> Value:
    """To the zero point's type, or without one to that of `like`."""
    zero = constant(0, like.dtype) if zero is None else on_axis(b, zero, x, axis)
    return b.quantize(x, on_axis(b, scale, x, axis), zero)


def _scaled(b: Context, scaling: Scaling, x: Value, scale: Value, zero: Value, axis: int, block: int) -> Value:
    if block <= 0:
        return b.assume_shape(scaling(x, on_axis(b, scale, x, axis), on_axis(b, zero, x, axis)), x.shape)
    axis = b.axis(axis, x.rank)
    size, blocks = x.shape[axis], sizes.ceil_divide(x.shape[axis], block)
    shape = replaced(x.shape, axis, blocks)
    parameters = [movement.unsqueeze(b, b.broadcast(each, shape), [axis + 1]) for each in (scale, zero)]
    whole = b.pad(x, (0,) * x.rank, replaced((0,) * x.rank, axis, blocks * block - size))
    result = scaling(b.reshape(whole, replaced(x.shape, axis, blocks, block)), *parameters)
    return b.slice(b.reshape(result, whole.shape), axis, 0, size)


@operator("QuantizeLinear", sets_kinds=True)
@operator("QuantizeLinear", domain=MICROSOFT, sets_kinds=True)
def quantize_linear(
    b: Context,
    x: Value,
    scale: Value,
    zero: Value | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    kind = b.kind(zero) if zero else element_kind(output_dtype) if output_dtype else Kind("uint8")

    def scaling(x: Value, scale: Value, zero: Value) -> Value:
        if kind.storage.kind == "f":
            ratio = b.divide(x, scale)
            moved = b.map("select", b.map("equal", zero, 0), ratio, b.add(ratio, zero))
            return convert(b, moved, kind, saturate=bool(saturate))
        whole = b.quantize(x, scale, zero)
        return b.clip(whole, *NARROW_INTEGERS[kind.name]) if kind.name in NARROW_INTEGERS else whole

    x = b.cast(x, FLOAT32)
    scale = b.cast(scale, FLOAT32)
    zero = zero or constant(0, kind.storage)
    return b.as_kind(_scaled(b, scaling, x, scale, zero, axis, block_size), kind)


@operator("DequantizeLinear", sets_kinds=True, takes_stored=True)
@operator("DequantizeLinear", domain=MICROSOFT, sets_kinds=True, takes_stored=True)
def dequantize_linear(
    b: Context, x: Value, scale: Value, zero: Value | None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Value:
    def scaling(x: Value, scale: Value, zero: Value) -> Value:
        return b.multiply(b.subtract(x, zero), scale) if x.dtype.kind == "f" else b.dequantize(x, scale, zero)

    kind = element_kind(output_dtype) if output_dtype else b.kind(scale)
    if kind.storage == FLOAT32 and (matrix := dequantized_matrix(b, x, scale, zero, axis, block_size)):
        return b.as_kind(b.widen(matrix), kind)
    is_weights = x.rank > 1 and block_size > 0 and b.plain(x).constant is not None
    zero = b.plain(zero) if zero else constant(0, x.dtype)
    x, scale = b.plain(x), b.plain(scale)
    result = _scaled(b, scaling, x, b.cast(scale, FLOAT32), zero, axis, block_size)
    if is_weights:
        result.widened = "only a matrix of integers with constant scales is kept in blocks"
    return b.as_kind(b.cast(result, kind.storage), kind)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(b: Context, x: Value) -> list[Value]:
    low = b.map("min", b.reduce("min", x, range(x.rank), keep=False), 0)
    high = b.map("max", b.reduce("max", x, range(x.rank), keep=False), 0)
    scale = b.map("select", b.map("equal", high, low), 1, b.divide(b.subtract(high, low), 255))
    zero = b.quantize(b.map("neg", low), scale, constant(0, np.uint8))
    return [b.quantize(x, scale, zero), scale, zero]


def _per_row(b: Context, parameter: Value, x: Value) -> Value:
    return on_axis(b, parameter, x, -2 if x.rank > 1 else -1)


@operator("MatMulInteger")
def matmul_integer(b: Context, x: Value, y: Value, x_zero: Value | None, y_zero: Value | None) -> Value:
    x_zero, y_zero = x_zero or constant(0, x.dtype), y_zero or constant(0, y.dtype)
    if x_zero.count == 1 and (y_zero.count == 1 or y_zero.rank == 1):
        return b.matmul(x, y, (x_zero, y_zero))
    left = b.subtract(b.cast(x, INT32), b.cast(_per_row(b, x_zero, x), INT32))
    return b.matmul(left, b.subtract(b.cast(y, INT32), b.cast(y_zero, INT32)))


@operator("QLinearMatMul")
def quantized_matmul(
    b: Context,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y: Value,
    y_scale: Value,
    y_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    left = b.dequantize(x, _per_row(b, x_scale, x), _per_row(b, x_zero, x))
    product = b.matmul(left, dequantized(b, y, y_scale, y_zero))
    return b.quantize(product, _per_row(b, scale, product), _per_row(b, zero, product))


@operator("ConvInteger")
def conv_integer(
    b: Context,
    x: Value,
    weights: Value,
    x_zero: Value | None,
    weight_zero: Value | None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    size = static_weights(b, x, weights, kernel_shape)[2:]
    window = make_window(b, x.shape[2:], size, strides, dilations, pads, auto_pad)
    zeros = x_zero or constant(0, x.dtype), weight_zero or constant(0, weights.dtype)
    image = windows.convolve(b, move_axis(b, x, 1, -1), window_first(b, weights), window, group, zeros)
    return move_axis(b, image, -1, 1)


@operator("QLinearConv")
@operator("QLinearConv", domain=MICROSOFT)
def quantized_conv(
    b: Context,
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weights: Value,
    weight_scale: Value,
    weight_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None,
    *,
    auto_pad: str = "NOTSET",
    channels_last: int = 0,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    size = static_weights(b, x, weights, kernel_shape)[2:]
    image = dequantized(b, x if channels_last else move_axis(b, x, 1, -1), x_scale, x_zero)
    window = make_window(b, image.shape[1:-1], size, strides, dilations, pads, auto_pad)
    sums = windows.convolve(
        b, image, dequantized(b, window_first(b, weights), weight_scale, weight_zero), window, group
    )
    bias = bias and dequantized(b, bias, b.multiply(b.reshape(x_scale, ()), weight_scale), None)
    result = quantized(b, add_bias(b, sums, bias), scale, zero, x)
    return result if channels_last else move_axis(b, result, -1, 1)
