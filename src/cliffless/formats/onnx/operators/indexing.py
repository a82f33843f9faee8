"""Gathers, scatters, searches, and the other operators that data steers."""

from __future__ import annotations

import numpy as np

from cliffless.formats.layers import coordinates, movement
from cliffless.formats.layers.movement import along, positions
from cliffless.formats.onnx.context import Context, Ints
from cliffless.formats.onnx.kinds import STRING
from cliffless.formats.onnx.registry import operator
from cliffless.graph import sizes
from cliffless.graph.formula import BOOL, FLOAT32, INT64
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.tensors import replaced

_COMBINATIONS = ("none", "add", "mul", "max", "min", "mean")


@operator("Gather", takes_stored=True)
def gather(b: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return b.gather(x, indices, axis)


@operator("GatherElements")
def gather_elements(b: Context, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return coordinates.gather_elements(b, x, indices, axis)


@operator("GatherND")
def gather_nd(b: Context, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return coordinates.gather_nd(b, x, indices, batch_dims)


@operator("ScatterElements", "Scatter")
def scatter_elements(
    b: Context, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    return coordinates.scatter_elements(b, x, indices, updates, axis, b.choice("reduction", reduction, _COMBINATIONS))


@operator("ScatterND")
def scatter_nd(b: Context, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    return coordinates.scatter_nd(b, x, indices, updates, b.choice("reduction", reduction, _COMBINATIONS))


@operator("MaxUnpool")
def max_unpool(
    b: Context,
    x: Value,
    indices: Value,
    output_shape: Value | None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    rank = x.rank - 2
    strides, pads = strides or [1] * rank, pads or [0] * 2 * rank
    moves = zip(x.shape[2:], strides, kernel_shape, pads[:rank], pads[rank:], strict=True)
    shape = (*x.shape[:2], *((n - 1) * stride + size - first - last for n, stride, size, first, last in moves))
    shape = shape if output_shape is None else b.dims(output_shape)
    b.require_sizes(shape)
    zeros = b.broadcast(constant(0, x.dtype), [sizes.product(shape)])
    return b.reshape(scatter_elements(b, zeros, b.reshape(indices, [x.count]), b.reshape(x, [x.count])), shape)


@operator("TensorScatter")
def tensor_scatter(
    b: Context, cache: Value, update: Value, starts: Value | None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    axis = b.axis(axis, cache.rank)
    length, capacity = update.shape[axis], cache.shape[axis]
    update = b.assume_shape(update, replaced(cache.shape, axis, length))
    if (cache.rank, axis, mode) == (4, 2, "linear") and starts is not None:  # a KV cache, which may grow in place
        return b.append(cache, update, starts, capacity, "write_indices")
    leading = update.shape[: axis + 1]
    places = positions(b, leading, axis)
    if starts is not None:
        places = b.add(places, along(b, b.assume_shape(starts, cache.shape[:1]), 0, axis + 1))
    if b.choice("mode", mode, ("linear", "circular")) == "circular":
        places = movement.fold_positions(b, places, capacity, "wrap")
    others = [(positions(b, leading, each), False) for each in range(axis)]
    return coordinates.scatter_at(b, cache, [*others, (places, True)], leading, update)


@operator("OneHot")
def one_hot(b: Context, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    (count,) = b.dims(b.reshape(depth, ()))
    indices, values = b.cast(indices, INT64), b.assume_shape(values, (2,))
    indices = b.map("select", b.map("less", indices, 0), b.add(indices, b.scalar(count)), indices)
    return movement.one_hot(b, indices, count, axis, movement.pick(b, values, 0, 1), movement.pick(b, values, 0, 0))


@operator("Trilu")
def triangle(b: Context, x: Value, k: Value | None, *, upper: int = 1) -> Value:
    if x.rank < 2:
        b.fail(f"expected matrices, got {x}")
    diagonal = b.subtract(positions(b, x.shape, -1), positions(b, x.shape, -2))
    edge = 0 if k is None else b.reshape(k, ())
    return b.map("select", b.map("less_equal", *((edge, diagonal) if upper else (diagonal, edge))), x, 0)


@operator("ReverseSequence")
def reverse_sequence(b: Context, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    if {batch_axis, time_axis} != {0, 1} or x.rank < 2:
        b.fail(f"the batch and time axes must be axes 0 and 1 of {x}")
    return coordinates.reverse_within(b, x, lengths, time_axis, batch_axis)


@operator("TopK")
def top_k(
    b: Context,
    x: Value,
    count: Value | None,
    *,
    axis: int = -1,
    k: int | None = None,
    largest: int = 1,
    sorted: int = 1,
) -> list[Value]:
    (taken,) = b.dims(count or ([] if k is None else [k]))
    return coordinates.top_k(b, x, taken, axis, largest=bool(largest))


@operator("NonZero")
def non_zero(b: Context, x: Value) -> Value:
    if b.kind(x) == STRING:
        b.unsupported("strings are not supported")
    if x.constant is None and x.rank == 1 and b.uniform_element(x):  # how PyTorch once wrote `arange`
        return b.with_rank(b.iota(x.count), 2)
    return coordinates.non_zero(b, x)


@operator("Compress")
def compress(b: Context, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    if condition.rank != 1 or condition.dtype != BOOL:
        b.fail(f"the condition must be a vector of bool, got {condition}")
    chosen = movement.squeeze(b, non_zero(b, condition), [0])
    return b.gather(b.reshape(x, [x.count]), chosen, 0) if axis is None else b.gather(x, chosen, axis)


@operator("Unique", host="always")
def unique(b: Context, x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    x, axis = (b.as_kind(b.reshape(x, [x.count]), b.kind(x)), 0) if axis is None else (x, b.axis(axis, x.rank))
    results = [(INT64, (None,)), (INT64, (x.shape[axis],)), (INT64, (None,))]
    options = {"axis": axis, "ordered": bool(sorted), "strings": b.kind(x) == STRING}
    first, inverse, counts = b.host("unique", [x], results, **options)
    return [b.gather(x, first, axis), first, inverse, b.assume_shape(counts, first.shape)]


@operator("NonMaxSuppression")
def non_max_suppression(
    b: Context,
    boxes: Value,
    scores: Value,
    most: Value | None,
    overlap: Value | None,
    least_score: Value | None,
    *,
    center_point_box: int = 0,
) -> Value:
    if scores.rank != 3:
        b.fail(f"expected scores of shape (batch, classes, boxes), got {scores}")
    boxes = b.assume_shape(boxes, (scores.shape[0], scores.shape[2], 4))
    boxes, scores = b.cast(boxes, FLOAT32), b.cast(scores, FLOAT32)
    if center_point_box:
        centres, sides = movement.split_evenly(b, boxes, 2, 2)
        boxes = b.concat([b.map(way, centres, b.divide(sides, 2)) for way in ("sub", "add")], 2)
    if least_score is None:  # then even a score of minus infinity is enough
        scores = b.map("max", scores, float(np.finfo(FLOAT32).min))
        least_score = constant(-np.inf, FLOAT32)
    room = sizes.clamp(b.dims(b.reshape(most or constant(0, INT64), [1]))[0], 0, scores.shape[2])
    kept = coordinates.suppress(b, boxes, scores, room, overlap or constant(0), least_score)
    places = b.transpose(non_zero(b, b.map("less_equal", 0, kept)), (1, 0))
    found = movement.unsqueeze(b, coordinates.gather_nd(b, kept, places), [1])
    return b.concat([b.slice(places, 1, 0, 2), found], 1)
