"""Softmax and the normalisation layers."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from cliffless.formats.layers import arithmetic, movement
from cliffless.formats.layers.movement import along
from cliffless.formats.layers.normalization import standardized
from cliffless.formats.onnx.context import Context
from cliffless.formats.onnx.kinds import CODES, element_kind
from cliffless.formats.onnx.operators.casts import convert
from cliffless.formats.onnx.registry import operator
from cliffless.graph import sizes
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.tensors import replaced

_LARGEST_NEIGHBOURHOOD = 1024  # of channels, in a local response normalisation


def _merged_from(b: Context, x: Value, axis: int) -> Value:
    """The axes from `axis` on as one."""
    return b.reshape(x, (*x.shape[:axis], sizes.product(x.shape[axis:])))


def _on_axis(b: Context, x: Value, axis: int | None, function: Callable[[Value, int], Value]) -> Value:
    """Before operator set 13, the softmax family works on all the axes from `axis` on together."""
    if b.version >= 13:
        return function(x, b.axis(-1 if axis is None else axis, x.rank))
    axis = b.axis(min(1, x.rank - 1) if axis is None else axis, x.rank)
    return b.reshape(function(_merged_from(b, x, axis), axis), x.shape)


@operator("Softmax")
def softmax(b: Context, x: Value, *, axis: int | None = None) -> Value:
    return _on_axis(b, x, axis, b.softmax)


@operator("LogSoftmax")
def log_softmax(b: Context, x: Value, *, axis: int | None = None) -> Value:
    return _on_axis(b, x, axis, lambda rows, along: b.softmax(rows, along, logarithmic=True))


@operator("Hardmax")
def hardmax(b: Context, x: Value, *, axis: int | None = None) -> Value:
    def first_maximum(rows: Value, along: int) -> Value:
        found = b.reduce("argmax", rows, [along])
        return b.cast(b.map("equal", found, movement.positions(b, rows.shape, along)), x.dtype)

    return x if x.count == 0 else _on_axis(b, x, axis, first_maximum)


def _per_channel(b: Context, vector: Value, x: Value) -> Value:
    """A parameter with an element for each channel, or before operator set 9 for each activation."""
    vector = b.cast(vector, x.dtype)
    if vector.rank > 1 and b.version < 9:
        return b.assume_shape(vector, x.shape[1:])
    if x.rank == 1:
        return b.reshape(vector, ())
    b.same(vector.count, x.shape[1], "expected a value for each of {} channels, got {}", x.shape[1], vector.count)
    return along(b, vector, 1, x.rank)


@operator("BatchNormalization")
def batch_normalization(
    b: Context,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Value]:
    running = []
    if training_mode:
        axes = [axis for axis in range(x.rank) if axis != 1]
        stored = mean, variance
        mean = b.reduce("mean", x, axes, keep=False)
        deviation = b.subtract(x, _per_channel(b, mean, x))
        variance = b.reduce("mean", b.multiply(deviation, deviation), axes, keep=False)
        for old, new in zip(stored, (mean, variance)):
            running.append(b.add(b.multiply(old, momentum), b.multiply(b.cast(new, old.dtype), 1 - momentum)))
    scale, bias, mean, variance = (_per_channel(b, vector, x) for vector in (scale, bias, mean, variance))
    factor = b.divide(scale, b.map("sqrt", b.add(variance, epsilon)))
    return [b.add(b.multiply(x, factor), b.subtract(bias, b.multiply(mean, factor))), *running]


@operator("InstanceNormalization")
def instance_normalization(b: Context, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    unit = standardized(b, x, range(2, x.rank), epsilon)
    return b.add(b.multiply(unit, _per_channel(b, scale, x)), _per_channel(b, bias, x))


@operator("GroupNormalization")
def group_normalization(
    b: Context, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    if x.rank < 2 or num_groups < 1:
        b.fail(f"cannot form {num_groups} groups of the channels of {x}")
    width = x.shape[1] // num_groups
    if b.version < 21 and scale.shape == (num_groups,):  # one value for each group
        scale, bias = (movement.repeat(b, vector, [width]) for vector in (scale, bias))
    groups = b.reshape(x, (x.shape[0], num_groups, width * sizes.product(x.shape[2:])))
    unit = b.reshape(b.normalize(groups, epsilon), x.shape)
    return b.add(b.multiply(unit, _per_channel(b, scale, x)), _per_channel(b, bias, x))


def normalize_layer(
    b: Context,
    x: Value,
    scale: Value,
    bias: Value | None,
    axis: int,
    epsilon: float,
    *,
    centered: bool = True,
    stash_type: int = CODES["float"],
) -> list[Value]:
    """The result, and if they are wanted the mean that was subtracted and the inverse standard deviation.

    `stash_type` is the type of those two.
    """
    axis = b.axis(axis, x.rank)
    unit = b.reshape(b.normalize(_merged_from(b, x, axis), epsilon, centered=centered), x.shape)
    result = b.multiply(b.cast(unit, scale.dtype), scale)
    result = b.assume_shape(result if bias is None else b.add(result, bias), x.shape)
    if not any(b.wanted[1:3]):
        return [result]
    axes = range(axis, x.rank)
    mean = b.reduce("mean", x, axes) if centered else constant(0, x.dtype)
    deviation = b.subtract(x, mean)
    variance = b.reduce("mean", b.multiply(deviation, deviation), axes)
    statistics = b.broadcast(mean, variance.shape), b.divide(1, b.map("sqrt", b.add(variance, epsilon)))
    return [result, *(convert(b, each, element_kind(stash_type)) for each in statistics)]


# Before operator set 17 it is ONNX Runtime's own.
@operator("LayerNormalization", typed_like=(1, None), ignores_unknown_attributes=True)
def layer_normalization(
    b: Context,
    x: Value,
    scale: Value,
    bias: Value | None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    return normalize_layer(b, x, scale, bias, axis, epsilon, stash_type=stash_type)


@operator("RMSNormalization")
@operator("SimplifiedLayerNormalization", typed_like=(1, None), ignores_unknown_attributes=True)
def rms_normalization(
    b: Context, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    return normalize_layer(b, x, scale, None, axis, epsilon, centered=False, stash_type=stash_type)[::2]


@operator("LpNormalization")
def lp_normalization(b: Context, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    if p not in (1, 2):
        b.fail(f"p must be 1 or 2, got {p}")
    norm = b.reduce("sum", b.map("abs", x) if p == 1 else b.multiply(x, x), [axis])
    norm = norm if p == 1 else b.map("sqrt", norm)
    return b.divide(x, b.map("select", b.map("equal", norm, 0), 1, norm))


@operator("LRN")
def local_response_normalization(
    b: Context, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    if not 1 <= size <= _LARGEST_NEIGHBOURHOOD:
        b.fail(f"size must be from 1 to {_LARGEST_NEIGHBOURHOOD}, got {size}")
    before, after = (replaced((0,) * x.rank, b.axis(1, x.rank), width) for width in ((size - 1) // 2, size // 2))
    squares = b.pad(b.multiply(x, x), before, after)
    sums = reduce(b.add, [b.slice(squares, 1, offset, x.shape[1]) for offset in range(size)])
    return b.divide(x, arithmetic.power(b, b.add(b.multiply(sums, alpha / size), bias), constant(beta, x.dtype)))
