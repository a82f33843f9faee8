"""Experimental operators that ONNX dropped. Early converters wrote them, and ONNX Runtime still runs them."""

from __future__ import annotations

from functools import partial

from cliffless.formats.layers import activations
from cliffless.formats.layers.movement import along
from cliffless.formats.onnx.context import Context, Floats, Ints
from cliffless.formats.onnx.operators.shapes import slice_node
from cliffless.formats.onnx.registry import operator
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

_retired = partial(operator, ignores_unknown_attributes=True)


@_retired("Affine")
def affine(b: Context, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return b.add(b.multiply(x, alpha), beta)


@_retired("Scale")
def scale_by(b: Context, x: Value, *, scale: float = 1.0) -> Value:
    return b.multiply(x, scale)


@_retired("ImageScaler")
def scale_image(b: Context, x: Value, *, bias: Floats = (0.0,), scale: float = 1.0) -> Value:
    return b.add(b.multiply(x, scale), along(b, constant(bias, x.dtype), 1, x.rank))


@_retired("ScaledTanh")
def scaled_tanh(b: Context, x: Value, *, alpha: float, beta: float) -> Value:
    return b.multiply(b.map("tanh", b.multiply(x, beta)), alpha)


@_retired("ParametricSoftplus")
def parametric_softplus(b: Context, x: Value, *, alpha: float, beta: float) -> Value:
    return b.multiply(activations.softplus(b, b.multiply(x, beta)), alpha)


@_retired("Crop")
def crop(b: Context, x: Value, *, border: Ints, scale: Ints = ()) -> Value:
    """`scale`, despite its name, is the height and the width to keep."""
    (left, top, right, bottom), (_, _, height, width) = border, x.shape
    rows, columns = scale or (height - top - bottom, width - left - right)
    return b.slice(b.slice(x, 2, top, rows), 3, left, columns)


@_retired("DynamicSlice")
def dynamic_slice(b: Context, x: Value, starts: Value, ends: Value, axes: Value | None) -> Value:
    return slice_node(b, x, starts, ends, axes, None)
