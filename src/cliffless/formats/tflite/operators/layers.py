"""Convolutions, products, pools and resizing."""

from __future__ import annotations

import struct
from dataclasses import replace

from cliffless.formats.layers import movement, resize, windows
from cliffless.formats.tflite import tensors
from cliffless.formats.tflite.importer import Importer
from cliffless.formats.tflite.operators.elementwise import activated
from cliffless.formats.tflite.registry import Byte, Ints, operator
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32, INT64
from cliffless.graph.model import Value
from cliffless.graph.primitives import Window
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Shape

_SAME, _VALID = 0, 1
_INTERLEAVED_ROWS = 127  # Circle's SHUFFLED16x1FLOAT32


def _window(b: Importer, image: Shape, size: Shape, strides: Ints, dilations: Ints, padding: int) -> Window:
    none = (0,) * len(strides)
    window = Window(tuple(b.static(taps, "a window's size") for taps in size), strides, dilations, none, none)
    b.check_window(image, window)
    if padding not in (_SAME, _VALID):
        b.fail(f"expected SAME or VALID padding, got code {padding}")
    return windows.same_padding(window, image) if padding == _SAME else window


def _finish(b: Importer, sums: Value, bias: Value | None, activation: int, image: int = 0) -> Value:
    """Adds the bias and activates. An integer bias has the scale of the sums, whatever its tensor declares."""
    if bias is not None:
        bias = b.assume_shape(b.reshape(bias, [-1]), sums.shape[-1:]) if bias.count != 1 else b.reshape(bias, ())
        factors = [
            tensor and tensors.quantization(tensor) for tensor in (b.operator.inputs[image], b.operator.inputs[1])
        ]
        if bias.dtype.kind == "i" and factors[0] and factors[1]:
            scale = b.multiply(constant(factors[0].scales), constant(factors[1].scales))
            bias = b.dequantize(bias, scale, constant(0, bias.dtype))
        sums = b.add(sums, bias)
    return activated(b, sums, activation)


@operator("CONV_2D", 1)
def convolve(
    b: Importer,
    x: Value,
    weights: Value,
    bias: Value | None,
    *,
    padding: Byte = 0,
    stride_w: int = 0,
    stride_h: int = 0,
    activation: Byte = 0,
    dilation_w: int = 1,
    dilation_h: int = 1,
) -> Value:
    b.expect_rank(4, x, weights)
    window = _window(b, x.shape[1:3], weights.shape[1:3], (stride_h, stride_w), (dilation_h, dilation_w), padding)
    groups = sizes.floor_divide(x.shape[3], weights.shape[3])
    sums = b.convolve(x, b.transpose(weights, (1, 2, 3, 0)), window, groups if isinstance(groups, int) else 1)
    return _finish(b, sums, bias, activation)


@operator("DEPTHWISE_CONV_2D", 2)
def convolve_depthwise(
    b: Importer,
    x: Value,
    weights: Value,
    bias: Value | None,
    *,
    padding: Byte = 0,
    stride_w: int = 0,
    stride_h: int = 0,
    multiplier: int = 0,
    activation: Byte = 0,
    dilation_w: int = 1,
    dilation_h: int = 1,
) -> Value:
    """The shapes decide the multiplier where they can, since converters have written wrong ones."""
    b.expect_rank(4, x, weights)
    window = _window(b, x.shape[1:3], weights.shape[1:3], (stride_h, stride_w), (dilation_h, dilation_w), padding)
    b.same(weights.shape[0], 1, "depthwise weights must have a first axis of 1, got shape {}", weights.shape)
    channels = x.shape[3] if isinstance(x.shape[3], int) else weights.shape[3] // max(multiplier, 1)
    sums = b.convolve(x, b.transpose(weights, (1, 2, 0, 3)), window, b.static(channels, "the number of channels"))
    return _finish(b, sums, bias, activation)


