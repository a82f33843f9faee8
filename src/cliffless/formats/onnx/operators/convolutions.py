"""Convolutions and pools. ONNX's are channels-first, so each is wrapped in transposes, which a pass removes."""

from __future__ import annotations

from dataclasses import replace

from cliffless.formats.layers import arithmetic, windows
from cliffless.formats.layers.folding import fold
from cliffless.formats.layers.movement import move_axis
from cliffless.formats.layers.pool_indices import places_of_maxima
from cliffless.formats.onnx.context import Context, Ints
from cliffless.formats.onnx.registry import operator
from cliffless.graph import sizes
from cliffless.graph.model import Value
from cliffless.graph.primitives import Window
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Shape

_SAME = ("SAME_UPPER", "SAME_LOWER")


def make_window(
    b: Context, image: Shape, size: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str = "NOTSET"
) -> Window:
    """The window that ONNX's attributes describe, over the spatial sizes `image`."""
    rank = len(image)
    auto_pad = b.choice("auto_pad", auto_pad or "NOTSET", ("NOTSET", "VALID", *_SAME))
    pads = tuple(pads) if pads and auto_pad == "NOTSET" else (0,) * 2 * rank
    strides, dilations = tuple(strides) or (1,) * rank, tuple(dilations) or (1,) * rank
    window = Window(tuple(size), strides, dilations, pads[:rank], pads[rank:])
    b.check_window(image, window)
    return windows.same_padding(window, image, extra_first=auto_pad == "SAME_LOWER") if auto_pad in _SAME else window


def static_weights(b: Context, x: Value, weights: Value, kernel_shape: Ints) -> list[int]:
    shape = [b.static(dim, "the shape of the weights") for dim in weights.shape]
    if x.rank < 3 or weights.rank != x.rank or (kernel_shape and list(kernel_shape) != shape[2:]):
        b.fail(f"weights of {weights} and a kernel shape of {list(kernel_shape)} do not fit an input of {x}")
    return shape


def window_first(b: Context, weights: Value) -> Value:
    """(outputs, inputs, *window) as (*window, inputs, outputs)."""
    return b.transpose(weights, (*range(2, weights.rank), 1, 0))


def add_bias(b: Context, image: Value, bias: Value | None) -> Value:
    return image if bias is None else b.add(image, b.assume_shape(b.reshape(bias, [-1]), image.shape[-1:]))


@operator("Conv")
def conv(
    b: Context,
    x: Value,
    weights: Value,
    bias: Value | None,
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
    image = windows.convolve(b, move_axis(b, x, 1, -1), window_first(b, weights), window, group)
    return move_axis(b, add_bias(b, image, bias), -1, 1)


@operator("ConvTranspose")
def conv_transpose(
    b: Context,
    x: Value,
    weights: Value,
    bias: Value | None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    inputs, outputs, *size = static_weights(b, x, weights, kernel_shape)
    image = x.shape[2:]
    window = make_window(b, image, size, strides, dilations, pads, "VALID" if auto_pad in _SAME else auto_pad)
    extra = tuple(output_padding) or (0,) * len(image)
    if len(extra) != len(image) or 0 < len(output_shape) < len(image) or group < 1 or inputs % group:
        b.fail(f"output_padding, output_shape or group does not fit weights of {weights}")
    if output_shape or auto_pad in _SAME:
        full = [(n - 1) * step + span + more for n, step, span, more in zip(image, window.strides, window.spans, extra)]
        wanted: Shape = tuple(output_shape[-len(image) :]) or tuple(n * step for n, step in zip(image, window.strides))
        totals = [have - want for have, want in zip(full, wanted)]
        halves = [sizes.maximum(total if auto_pad == "SAME_UPPER" else total + 1, 0) // 2 for total in totals]
        window = replace(window, before=tuple(halves), after=tuple(t - half for t, half in zip(totals, halves)))
    window = replace(window, after=tuple(width - more for width, more in zip(window.after, extra)))
    grouped = b.reshape(weights, (group, inputs // group, outputs, *size))
    grouped = b.transpose(grouped, (*range(3, grouped.rank), 1, 0, 2))
    grouped = b.reshape(grouped, (*size, inputs // group, group * outputs))
    result = windows.convolve_transposed(b, move_axis(b, x, 1, -1), grouped, window, group)
    return move_axis(b, add_bias(b, result, bias), -1, 1)


@operator("AveragePool")
def average_pool(
    b: Context,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = make_window(b, x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    ceil = bool(ceil_mode) and auto_pad not in _SAME
    counts = bool(count_include_pad)
    return move_axis(
        b, windows.pool(b, "average", move_axis(b, x, 1, -1), window, ceil=ceil, counts_padding=counts), -1, 1
    )


@operator("MaxPool")
def max_pool(
    b: Context,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
) -> list[Value]:
    window = make_window(b, x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    ceil = bool(ceil_mode) and auto_pad not in _SAME
    maxima = move_axis(b, windows.pool(b, "max", move_axis(b, x, 1, -1), window, ceil=ceil), -1, 1)
    if not b.wants(1):
        return [maxima]
    places = places_of_maxima(b, x, maxima, window, ceil=ceil)
    if storage_order:  # each plane is numbered by columns
        numbers = b.reshape(b.iota(x.count), (*x.shape[:2], *x.shape[:1:-1]))
        turned = b.transpose(numbers, (0, 1, *reversed(range(2, x.rank))))
        places = b.gather(b.reshape(turned, (x.count,)), places, 0)
    return [maxima, places]


def _root(b: Context, x: Value, p: float) -> Value:
    return arithmetic.power(b, x, constant(1 / p, x.dtype))


@operator("LpPool")
def lp_pool(
    b: Context,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    image = x.shape[2:]
    window = make_window(b, image, kernel_shape, strides, dilations, pads, auto_pad)
    if auto_pad not in _SAME:  # so that every window's divisor is its whole size
        window = windows.covering(window, image, b.window_positions(image, window, ceil=bool(ceil_mode), overhang=True))
    powers = move_axis(b, arithmetic.power(b, b.map("abs", x), constant(p)), 1, -1)
    means = windows.pool(b, "average", powers, window, counts_padding=True)
    return move_axis(b, _root(b, b.multiply(means, b.real(sizes.product(window.size), x)), p), -1, 1)


@operator("GlobalAveragePool")
def global_average_pool(b: Context, x: Value) -> Value:
    return b.reduce("mean", x, range(2, x.rank))


@operator("GlobalMaxPool")
def global_max_pool(b: Context, x: Value) -> Value:
    return b.reduce("max", x, range(2, x.rank))


@operator("GlobalLpPool")
def global_lp_pool(b: Context, x: Value, *, p: int = 2) -> Value:
    return _root(b, b.reduce("sum", arithmetic.power(b, b.map("abs", x), constant(p)), range(2, x.rank)), p)


@operator("Col2Im")
def columns_to_image(
    b: Context, x: Value, image_shape: Value, block: Value, *, dilations: Ints = (), pads: Ints = (), strides: Ints = ()
) -> Value:
    image, size = b.dims(image_shape), b.integers(block, "the block's shape")
    window = make_window(b, image, size, strides, dilations, pads)
    return fold(b, x, image, window)
