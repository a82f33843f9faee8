"""Gathers, scatters and ranking by coordinates."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cliffless.formats.layers.movement import along, move_axis, pick, positions, split_evenly
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.formula import BOOL, FLOAT32, INT64
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Dim, Shape

# For each leading axis, broadcast coordinates and whether they come from data and so need checking.
Coordinates = Sequence[tuple[Value, bool]]


def _checked(b: Builder, coordinate: Value, size: Dim) -> Value:
    """A coordinate that fails the run if it is off its own axis, and that no longer counts from the end."""
    if isinstance(size, int):
        return b.gather(b.iota(size), coordinate, 0)
    # Counting up to a free size would take as long as the axis in each run, however few the coordinates.
    length = b.gather(b.broadcast(b.scalar(size), [size]), coordinate, 0)
    coordinate = b.cast(coordinate, INT64)
    return b.add(coordinate, b.map("select", b.map("less", coordinate, 0), length, 0))


def _offsets(b: Builder, x: Value, coordinates: Coordinates) -> Value:
    offset = constant(0, np.int64)
    for axis, ((coordinate, from_data), size) in enumerate(zip(coordinates, x.shape)):
        coordinate = _checked(b, coordinate, size) if from_data else coordinate
        offset = b.add(b.multiply(offset, b.scalar(size)), coordinate) if axis else coordinate
    return offset


def scatter_at(
    b: Builder, x: Value, places: Coordinates, shape: Shape, updates: Value, reduction: str = "none"
) -> Value:
    """`x` with its slices at `places`, which broadcast to `shape`, replaced or combined with `updates`."""
    offsets, depth = b.broadcast(_offsets(b, x, places), shape), len(places)
    if updates.dtype != x.dtype:
        b.fail(f"cannot put updates of {updates} into {x}")
    columns = sizes.product(x.shape[depth:])
    rows = b.reshape(b.assume_shape(updates, offsets.shape + x.shape[depth:]), (offsets.count, columns))
    matrix = b.reshape(x, (sizes.product(x.shape[:depth]), columns))
    offsets = b.reshape(offsets, [offsets.count])
    operation = None if reduction == "none" else "add" if reduction == "mean" else reduction
    if x.dtype == np.bool_ and operation in ("add", "mul"):
        operation = "max" if operation == "add" else "min"
    result = b.scatter(matrix, offsets, rows, operation)
    if reduction == "mean":  # the element that was there counts too
        ones = (b.broadcast(constant(1, np.int64), (value.shape[0], 1)) for value in (matrix, rows))
        counts = b.cast(b.scatter(next(ones), offsets, next(ones), "add"), x.dtype)
        total, result = result, b.divide(result, counts)
        if x.dtype.kind == "i":  # the mean rounds down, but division truncates
            result = b.subtract(result, b.cast(b.map("less", b.map("rem", total, counts), 0), x.dtype))
    return b.reshape(result, x.shape)


def _tuples(b: Builder, indices: Value, most: int) -> Coordinates:
    depth = b.static(indices.shape[b.axis(-1, indices.rank)], "the length of an index tuple")
    if depth > most:
        b.fail(f"indices of {indices} name {depth} axes, where there are {most}")
    return [(pick(b, indices, -1, index), True) for index in range(depth)]


def gather_nd(b: Builder, x: Value, indices: Value, batch_axes: int = 0) -> Value:
    """The slices of `x` that the tuples along the last axis of `indices` name."""
    if not 0 <= batch_axes < indices.rank or indices.shape[-1] == 0 or batch_axes >= x.rank:
        b.fail(f"indices of {indices} with {batch_axes} batch axes do not fit {x}")
    indices = b.assume_shape(indices, x.shape[:batch_axes] + indices.shape[batch_axes:])
    batch = [(positions(b, indices.shape[:-1], axis), False) for axis in range(batch_axes)]
    places = [*batch, *_tuples(b, indices, x.rank - batch_axes)]
    rows = b.reshape(x, (sizes.product(x.shape[: len(places)]), *x.shape[len(places) :]))
    return b.gather(rows, _offsets(b, x, places) if len(places) > 1 else places[0][0], 0)


def scatter_nd(b: Builder, x: Value, indices: Value, updates: Value, reduction: str = "none") -> Value:
    """`x` with the slices that `gather_nd` would take replaced, or combined by add, mul, min, max or mean."""
    return scatter_at(b, x, _tuples(b, indices, x.rank), indices.shape[:-1], updates, reduction)


def _require_within(b: Builder, x: Value, indices: Value, axis: int) -> None:
    if indices.rank != x.rank:
        b.fail(f"indices of {indices} must have the rank of {x}")
    for other in set(range(x.rank)) - {axis}:
        fits = sizes.at_most(indices.shape[other], x.shape[other])
        b.require(fits, "indices of shape {} reach past data of shape {}", indices.shape, x.shape)


def gather_elements(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    """NumPy's `take_along_axis`, where the indices may be smaller than `x` along the other axes."""
    axis = b.axis(axis, x.rank)
    _require_within(b, x, indices, axis)
    for other, count in enumerate(indices.shape):
        x = x if other == axis else b.slice(x, other, 0, count)
    return b.gather_elements(x, indices, axis)