@operator("CONV_3D", 106)
def convolve_volume(
    b: Importer,
    x: Value,
    weights: Value,
    bias: Value | None,
    *,
    padding: Byte = 0,
    stride_d: int = 0,
    stride_w: int = 0,
    stride_h: int = 0,
    activation: Byte = 0,
    dilation_d: int = 1,
    dilation_w: int = 1,
    dilation_h: int = 1,
) -> Value:
    b.expect_rank(5, x, weights)
    strides, dilations = (stride_d, stride_h, stride_w), (dilation_d, dilation_h, dilation_w)
    window = _window(b, x.shape[1:4], weights.shape[:3], strides, dilations, padding)
    return _finish(b, windows.convolve(b, x, weights, window), bias, activation)


def _transposed(
    b: Importer, x: Value, weights: Value, image: Shape, strides: Ints, padding: int, dilations: Ints = (1, 1)
) -> Value:
    """The gradient of the convolution that takes an image of these sizes. Weights are (outputs, *window, inputs)."""
    b.expect_rank(len(strides) + 2, x, weights)
    window = _window(b, image, weights.shape[1:-1], strides, dilations, padding)
    moves = zip(x.shape[1:-1], strides, window.spans, window.before, image)
    after = tuple((count - 1) * stride + span - before - size for count, stride, span, before, size in moves)
    return windows.convolve_transposed(b, x, movement.move_axis(b, weights, 0, -1), replace(window, after=after))


@operator("CONV_3D_TRANSPOSE", 106)
def convolve_volume_transposed(
    b: Importer,
    shape: Value,
    weights: Value,
    x: Value,
    bias: Value | None,
    *,
    padding: Byte = 0,
    stride_d: int = 0,
    stride_w: int = 0,
    stride_h: int = 0,
    activation: Byte = 0,
    dilation_d: int = 1,
    dilation_w: int = 1,
    dilation_h: int = 1,
) -> Value:
    strides, dilations = (stride_d, stride_h, stride_w), (dilation_d, dilation_h, dilation_w)
    sums = _transposed(
        b, x, movement.move_axis(b, weights, -2, 0), b.sizes_in(shape)[1:-1], strides, padding, dilations
    )
    return _finish(b, sums, bias, activation, 2)


@operator("TRANSPOSE_CONV", 49)
def convolve_transposed(
    b: Importer,
    shape: Value,
    weights: Value,
    x: Value,
    bias: Value | None,
    *,
    padding: Byte = 0,
    stride_w: int = 0,
    stride_h: int = 0,
    activation: Byte = 0,
) -> Value:
    _, height, width, _ = b.sizes_in(shape)
    return _finish(b, _transposed(b, x, weights, (height, width), (stride_h, stride_w), padding), bias, activation, 2)


@operator("CUSTOM:Convolution2DTransposeBias")
def convolve_transposed_with_bias(b: Importer, x: Value, weights: Value, bias: Value) -> Value:
    """MediaPipe's. Its options are a C struct, in which 1 stands for SAME padding and 2 for VALID."""
    b.expect_rank(4, x, weights)
    if b.operator.custom_options.size < 12:
        b.fail("its options must hold the padding and two strides")
    padding, stride_w, stride_h = struct.unpack("<3i", b.operator.custom_options[:12].tobytes())
    padding -= 1  # as TFLite's own operators number it
    strides = stride_h, stride_w
    axes = zip(x.shape[1:3], strides, weights.shape[1:3])
    image = tuple(size * stride if padding == _SAME else (size - 1) * stride + taps for size, stride, taps in axes)
    return _finish(b, _transposed(b, x, weights, image, strides, padding), bias, 0)


