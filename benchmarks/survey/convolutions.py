"""Convolutions: grouped, volumetric, oddly shaped, transposed, 8-bit and deformable."""

import math

import numpy as np

from benchmarks.survey.cases import family


def image_for(case, channels, outputs, products_per_pixel, rank=2, dtype=np.float32):
    """An input that costs a few milliseconds at most."""
    most_pixels = min(1e8 / products_per_pixel, 1e6 / max(channels, outputs))
    return case.image(channels, most_pixels * case.pick(0.02, 0.2, 1), rank, dtype)


def pointwise(case, image, channels, outputs, rank):
    return case.op("Conv", image, case.constant(case.noise(outputs, channels, *[1] * rank)))


def layer(case, kind, channels, outputs, window, group=1, **attributes):
    """Half of the layers stand alone, and half between two others, where each engine has its own layout."""
    rank = len(window)
    products = channels * outputs * math.prod(window) / group
    is_inner = case.pick(False, True)
    image = image_for(case, 8 if is_inner else channels, max(channels, outputs), products, rank)
    if is_inner:
        image = pointwise(case, image, 8, channels, rank)
    dilations = attributes.get("dilations", [1] * rank)
    reaches = [(size - 1) * dilation for size, dilation in zip(window, dilations, strict=True)]
    after = [reach // 2 if kind == "ConvTranspose" else reach - reach // 2 for reach in reaches]
    pads = [reach // 2 for reach in reaches] + after
    shape = (channels, outputs // group) if kind == "ConvTranspose" else (outputs, channels // group)
    weights, bias = case.constant(case.noise(*shape, *window)), case.constant(case.noise(outputs))
    result = case.op(kind, image, weights, bias, kernel_shape=window, group=group, pads=pads, **attributes)
    case.note(f"{channels} to {outputs}")
    result = case.op("Relu", result)
    if is_inner:
        pointwise(case, result, outputs, 8, rank)


@family
def grouped_convolution(case):
    group = case.pick(2, 3, 8, 32)
    channels = group * case.pick(2, 3, 4, 8, 20)
    outputs = case.pick(channels, channels, 2 * channels, group)
    layer(case, "Conv", channels, outputs, [case.pick(1, 3, 3)] * 2, group, strides=[case.pick(1, 1, 2)] * 2)


@family
def depthwise_convolution(case):
    channels = case.pick(2, 3, 20, 128)
    window = case.pick([3, 3], [1, 9], [9, 1], [13, 13], [31], [4])
    moves = case.pick("strides", "dilations")
    steps = {moves: [case.pick(1, 1, 2, 4)] * len(window)}
    layer(case, "Conv", channels, channels * case.pick(1, 1, 2, 3, 8), window, channels, **steps)


@family
def volume_convolution(case):
    channels, outputs = case.pick(1, 3, 16, 64), case.pick(2, 16, 64)
    group = channels if case.pick(0, 0, 0, 1) else 1
    window = case.pick([3, 3, 3], [3, 3, 3], [1, 3, 3], [3, 1, 1], [1, 1, 1])
    layer(case, "Conv", channels, outputs if group == 1 else channels, window, group, strides=[case.pick(1, 2)] * 3)


@family
def odd_window(case):
    window = case.pick([1, 7], [7, 1], [2, 2], [9, 9], [11, 11], [3, 15])
    strides = [case.pick(1, 1, 2, 4) for _ in window]
    layer(case, "Conv", case.pick(1, 3, 17, 128), case.pick(1, 3, 33, 96), window, strides=strides)


@family
def long_stride(case):
    """As in patch embeddings, filter banks and short-time Fourier transforms."""
    window, strides = case.pick(([16, 16], [16, 16]), ([4, 4], [4, 4]), ([400], [160]), ([10], [5]), ([16], [8]))
    layer(case, "Conv", case.pick(1, 3, 32), case.pick(4, 96, 402), window, strides=strides)


@family
def transposed_convolution(case):
    window, strides = case.pick(([2, 2], [2, 2]), ([4, 4], [2, 2]), ([3, 3], [1, 1]), ([16], [8]), ([2] * 3, [2] * 3))
    channels = case.pick(4, 32, 128)
    group = case.pick(1, 1, 4, channels)
    outputs = case.pick(channels, group, 2 * channels)
    dilations = [case.pick(1, 1, 1, 2, 3)] * len(window)
    layer(case, "ConvTranspose", channels, outputs, window, group, strides=strides, dilations=dilations)


@family
def integer_convolution(case):
    channels = case.pick(1, 3, 24, 128)
    group = case.pick(1, channels)
    outputs = case.pick(1, 16, 100) if group == 1 else channels
    window = case.pick([1, 1], [3, 3], [3, 3], [5, 5], [7])
    depth = channels // group * math.prod(window)
    image = image_for(case, channels, outputs, depth * outputs, len(window), np.uint8)
    filters = case.random.integers(-63, 64, (outputs, channels // group, *window))  # which never saturate
    weights, zero = case.constant(filters, np.int8), case.constant(20, np.uint8)
    pads = [size // 2 for size in window] * 2
    attributes = {"kernel_shape": window, "group": group, "pads": pads, "strides": [case.pick(1, 2)] * len(window)}
    case.note(f"{channels} to {outputs}")
    if case.pick(0, 0, 1):
        case.op("ConvInteger", image, weights, zero, **attributes)
        return
    case.tolerance = 0.02  # a result may round the other way
    one, scale = case.constant(1, np.float32), case.constant(20 * depth**0.5, np.float32)
    middle = case.constant(128, np.uint8)
    case.op("QLinearConv", image, one, zero, weights, one, case.constant(0, np.int8), scale, middle, **attributes)


@family
def deformable_convolution(case):
    channels, outputs, offset_group = case.pick(4, 32, 128), case.pick(4, 64), case.pick(1, 1, 4)
    image = image_for(case, channels, 10 * channels, 9 * channels * outputs)
    batch, _, *sides = case.feed[image].shape
    offsets = case.input(case.noise(batch, 18 * offset_group, *sides), fixed=[1])
    mask = case.input(case.noise(batch, 9 * offset_group, *sides), fixed=[1])
    weights = case.constant(case.noise(outputs, channels, 3, 3))
    case.note(f"{channels} to {outputs}")
    case.op("DeformConv", image, weights, offsets, "", mask, pads=[1] * 4, offset_group=offset_group)


@family
def separable_block(case):
    """A depthwise layer after an expansion, before a projection, or between both, as in MobileNet."""
    narrow, expansion = case.pick(16, 32, 96), case.pick(1, 6, 6)
    wide, size = narrow * expansion, case.pick(3, 3, 5)
    image = pointwise(case, image_for(case, 8, wide, 2 * narrow * wide), 8, narrow, 2)
    if expansion > 1:
        image = case.op("Relu", pointwise(case, image, narrow, wide, 2))
    filters = case.constant(case.noise(wide, 1, size, size))
    strides = [case.pick(1, 1, 2)] * 2
    filtered = case.op("Conv", image, filters, group=wide, pads=[size // 2] * 4, strides=strides)
    case.note(f"{size}x{size} on {wide} of {narrow}")
    pointwise(case, case.op("Relu", pointwise(case, case.op("Relu", filtered), wide, narrow, 2)), narrow, 8, 2)


@family
def tiny_images(case):
    """Big batches of patches or of short signals, straight from the model's input to its output."""
    rank = case.pick(1, 2, 2)
    channels, outputs, size = case.pick(1, 3, 16, 128), case.pick(1, 16, 128), case.pick(1, 3, 3)
    group = case.pick(1, 1, math.gcd(channels, outputs))
    sides = [case.pick(1, 2, 3, 4, 7) for _ in range(rank)]
    pixels = min(5e7 / (channels * outputs * size**rank), 3e5 / max(channels, outputs))
    image = case.input(case.noise(math.ceil(pixels / math.prod(sides)), channels, *sides), fixed=[1])
    weights = case.constant(case.noise(outputs, channels // group, *[size] * rank))
    case.note(f"{channels} to {outputs}")
    case.op("Conv", image, weights, kernel_shape=[size] * rank, group=group, pads=[size // 2] * 2 * rank)


@family
def lone_convolution(case):
    """Channels first on both sides, where transposing costs as much as a light layer does."""
    channels, outputs, size = case.pick(8, 24, 64, 256), case.pick(8, 24, 64, 256), case.pick(1, 1, 3)
    sides = case.pick([8, 8], [32, 32], [64, 64], [100, 100], [128, 128], [4096])
    image = case.input(case.noise(case.pick(1, 2), channels, *sides), fixed=[1])
    window = [size] * len(sides)
    case.note(f"{channels} to {outputs}")
    weights = case.constant(case.noise(outputs, channels, *window))
    case.op("Conv", image, weights, kernel_shape=window, pads=[size // 2] * 2 * len(sides))
