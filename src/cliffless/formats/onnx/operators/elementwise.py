"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import math
from functools import reduce

from cliffless.formats.layers import activations, arithmetic
from cliffless.formats.layers.movement import along
from cliffless.formats.onnx.context import Context
from cliffless.formats.onnx.kinds import STRING
from cliffless.formats.onnx.registry import operator
from cliffless.graph.formula import BOOL
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

_UNARY = "Abs Neg Sqrt Exp Log Tanh Erf Sigmoid Floor Ceil Round Not Log1p Expm1"
_TRIGONOMETRIC = "Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh"


def _define_unary(name: str) -> None:
    @operator(name)
    def unary(b: Context, x: Value) -> Value:
        return b.map(name.lower().removeprefix("bitwise"), x)


def _define_binary(name: str, operation: str, *, swapped: bool = False) -> None:
    @operator(name)
    def binary(b: Context, x: Value, y: Value) -> Value:
        return b.map(operation, y, x) if swapped else b.map(operation, x, y)


def _define_variadic(name: str, operation: str) -> None:
    @operator(name)
    def variadic(b: Context, first: Value, *others: Value) -> Value:
        result = reduce(lambda x, y: b.map(operation, x, y), others, first)
        return b.divide(result, 1 + len(others)) if name == "Mean" else result


for _name in f"{_UNARY} {_TRIGONOMETRIC} BitwiseNot".split():
    _define_unary(_name)
for _name in ("Add", "Sub", "Mul", "Div", "Less", "And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor"):
    _define_binary(_name, _name.lower().removeprefix("bitwise"))
_define_binary("LessOrEqual", "less_equal")
_define_binary("Greater", "less", swapped=True)
_define_binary("GreaterOrEqual", "less_equal", swapped=True)
for _name, _operation in {"Sum": "add", "Mean": "add", "Min": "min", "Max": "max"}.items():
    _define_variadic(_name, _operation)

operator("Relu")(activations.relu)
operator("HardSwish")(activations.hard_swish)
operator("Softplus")(activations.softplus)
operator("Mish")(activations.mish)
operator("Sign")(arithmetic.sign)
operator("Pow")(arithmetic.power)


@operator("Equal", host="on strings")
def equal(b: Context, x: Value, y: Value) -> Value:
    if b.kind(x) == STRING:
        return b.host("string_equal", [x, y], [(BOOL, b.broadcast_shape(x.shape, y.shape))])[0]
    return b.map("equal", x, y)


@operator("Where")
def where(b: Context, condition: Value, x: Value, y: Value) -> Value:
    return b.map("select", condition, x, y)


@operator("Reciprocal")
def reciprocal(b: Context, x: Value) -> Value:
    return b.divide(1, x)


@operator("Mod")
def mod(b: Context, x: Value, y: Value, *, fmod: int = 0) -> Value:
    return b.map("rem", x, y) if fmod else arithmetic.floor_mod(b, x, y)


@operator("BitShift")
def bit_shift(b: Context, x: Value, y: Value, *, direction: str) -> Value:
    operation = f"shift_{b.choice('direction', direction, ('LEFT', 'RIGHT')).lower()}"
    return b.map(operation, x, b.map("select", b.map("less", y, 0), 64, y) if y.dtype.kind == "i" else y)


@operator("IsNaN")
def is_nan(b: Context, x: Value) -> Value:
    return b.map("not", b.map("equal", x, x))


@operator("IsInf")
def is_inf(b: Context, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if not detect_negative and not detect_positive:
        return b.broadcast(constant(False), x.shape)
    compared = b.map("abs", x) if detect_negative and detect_positive else x
    return b.map("equal", compared, math.inf if detect_positive else -math.inf)


@operator("Clip")
def clip(
    b: Context, x: Value, low: Value | None, high: Value | None, *, min: float | None = None, max: float | None = None
) -> Value:
    for operation, given, attribute in ("max", low, min), ("min", high, max):
        bound = attribute if given is None else b.reshape(given, ())
        x = x if bound is None else b.map(operation, x, bound)
    return x


@operator("LeakyRelu")
def leaky_relu(b: Context, x: Value, *, alpha: float = 0.01) -> Value:
    return activations.leaky_relu(b, x, alpha)


@operator("PRelu")
def parametric_relu(b: Context, x: Value, slope: Value) -> Value:
    return activations.leaky_relu(b, x, along(b, slope, 1, x.rank) if b.version < 7 and x.rank > 1 else slope)


@operator("ThresholdedRelu")
def thresholded_relu(b: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return b.map("select", b.map("less", alpha, x), x, 0)


@operator("Elu")
def elu(b: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return activations.elu(b, x, alpha)


@operator("Selu")
def selu(b: Context, x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    return b.multiply(activations.elu(b, x, alpha), gamma)


@operator("Celu")
def celu(b: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return b.add(b.map("max", x, 0), b.map("min", b.multiply(b.map("expm1", b.divide(x, alpha)), alpha), 0))


@operator("HardSigmoid")
def hard_sigmoid(b: Context, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return activations.hard_sigmoid(b, x, alpha, beta)


@operator("Swish")
def swish(b: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return activations.swish(b, x, alpha)


@operator("Softsign")
def softsign(b: Context, x: Value) -> Value:
    return b.divide(x, b.add(b.map("abs", x), 1))


@operator("Gelu")
def gelu(b: Context, x: Value, *, approximate: str = "none") -> Value:
    return activations.gelu(b, x, approximate=b.choice("approximate", approximate, ("none", "tanh")) == "tanh")


@operator("Shrink")
def shrink(b: Context, x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = x if x.dtype.kind == "f" else b.cast(x, "float64")
    above = b.map("select", b.map("less", lambd, real), b.subtract(real, bias), 0)
    return b.cast(b.map("select", b.map("less", real, -lambd), b.add(real, bias), above), x.dtype)