@operator("FULLY_CONNECTED", 8)
def fully_connected(
    b: Importer,
    x: Value,
    weights: Value,
    bias: Value | None,
    *,
    activation: Byte = 0,
    weights_format: Byte = 0,
    keeps_axes: bool = False,
) -> Value:
    b.expect_rank(2, weights)
    if weights_format == _INTERLEAVED_ROWS:
        rows_of_16 = b.reshape(weights, (-1, weights.shape[1], 16))
        weights = b.reshape(b.transpose(rows_of_16, (0, 2, 1)), weights.shape)
    elif weights_format:
        b.unsupported("shuffled weights are not supported: convert the model again")
    rows = x if keeps_axes else b.reshape(x, (-1, weights.shape[1]))
    return _finish(b, b.matmul(rows, b.transpose(weights, (1, 0))), bias, activation)


@operator("BATCH_MATMUL", 101)
def batch_matmul(b: Importer, x: Value, y: Value, *, transposes_x: bool = False, transposes_y: bool = False) -> Value:
    x = movement.move_axis(b, x, -1, -2) if transposes_x else x
    y = movement.move_axis(b, y, -1, -2) if transposes_y else y
    return b.matmul(x, y)


def _define_pool(name: str, operation: str) -> None:
    @operator(name, 5)
    def pool(
        b: Importer,
        x: Value,
        *,
        padding: Byte = 0,
        stride_w: int = 0,
        stride_h: int = 0,
        width: int = 0,
        height: int = 0,
        activation: Byte = 0,
    ) -> Value:
        b.expect_rank(4, x)
        window = _window(b, x.shape[1:3], (height, width), (stride_h, stride_w), (1, 1), padding)
        if operation == "root mean square":
            return activated(b, b.map("sqrt", b.pool("average", b.multiply(x, x), window)), activation)
        return activated(b, b.pool(operation, x, window), activation)


_define_pool("AVERAGE_POOL_2D", "average")
_define_pool("MAX_POOL_2D", "max")
_define_pool("L2_POOL_2D", "root mean square")


def _new_sides(b: Importer, x: Value, size: Value) -> list[tuple[int, sizes.Dim]]:
    b.expect_rank(4, x)
    height, width = b.sizes_in(size)
    b.require(sizes.less(0, sizes.minimum(height, width)), "cannot resize to {} by {}", height, width)
    return [(2, width), (1, height)]


@operator("RESIZE_BILINEAR", 15)
def resize_bilinear(
    b: Importer,
    x: Value,
    size: Value,
    *,
    unused_height: int = 0,
    unused_width: int = 0,
    aligns_corners: bool = False,
    half_pixel: bool = False,
) -> Value:
    coordinates = "half_pixel" if half_pixel else "align_corners" if aligns_corners else "asymmetric"
    targets = [resize.Target(axis, side) for axis, side in _new_sides(b, x, size)]
    return resize.resize(b, x, targets, resize.Method("linear", coordinates))


@operator("RESIZE_NEAREST_NEIGHBOR", 74, raw=True)
def resize_nearest(
    b: Importer, x: Value, size: Value, *, aligns_corners: bool = False, half_pixel: bool = False
) -> Value:
    """Positions are multiplied by a float32 ratio, as in LiteRT: dividing would move some that lie on a boundary."""
    for axis, new in _new_sides(b, x, size):
        old = x.shape[axis]
        factor = sizes.exact_quotient(new, old)
        if factor in (1, 2, 4, 8) and not aligns_corners:
            x = movement.repeat(b, x, [factor if each == axis and factor else 1 for each in range(4)])
            continue
        spans = (old - 1, sizes.maximum(new - 1, 1)) if aligns_corners else (old, new)
        ratio = b.divide(*(b.cast(b.scalar(span), FLOAT32) for span in spans))
        places = b.multiply(b.add(b.cast(b.iota(new), FLOAT32), 0.5 * half_pixel), ratio)
        nearest = b.cast(b.map("floor", b.add(places, 0.5 * aligns_corners)), INT64)
        x = b.gather(x, b.clip(nearest, 0, b.scalar(old - 1)), axis)
    return x
