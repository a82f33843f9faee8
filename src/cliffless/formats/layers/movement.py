"""Rearranging, padding and indexing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.model import Value
from cliffless.graph.sizes import Dim, Shape, Size
from cliffless.graph.tensors import replaced

# Exporters write "to the end" as some huge number. Taking it so keeps the slice's size simple.
_OPEN_END = 10**9


def along(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor of this rank."""
    return b.reshape(vector, replaced((1,) * rank, b.axis(axis, rank), vector.count))


def positions(b: Builder, shape: Shape, axis: int) -> Value:
    """Each element's position along an axis, shaped to broadcast."""
    return along(b, b.iota(shape[axis]), axis, len(shape))


def move_axis(b: Builder, x: Value, source: int, target: int) -> Value:
    order = list(range(x.rank))
    order.insert(b.axis(target, x.rank), order.pop(b.axis(source, x.rank)))
    return b.transpose(x, order)


def reverse(b: Builder, x: Value, axis: int) -> Value:
    size = x.shape[b.axis(axis, x.rank)]
    return b.slice(x, axis, size - 1, size, -1)


def squeeze(b: Builder, x: Value, axes: Iterable[int]) -> Value:
    dropped = {b.axis(axis, x.rank) for axis in axes}
    for axis in dropped:
        b.same(x.shape[axis], 1, "cannot squeeze axis {} of shape {}", axis, x.shape)
    x = b.assume_shape(x, (1 if axis in dropped else dim for axis, dim in enumerate(x.shape)))
    return b.reshape(x, (dim for axis, dim in enumerate(x.shape) if axis not in dropped))


