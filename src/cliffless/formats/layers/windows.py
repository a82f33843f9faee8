"""Convolution and pooling of channels-last images with any number of spatial axes."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from cliffless.formats.layers.movement import move_axis, pick
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.model import Value
from cliffless.graph.primitives import Window
from cliffless.graph.sizes import Dim, Shape
from cliffless.graph.tensors import replaced

MOST_PLANES = 256  # of a convolution's window, since each is a node
_MOST_STACKED = 3  # channels for each of the output's
Zeros = tuple[Value, Value] | None


def same_padding(window: Window, image: Sequence[Dim], *, extra_first: bool = False) -> Window:
    """`window`, padded so that it has ceil(size / stride) positions along each of the spatial sizes `image`."""
    totals = [
        sizes.maximum((sizes.ceil_divide(size, stride) - 1) * stride + span - size, 0)
        for size, stride, span in zip(image, window.strides, window.spans)
    ]
    smaller = tuple(total // 2 for total in totals)
    larger = tuple(total - half for total, half in zip(totals, smaller))
    return replace(window, before=larger if extra_first else smaller, after=smaller if extra_first else larger)


def covering(window: Window, image: Shape, counts: Shape) -> Window:
    """`window`, with padding after the image that reaches the end of the last of `counts` positions."""
    moves = zip(counts, window.strides, window.spans, image, window.before)
    return replace(
        window, after=tuple(sizes.maximum((n - 1) * s + span - size - a, 0) for n, s, span, size, a in moves)
    )


def window_part(window: Window, axes: slice) -> Window:
    return Window(
        window.size[axes], window.strides[axes], window.dilations[axes], window.before[axes], window.after[axes]
    )


def _planes(b: Builder, x: Value) -> Value:
    """The first spatial axis merged into the batch."""
    return b.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))


def _check_planes(b: Builder, window: Window) -> None:
    if math.prod(window.size[:-2]) > MOST_PLANES:
        b.fail(f"a window of {list(window.size)} is past the limit of {MOST_PLANES} planes")


def _pad_axis(b: Builder, x: Value, axis: int, before: Dim, after: Dim, fill: Value | float = 0) -> Value:
    nothing = (0,) * x.rank
    return b.pad(x, replaced(nothing, axis, before), replaced(nothing, axis, after), fill)


def _stays_in_its_column(window: Window) -> bool:
    """Whether it has one tap and no padding on all axes but the first."""
    return set(window.size[1:]) == {1} and {*window.before[1:], *window.after[1:]} == {0}


def _convolve_columns(b: Builder, x: Value, weights: Value, window: Window, groups: int, zeros: Zeros) -> Value:
    """A window that runs across the planes alone takes each plane as a row of one image."""
    positions = b.window_positions(x.shape[1:-1], window)
    for axis in range(1, len(positions)):
        x = b.slice(x, axis + 1, 0, positions[axis], window.strides[axis])
    rows = b.reshape(x, (*x.shape[:2], sizes.product(positions[1:]), x.shape[-1]))
    filters = b.reshape(weights, (window.size[0], 1, *weights.shape[-2:]))
    down = replace(window_part(window, slice(2)), strides=(window.strides[0], 1))
    return b.reshape(b.convolve(rows, filters, down, groups, zeros), (x.shape[0], *positions, weights.shape[-1]))


def convolve(b: Builder, x: Value, weights: Value, window: Window, groups: int = 1, zeros: Zeros = None) -> Value:
    """`Builder.convolve`. A volume's window is taken apart into its planes.

    Those are stacked as the channels of one convolution if that copies little, or else their convolutions are summed.
    """
    if x.rank <= 4:
        return b.convolve(x, weights, window, groups, zeros)
    _check_planes(b, window)
    if _stays_in_its_column(window):
        return _convolve_columns(b, x, weights, window, groups, zeros)
    depth = b.window_positions(x.shape[1:-1], window)[0]
    x = _pad_axis(b, x, 1, window.before[0], window.after[0], zeros[0] if zeros else 0)
    taps = range(window.size[0])
    volumes = [b.slice(x, 1, tap * window.dilations[0], depth, window.strides[0]) for tap in taps]
    channels, outputs = map(sizes.nominal, weights.shape[-2:])
    if groups == 1 and len(taps) * channels <= _MOST_STACKED * outputs:
        volumes = [b.concat(volumes, -1)]
        filters = [b.reshape(move_axis(b, weights, 0, -3), (*window.size[1:], len(taps) * channels, outputs))]
    else:
        filters = [pick(b, weights, 0, tap) for tap in taps]
    within = window_part(window, slice(1, None))
    terms = [convolve(b, _planes(b, volume), each, within, groups, zeros) for volume, each in zip(volumes, filters)]
    return b.reshape(reduce(b.add, terms), (x.shape[0], depth, *terms[0].shape[1:]))


def _pixels_to_blocks(b: Builder, x: Value, weights: Value, window: Window, groups: int) -> Value:
    """A transposed convolution whose windows tile the output: a pointwise one makes each pixel's block."""
    batch, *sides, _ = x.shape
    rank = len(sides)
    channels, outputs = weights.shape[-2:]
    ones, zeros = (1,) * rank, (0,) * rank
    by_tap = b.reshape(weights, (math.prod(window.size), channels, groups, outputs // groups))
    filters = b.reshape(b.transpose(by_tap, (1, 2, 0, 3)), (*ones, channels, math.prod(window.size) * outputs))
    blocks = convolve(b, x, filters, Window(ones, ones, ones, zeros, zeros), groups)
    blocks = b.reshape(blocks, (batch, *sides, groups, *window.size, outputs // groups))
    pairs = [axis for side in range(1, rank + 1) for axis in (side, side + rank + 1)]
    interleaved = b.transpose(blocks, (0, *pairs, rank + 1, blocks.rank - 1))
    whole = b.reshape(interleaved, (batch, *(side * size for side, size in zip(sides, window.size)), outputs))
    before, after = ((0, *(-width for width in widths), 0) for widths in (window.before, window.after))
    return b.pad(whole, before, after)


def convolve_transposed(b: Builder, x: Value, weights: Value, window: Window, groups: int = 1) -> Value:
    """`Builder.convolve_transposed`. A volume's window is taken apart into its planes."""
    if x.rank <= 4:
        return b.convolve_transposed(x, weights, window, groups)
    _check_planes(b, window)
    if window.size == window.strides == window.spans:
        return _pixels_to_blocks(b, x, weights, window, groups)
    planes = _planes(b, x)
    within = window_part(window, slice(1, None))
    terms = [convolve_transposed(b, planes, pick(b, weights, 0, tap), within, groups) for tap in range(window.size[0])]
    volumes = [b.reshape(term, (*x.shape[:2], *term.shape[1:])) for term in terms]
    reached = (x.shape[1] - 1) * window.strides[0] + window.spans[0]
    depth = reached - window.before[0] - window.after[0]
    return overlap_add(b, volumes, 1, window_part(window, slice(1)), depth)


def overlap_add(b: Builder, taps: Sequence[Value], axis: int, window: Window, length: Dim) -> Value:
    """Adds position m of tap t to position m * stride + t * dilation - before, along an axis of this `length`.

    The taps that land on one phase of the stride are summed, and the phases are then interleaved.
    """
    [stride], [dilation], [before] = window.strides, window.dilations, window.before
    shape = taps[0].shape
    count = shape[axis]
    longest_shift = (window.spans[0] - 1) // stride
    terms: dict[int, list[Value]] = defaultdict(list)  # by phase
    for number, tap in enumerate(taps):
        shift, phase = divmod(number * dilation, stride)
        term = b.reshape(tap, replaced(shape, axis, count, 1))
        terms[phase].append(_pad_axis(b, term, axis, shift, longest_shift - shift))
    parts = [
        _pad_axis(b, reduce(b.add, terms[phase]), axis + 1, 0, following - phase - 1)
        for phase, following in itertools.pairwise([*sorted(terms), stride])
    ]
    whole = b.reshape(b.concat(parts, axis + 1), replaced(shape, axis, (count + longest_shift) * stride))
    return _pad_axis(b, whole, axis, -before, before + length - whole.shape[axis])


def pool(
    b: Builder, operation: str, x: Value, window: Window, *, ceil: bool = False, counts_padding: bool = False
) -> Value:
    """`Builder.pool`; a volume is pooled within its planes, and then across them."""
    pool_image = partial(b.pool, operation, ceil=ceil, counts_padding=counts_padding)
    if x.rank <= 4:
        return pool_image(x, window)
    planes = pool(
        b, operation, _planes(b, x), window_part(window, slice(1, None)), ceil=ceil, counts_padding=counts_padding
    )
    rows = b.reshape(planes, (*x.shape[:2], sizes.product(planes.shape[1:-1]), x.shape[-1]))
    first = window_part(window, slice(1))
    across = Window((*first.size, 1), (*first.strides, 1), (*first.dilations, 1), (*first.before, 0), (*first.after, 0))
    rows = pool_image(rows, across)
    return b.reshape(rows, (*rows.shape[:2], *planes.shape[1:]))
