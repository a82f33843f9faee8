"""Col2Im, which adds overlapping blocks back into the image that they were cut from."""

from __future__ import annotations

import math

from cliffless.formats.layers.movement import pick, positions
from cliffless.formats.layers.windows import overlap_add, window_part
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.formula import BOOL, INT64
from cliffless.graph.model import Value
from cliffless.graph.primitives import Window
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Shape

_MOST_SHIFTED_TAPS = 8  # along one axis, since each is a few nodes
_FEWEST_SCATTERED_PLANES = 8  # with fewer, a scatter's vectors would be mostly empty


def fold(b: Builder, columns: Value, image: Shape, window: Window) -> Value:
    """Takes (batch, channels * taps, positions) to (batch, channels, *image)."""
    batch = columns.shape[0]
    channels = columns.shape[1] // sizes.product(window.size)
    blocks = b.reshape(columns, (batch * channels, *window.size, *b.window_positions(image, window)))
    fewest_planes = math.prod(size for size in (batch, channels) if isinstance(size, int))
    is_thin = fewest_planes < _FEWEST_SCATTERED_PLANES
    shifts = is_thin and max(window.size) <= _MOST_SHIFTED_TAPS and columns.dtype != BOOL
    planes = (_add_shifted if shifts else _add_scattered)(b, blocks, image, window)
    return b.reshape(planes, (batch, channels, *image))


def _add_shifted(b: Builder, blocks: Value, image: Shape, window: Window) -> Value:
    """One axis at a time, with vectors along the pixels."""
    for axis, side in enumerate(image):
        taps = [pick(b, blocks, 1, tap) for tap in range(window.size[axis])]
        # Each finished axis has lost its taps, so the next one's positions are always in the same place.
        blocks = overlap_add(b, taps, len(image), window_part(window, slice(axis, axis + 1)), side)
    return blocks


def _add_scattered(b: Builder, blocks: Value, image: Shape, window: Window) -> Value:
    """Each element is added to its pixel, with vectors across the planes."""
    padded = [first + side + last for first, side, last in zip(window.before, image, window.after)]
    planes, *shape = blocks.shape
    places = constant(0, INT64)
    for axis, (side, stride, dilation) in enumerate(zip(padded, window.strides, window.dilations)):
        within_block = b.multiply(positions(b, tuple(shape), axis), dilation)
        block_start = b.multiply(positions(b, tuple(shape), len(padded) + axis), stride)
        places = b.add(b.multiply(places, b.scalar(side)), b.add(within_block, block_start))
    rows = b.transpose(b.reshape(blocks, (planes, places.count)), (1, 0))
    blank = b.broadcast(constant(0, blocks.dtype), (sizes.product(padded), planes))
    sums = b.scatter(blank, b.reshape(places, [places.count]), rows, "max" if blocks.dtype == BOOL else "add")
    result = b.reshape(b.transpose(sums, (1, 0)), (planes, *padded))
    for axis, (first, side) in enumerate(zip(window.before, image), 1):
        result = b.slice(result, axis, first, side)
    return result