def unsqueeze(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    rank = x.rank + len(axes)
    dims = iter(x.shape)
    added = {b.axis(axis, rank) for axis in axes}
    if len(added) < len(axes):
        b.fail(f"axes {list(axes)} name one axis twice")
    return b.reshape(x, [1 if axis in added else next(dims) for axis in range(rank)])


def stack(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    return b.concat([unsqueeze(b, part, [axis]) for part in parts], axis)


def pick(b: Builder, x: Value, axis: int, index: Dim) -> Value:
    """One position of an axis, without that axis."""
    return squeeze(b, b.slice(x, axis, index, 1), [axis])


def split(b: Builder, x: Value, axis: int, lengths: Sequence[Dim]) -> list[Value]:
    size = x.shape[b.axis(axis, x.rank)]
    b.same(sum(lengths, 0), size, "parts of {} do not add up to an axis of {}", tuple(lengths), size)
    parts, start = [], 0 * size
    for length in lengths:
        parts.append(b.slice(x, axis, start, length))
        start += length
    return parts


def overwrite(b: Builder, x: Value, block: Value, starts: Sequence[Dim], axis: int = 0) -> Value:
    """`x` with `block` in place of the elements from `starts` on, which must lie within it."""
    if axis == x.rank:
        return block
    start, length = starts[axis], block.shape[axis]
    head, middle, tail = split(b, x, axis, [start, length, x.shape[axis] - start - length])
    return b.assume_shape(b.concat([head, overwrite(b, middle, block, starts, axis + 1), tail], axis), x.shape)


def split_evenly(b: Builder, x: Value, axis: int, count: int) -> list[Value]:
    return split(b, x, axis, [x.shape[b.axis(axis, x.rank)] // count] * count)


def slice_clamped(b: Builder, x: Value, axis: int, start: Dim, end: Dim, step: Dim = 1) -> Value:
    """x[start:end:step] along an axis: negative bounds count from the end, and both are clamped."""
    size = x.shape[b.axis(axis, x.rank)]
    b.require(1 - sizes.equal(step, 0), "a slice's step must not be zero")
    backwards = sizes.less(step, 0)

    def position(bound: Dim, low: Dim) -> Dim:
        high = size - backwards
        if isinstance(size, Size) and not isinstance(bound, Size) and abs(bound) >= _OPEN_END:
            b.require(sizes.less(size, min(abs(bound), 2**62)), "an axis of {} is too long for this slice", size)
            return high if bound > 0 else sizes.minimum(low, high)
        if b.is_size(bound):
            return sizes.minimum(bound, high)
        from_end = sizes.maximum(sizes.clamp(bound, -(2**62), 0) + size, low)
        from_end = from_end if backwards == 0 else sizes.minimum(from_end, high)
        return sizes.select(sizes.less(bound, 0), from_end, sizes.minimum(sizes.maximum(bound, 0), high))

    first, last = position(start, 0), position(end, -backwards)
    if backwards == 0 and isinstance(start, int) and 0 <= start < _OPEN_END:
        first = start  # past the end it takes nothing anyway, and a constant is simpler
    if backwards == 0 and isinstance(end, int) and -_OPEN_END < end < 0:
        last = size + end
    step = sizes.clamp(step, -sizes.LARGEST_AXIS, sizes.LARGEST_AXIS)
    distance = sizes.select(backwards, first - last, last - first)
    stride = sizes.maximum(step, -step)
    count = sizes.ceil_divide(b.at_least_zero(distance), stride)
    return b.slice(x, axis, first, count, 1 if count in (0, 1) else step)


def tile(b: Builder, x: Value, repeats: Sequence[Dim]) -> Value:
    if len(repeats) != x.rank:
        b.fail(f"expected a repeat count for each axis of {x}, got {list(repeats)}")
    # The innermost repeated axis goes first, so that the others copy long runs.
    last = max((axis for axis, count in enumerate(repeats) if count != 1), default=0)
    for counts in (*[1] * last, *repeats[last:]), (*repeats[:last], *[1] * (x.rank - last)):
        x = _stretch(b, x, list(zip(counts, x.shape)), 0)
    return x


def repeat(b: Builder, x: Value, factors: Sequence[Dim]) -> Value:
    """Each element repeated in place, by a factor for each axis."""
    return _stretch(b, x, list(zip(x.shape, factors)), 1)


def _stretch(b: Builder, x: Value, pairs: Sequence[tuple[Dim, Dim]], added: int) -> Value:
    """Makes each axis the product of a pair. Its member at index `added` is a new axis, along which `x` repeats."""
    narrow: list[Dim] = []
    wide: list[Dim] = []
    for pair in pairs:
        for side, size in enumerate(pair):
            is_new = side == added
            if not is_new or size != 1:
                narrow.append(1 if is_new else size)
                wide.append(size)
    spread = b.broadcast(b.reshape(x, narrow), wide)
    return b.reshape(spread, [outer * inner for outer, inner in pairs])


def fold_positions(b: Builder, places: Value, size: Dim, mode: str) -> Value:
    """Brings int64 positions into an axis, by `edge`, `wrap`, `reflect` or `symmetric` (which repeats the edge)."""
    if mode == "edge":
        return b.clip(places, 0, b.scalar(size - 1))
    period = b.scalar(sizes.maximum({"wrap": size, "reflect": 2 * size - 2, "symmetric": 2 * size}[mode], 1))
    if mode == "reflect":
        places = b.map("rem", b.map("abs", places), period)
        return b.map("min", places, b.subtract(period, places))
    places = b.map("rem", places, period)
    places = b.map("select", b.map("less", places, 0), b.add(places, period), places)
    return places if mode == "wrap" else b.map("min", places, b.subtract(b.subtract(period, 1), places))


def pad_by_copying(b: Builder, x: Value, before: Sequence[Dim], after: Sequence[Dim], mode: str) -> Value:
    """A border in one of the modes of `fold_positions`. Negative widths crop first."""
    x = b.pad(x, [sizes.minimum(width, 0) for width in before], [sizes.minimum(width, 0) for width in after])
    for axis in reversed(range(x.rank)):  # the borders of outer axes are then copies of whole rows
        first = sizes.maximum(before[axis], 0)
        size = x.shape[axis]
        last = sizes.maximum(after[axis], 0)
        if (first, last) != (0, 0):
            b.require(sizes.maximum(sizes.less(0, size), sizes.equal(first + last, 0)), "cannot pad an empty axis")
            sides = (b.add(b.iota(width), b.scalar(start)) for start, width in ((-first, first), (size, last)))
            head, tail = (b.gather(x, fold_positions(b, places, size, mode), axis) for places in sides)
            x = b.concat([head, x, tail], axis)
    return x


def depth_to_space(b: Builder, x: Value, block: int, *, channels_outermost: bool = False) -> Value:
    """Moves channels of a channels-last image into squares of pixels."""
    batch, height, width, channels = _image_shape(b, x, block)
    depth = channels // (block * block)
    if channels_outermost:
        x = b.transpose(b.reshape(x, (batch, height, width, depth, block, block)), (0, 1, 4, 2, 5, 3))
    else:
        x = b.transpose(b.reshape(x, (batch, height, width, block, block, depth)), (0, 1, 3, 2, 4, 5))
    return b.reshape(x, (batch, height * block, width * block, depth))


def space_to_depth(b: Builder, x: Value, block: int, *, channels_outermost: bool = False) -> Value:
    """The inverse of `depth_to_space`."""
    batch, height, width, channels = _image_shape(b, x, block)
    for side in height, width:
        b.same(side, side // block * block, "an image of shape {} does not divide into blocks of {}", x.shape, block)
    x = b.assume_shape(x, (batch, height // block * block, width // block * block, channels))
    x = b.reshape(x, (batch, height // block, block, width // block, block, channels))
    x = b.transpose(x, (0, 1, 3, 5, 2, 4) if channels_outermost else (0, 1, 3, 2, 4, 5))
    return b.reshape(x, (*x.shape[:3], channels * block * block))


def _image_shape(b: Builder, x: Value, block: int) -> Shape:
    if x.rank != 4 or block < 1:
        b.fail(f"expected an image of 4 axes and a positive block size, got {x} and {block}")
    return x.shape


def one_hot(b: Builder, indices: Value, depth: Dim, axis: int, on: Value, off: Value) -> Value:
    """`on` where the position along a new axis equals the index. An index out of range gives only `off`."""
    indices = unsqueeze(b, b.cast(indices, np.int64), [axis])
    return b.map("select", b.map("equal", indices, along(b, b.iota(depth), axis, indices.rank)), on, off)
