"""Reductions and normalisations."""

from __future__ import annotations

import numpy as np

from cliffless.formats.layers import arithmetic, coordinates
from cliffless.formats.tflite import tensors
from cliffless.formats.tflite.importer import Importer
from cliffless.formats.tflite.operators.elementwise import activated
from cliffless.formats.tflite.registry import Byte, operator
from cliffless.graph import sizes
from cliffless.graph.formula import INT32, INT64
from cliffless.graph.model import Value
from cliffless.graph.primitives import Window

_REDUCTIONS = {
    "MEAN": "mean",
    "SUM": "sum",
    "REDUCE_PROD": "prod",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_ANY": "max",
    "REDUCE_ALL": "min",
}


def _define_reduction(name: str, operation: str) -> None:
    @operator(name, 27)
    def reduction(b: Importer, x: Value, axes: Value, *, keeps_axes: bool = False) -> Value:
        chosen = b.integers_in(axes, "the axes") if x.rank else []
        if operation == "mean" and x.dtype.kind in "iu":
            return b.cast(b.reduce(operation, b.cast(x, INT64), chosen, keep=keeps_axes), x.dtype)
        return b.reduce(operation, x, chosen, keep=keeps_axes)


def _define_search(name: str, operation: str) -> None:
    @operator(name, raw=True)
    def search(b: Importer, x: Value, axis: Value) -> Value:
        found = b.reduce(operation, x, [b.axis_in(axis, x.rank)], keep=False)
        return b.cast(found, tensors.storage(b.operator.outputs[0]))


for _name, _operation in _REDUCTIONS.items():
    _define_reduction(_name, _operation)
_define_search("ARG_MAX", "argmax")
_define_search("ARG_MIN", "argmin")


@operator("TOPK_V2", raw=True)
def top_k(b: Importer, x: Value, count: Value) -> list[Value]:
    (taken,) = b.sizes_in(count)
    values, indices = coordinates.top_k(b, x, taken)
    return [values, b.cast(indices, np.int16 if b.operator.outputs[-1].type == "int16" else INT32)]


@operator("CUMSUM", 102)
def running_sum(b: Importer, x: Value, axis: Value, *, exclusive: bool = False, backwards: bool = False) -> Value:
    return arithmetic.accumulate(b, "add", x, b.axis_in(axis, x.rank), exclusive=exclusive, backwards=backwards)


@operator("SOFTMAX", 9)
def softmax(b: Importer, x: Value, *, beta: float = 0.0) -> Value:
    return b.softmax(x if beta == 1 else b.multiply(x, beta), -1)


@operator("LOG_SOFTMAX")
def log_softmax(b: Importer, x: Value) -> Value:
    return b.softmax(x, -1, logarithmic=True)


@operator("L2_NORMALIZATION", 12)
def l2_normalize(b: Importer, x: Value, *, activation: Byte = 0) -> Value:
    length = b.map("sqrt", b.reduce("sum", b.multiply(x, x), [-1]))
    return activated(b, b.divide(x, b.map("max", length, 1e-6)), activation)


@operator("LOCAL_RESPONSE_NORMALIZATION", 13)
def normalize_locally(
    b: Importer, x: Value, *, radius: int = 0, bias: float = 0.0, alpha: float = 0.0, beta: float = 0.0
) -> Value:
    b.expect_rank(4, x)
    squares = b.reshape(b.multiply(x, x), (sizes.product(x.shape[:3]), x.shape[3], 1))
    window = Window((2 * radius + 1,), (1,), (1,), (radius,), (radius,))
    means = b.reshape(b.pool("average", squares, window, counts_padding=True), x.shape)
    level = b.add(b.multiply(means, alpha * (2 * radius + 1)), bias)
    return b.multiply(x, b.map("exp", b.multiply(b.map("log", level), -beta)))
