"""Operators that select, group or place elements by their values."""

from __future__ import annotations

import numpy as np

from cliffless.formats.layers import coordinates, movement
from cliffless.formats.tflite import tensors
from cliffless.formats.tflite.importer import Importer
from cliffless.formats.tflite.registry import operator
from cliffless.graph import sizes
from cliffless.graph.formula import INT32, INT64
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Dim


@operator("UNIQUE", raw=True)
def unique(b: Importer, x: Value) -> list[Value]:
    b.expect_rank(1, x)
    results = [(INT64, (None,)), (INT64, x.shape), (INT64, (None,))]
    first, inverse, _ = b.host("unique", [x], results, axis=0, ordered=False, strings=False)
    return [b.gather(x, first, 0), b.cast(inverse, tensors.storage(b.operator.outputs[-1]))]


@operator("BUCKETIZE")
def bucketize(b: Importer, x: Value) -> Value:
    boundaries = constant(b.operator.options.array(0, "<f4"), np.float64)
    below = b.map("less", movement.unsqueeze(b, b.cast(x, np.float64), [-1]), boundaries)
    return b.reduce("sum", b.cast(b.map("not", below), INT32), [-1], keep=False)


def _by_segment(b: Importer, operation: str, x: Value, segments: Value, count: Dim) -> Value:
    """A negative segment number leaves its slice out: it goes to a spare first row."""
    limits = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    start = constant({"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[operation], x.dtype)
    blank = b.broadcast(start, (count + 1, *x.shape[segments.rank :]))
    rows = b.add(b.map("max", b.cast(segments, INT64), -1), 1)
    return b.slice(coordinates.scatter_at(b, blank, [(rows, False)], rows.shape, x, operation), 0, 1, count)


@operator("SEGMENT_SUM")
def segment_sum(b: Importer, x: Value, segments: Value) -> Value:
    (last,) = b.sizes_in(b.reduce("max", segments, range(segments.rank)))
    return _by_segment(b, "add", x, segments, sizes.clamp(last, -1, sizes.LARGEST_AXIS) + 1)


def _define_unsorted(name: str, operation: str) -> None:
    @operator(f"UNSORTED_SEGMENT_{name}")
    def unsorted(b: Importer, x: Value, segments: Value, count: Value) -> Value:
        (length,) = b.sizes_in(count)
        return _by_segment(b, operation, x, segments, length)


for _name, _operation in {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}.items():
    _define_unsorted(_name, _operation)


@operator("SPARSE_TO_DENSE", raw=True)
def sparse_to_dense(b: Importer, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    tuples = indices if indices.rank == 2 else b.reshape(indices, (indices.count, 1))
    blank = b.broadcast(b.reshape(default, ()), b.sizes_in(shape))
    return coordinates.scatter_nd(b, blank, tuples, b.broadcast(values, tuples.shape[:1]))