def scatter_elements(b: Builder, x: Value, indices: Value, updates: Value, axis: int, reduction: str = "none") -> Value:
    """`x` with the elements that `gather_elements` would take replaced, or combined as in `scatter_nd`."""
    axis = b.axis(axis, x.rank)
    _require_within(b, x, indices, axis)
    places = [(indices, True) if i == axis else (positions(b, indices.shape, i), False) for i in range(x.rank)]
    return scatter_at(b, x, places, indices.shape, updates, reduction)


def reverse_within(b: Builder, x: Value, lengths: Value, time_axis: int, batch_axis: int) -> Value:
    """Reverses the first `lengths` steps of each sequence in a batch. The two axes are 0 and 1, in either order."""
    shape = x.shape[:2]
    step = positions(b, shape, time_axis)
    lengths = along(b, b.assume_shape(b.cast(lengths, INT64), (shape[batch_axis],)), batch_axis, 2)
    sources = b.map("select", b.map("less", step, lengths), b.subtract(b.subtract(lengths, 1), step), step)
    rows = gather_elements(b, b.reshape(b.iota(shape[0] * shape[1]), shape), sources, time_axis)
    return b.gather(b.reshape(x, (shape[0] * shape[1], *x.shape[2:])), rows, 0)


def non_zero(b: Builder, x: Value) -> Value:
    """The coordinates of the elements that are not zero, in order, with a row for each axis."""
    if x.constant is not None:
        return constant(np.argwhere(x.constant).T, INT64)
    mask = b.reshape(b.cast(x, BOOL), [x.count])
    total = b.emit(p.Reduce("sum", (0,)), [b.cast(mask, np.uint8)], (1,), INT64)
    count = sizes.clamp(b.read_sizes(total)[0], 0, sizes.LARGEST_AXIS)
    rest, rows = b.reshape(b.emit(p.Locate(), [mask], (count,), INT64), (1, count)), []
    for size in x.shape[:0:-1]:
        whole = b.divide(rest, b.scalar(size))
        rows.append(b.subtract(rest, b.multiply(whole, b.scalar(size))))
        rest = whole
    return b.concat([rest, *reversed(rows)], 0) if x.rank else b.slice(rest, 0, 0, 0)


def top_k(b: Builder, x: Value, count: Dim, axis: int = -1, *, largest: bool = True) -> list[Value]:
    """The sorted extreme values along an axis, and their int64 indices. Ties go to the lower index.

    A NaN counts as the infinity that would come last.
    """
    axis = b.axis(axis, x.rank)
    fits = sizes.at_most(0, count) * sizes.at_most(count, x.shape[axis])
    b.require(fits, "cannot take the top {} from an axis of {}", count, x.shape[axis])
    if count == 1:
        index = b.reduce("argmax", _ranking_keys(b, x, largest), [axis])
        return [b.gather_elements(x, index, axis), index]
    rows = move_axis(b, x, axis, -1)
    indices = b.emit(p.Rank(), [_ranking_keys(b, rows, largest)], (*rows.shape[:-1], count), INT64)
    return [move_axis(b, result, -1, axis) for result in (b.gather_elements(rows, indices, -1), indices)]


def _ranking_keys(b: Builder, x: Value, largest: bool) -> Value:
    keys = b.cast(x, np.float32) if x.dtype == np.float16 else x
    keys = keys if largest else b.map("neg" if x.dtype.kind == "f" else "not", keys)
    return b.map("select", b.map("equal", keys, keys), keys, -np.inf) if x.dtype.kind == "f" else keys


def suppress(b: Builder, boxes: Value, scores: Value, most: Dim, overlap: Value, least_score: Value) -> Value:
    """`primitives.Suppress`, of boxes given by any two opposite corners."""
    boxes = b.assume_shape(boxes, (scores.shape[0], scores.shape[2], 4))
    first, second = split_evenly(b, b.cast(boxes, FLOAT32), 2, 2)
    corners = b.concat([b.map("min", first, second), b.map("max", first, second)], 2)
    limits = [b.reshape(b.cast(limit, FLOAT32), ()) for limit in (overlap, least_score)]
    return b.emit(p.Suppress(), [corners, b.cast(scores, FLOAT32), *limits], (*scores.shape[:2], most), INT64)
