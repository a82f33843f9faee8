"""Convolution and pooling of channels-last images with any number of spatial axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from cliffless.formats.layers.movement import pick
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.model import Value
from cliffless.graph.primitives import Window
from cliffless.graph.sizes import Dim, Shape
from cliffless.graph.tensors import replaced

MOST_PLANES = 256  # of a convolution's window, since each is a node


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


def _parts(window: Window, axes: slice) -> Window:
    return Window(
        window.size[axes], window.strides[axes], window.dilations[axes], window.before[axes], window.after[axes]
    )


def _planes(b: Builder, x: Value) -> Value:
    """The first spatial axis merged into the batch."""
    return b.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))


def _check_planes(b: Builder, window: Window) -> None:
    if math.prod(window.size[:-2]) > MOST_PLANES:
        b.fail(f"a window of {list(window.size)} is past the limit of {MOST_PLANES} planes")


def _on_axis(rank: int, axis: int, width: Dim) -> Shape:
    return replaced((0,) * rank, axis, width)


def convolve(
    b: Builder, x: Value, weights: Value, window: Window, groups: int = 1, zeros: tuple[Value, Value] | None = None
) -> Value:
    """`Builder.convolve`; a volume is a sum of convolutions over its planes."""
    if x.rank <= 4:
        return b.convolve(x, weights, window, groups, zeros)
    _check_planes(b, window)
    depth = b.window_positions(x.shape[1:-1], window)[0]
    before, after = _on_axis(x.rank, 1, window.before[0]), _on_axis(x.rank, 1, window.after[0])
    x = b.pad(x, before, after, zeros[0] if zeros else 0)
    terms = []
    for tap in range(window.size[0]):
        planes = _planes(b, b.slice(x, 1, tap * window.dilations[0], depth, window.strides[0]))
        terms.append(convolve(b, planes, pick(b, weights, 0, tap), _parts(window, slice(1, None)), groups, zeros))
    return b.reshape(reduce(b.add, terms), (x.shape[0], depth, *terms[0].shape[1:]))


def convolve_transposed(b: Builder, x: Value, weights: Value, window: Window, groups: int = 1) -> Value:
    if x.rank <= 4:
        return b.convolve_transposed(x, weights, window, groups)
    _check_planes(b, window)
    (batch, depth), stride, terms = x.shape[:2], window.strides[0], []
    for tap in range(window.size[0]):
        term = convolve_transposed(b, _planes(b, x), pick(b, weights, 0, tap), _parts(window, slice(1, None)), groups)
        plane = term.shape[1:]
        term = b.reshape(term, (batch, depth, 1, *plane))
        term = b.pad(term, (0,) * term.rank, _on_axis(term.rank, 2, stride - 1))
        term = b.reshape(term, (batch, depth * stride, *plane))
        offset = tap * window.dilations[0]
        term = b.pad(term, _on_axis(x.rank, 1, offset), _on_axis(x.rank, 1, window.spans[0] - 1 - offset))
        terms.append(term)
    before, after = -window.before[0], 1 - stride - window.after[0]
    return b.pad(reduce(b.add, terms), _on_axis(x.rank, 1, before), _on_axis(x.rank, 1, after))


def pool(
    b: Builder, operation: str, x: Value, window: Window, *, ceil: bool = False, counts_padding: bool = False
) -> Value:
    """`Builder.pool`; a volume is pooled within its planes, and then across them."""
    pool_image = partial(b.pool, operation, ceil=ceil, counts_padding=counts_padding)
    if x.rank <= 4:
        return pool_image(x, window)
    planes = pool(b, operation, _planes(b, x), _parts(window, slice(1, None)), ceil=ceil, counts_padding=counts_padding)
    rows = b.reshape(planes, (*x.shape[:2], sizes.product(planes.shape[1:-1]), x.shape[-1]))
    first = _parts(window, slice(1))
    across = Window((*first.size, 1), (*first.strides, 1), (*first.dilations, 1), (*first.before, 0), (*first.after, 0))
    rows = pool_image(rows, across)
    return b.reshape(rows, (*rows.shape[:2], *planes.shape[1:]))
