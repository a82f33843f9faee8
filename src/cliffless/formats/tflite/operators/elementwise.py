"""Arithmetic, comparisons, activations and conversions."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from cliffless.formats.layers import activations, arithmetic, movement
from cliffless.formats.tflite import tensors
from cliffless.formats.tflite.importer import Importer
from cliffless.formats.tflite.registry import Byte, operator
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

Unary = Callable[[Importer, Value], Value]
Binary = Callable[[Importer, Value, Value], Value]

_MAPS = ("abs", "ceil", "cos", "exp", "floor", "log", "neg", "round", "sin", "sqrt", "tanh")
_UNARY: dict[str, Unary | str] = {name.upper(): name for name in _MAPS}
_UNARY |= {
    "LOGISTIC": "sigmoid",
    "LOGICAL_NOT": "not",
    "ELU": activations.elu,
    "HARD_SWISH": activations.hard_swish,
    "RELU": activations.relu,
    "RELU6": lambda b, x: b.clip(x, 0, 6),
    "RELU_0_TO_1": lambda b, x: b.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda b, x: b.clip(x, -1, 1),
    "RSQRT": lambda b, x: b.divide(1, b.map("sqrt", x)),
    "SIGN": arithmetic.sign,
    "SQUARE": lambda b, x: b.multiply(x, x),
    # The importer converts every quantised, half-precision or sparse tensor, which leaves this nothing to do.
    "DEQUANTIZE": lambda _, x: x,
}
_FUSED = {1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6", 4: "TANH"}


def _unary(b: Importer, name: str, x: Value) -> Value:
    rule = _UNARY[name]
    return b.map(rule, x) if isinstance(rule, str) else rule(b, x)


def activated(b: Importer, x: Value, activation: int) -> Value:
    """Applies a fused activation, given by its code."""
    if activation and activation not in _FUSED:
        b.unsupported(f"fused activation {activation} is not supported")
    return _unary(b, _FUSED[activation], x) if activation else x


def _floor_divide(b: Importer, x: Value, y: Value) -> Value:
    if x.dtype.kind == "f":
        return b.map("floor", b.divide(x, y))
    return b.divide(b.subtract(x, arithmetic.floor_mod(b, x, y)), y)


_BINARY: dict[str, Binary | str] = {
    "MAXIMUM": "max",
    "MINIMUM": "min",
    "LESS": "less",
    "LESS_EQUAL": "less_equal",
    "EQUAL": "equal",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
    "BITWISE_XOR": "xor",
    "RIGHT_SHIFT": "shift_right",
    "ATAN2": "atan2",
    "GREATER": lambda b, x, y: b.map("less", y, x),
    "GREATER_EQUAL": lambda b, x, y: b.map("less_equal", y, x),
    "NOT_EQUAL": lambda b, x, y: b.map("not", b.map("equal", x, y)),
    "SQUARED_DIFFERENCE": lambda b, x, y: _unary(b, "SQUARE", b.subtract(x, y)),
    "FLOOR_DIV": _floor_divide,
    "FLOOR_MOD": arithmetic.floor_mod,
    "POW": arithmetic.power,
    "PRELU": activations.leaky_relu,
}
_WITH_ACTIVATION = {"ADD": 11, "MUL": 21, "SUB": 28, "DIV": 29}


def _define(name: str) -> None:
    def unary(b: Importer, x: Value) -> Value:
        return _unary(b, name, x)

    def binary(b: Importer, x: Value, y: Value) -> Value:
        rule = _BINARY[name]
        return b.map(rule, x, y) if isinstance(rule, str) else rule(b, x, y)

    def with_activation(b: Importer, x: Value, y: Value, *, activation: Byte = 0) -> Value:
        return activated(b, b.map(name.lower(), x, y), activation)

    if name in _WITH_ACTIVATION:
        operator(name, _WITH_ACTIVATION[name])(with_activation)
    else:
        operator(name)(unary if name in _UNARY else binary)


for _name in (*_UNARY, *_BINARY, *_WITH_ACTIVATION):
    _define(_name)


@operator("DENSIFY", raw=True)
def densify(b: Importer, x: Value) -> Value:
    return x


@operator("LEAKY_RELU", 75)
def leaky_relu(b: Importer, x: Value, *, alpha: float = 0.0) -> Value:
    return activations.leaky_relu(b, x, alpha)


@operator("GELU", 116)
def gelu(b: Importer, x: Value, *, approximate: bool = False) -> Value:
    return activations.gelu(b, x, approximate=approximate)


@operator("ADD_N")
def add_all(b: Importer, first: Value, *others: Value) -> Value:
    return reduce(b.add, others, first)


@operator("SELECT_V2")
def select(b: Importer, condition: Value, x: Value, y: Value) -> Value:
    return b.map("select", condition, x, y)


@operator("SELECT")
def select_rows(b: Importer, condition: Value, x: Value, y: Value) -> Value:
    """A vector of conditions chooses along the first axis."""
    return select(b, movement.along(b, condition, 0, x.rank) if condition.rank == 1 and x.rank else condition, x, y)


@operator("CAST", raw=True)
def cast(b: Importer, x: Value) -> Value:
    source, result = b.operator.inputs[0], b.operator.outputs[0]
    if source and source.type == "complex64" != result.type:
        x = complex_part(b, x, 0)
    elif result.type == "complex64" and source and source.type != "complex64":
        return complex_number(b, b.cast(x, np.float32), constant(0, np.float32))
    return b.cast(b.cast(x, np.float16) if result.type == "float16" else x, tensors.storage(result))


@operator("BITCAST", raw=True)
def bitcast(b: Importer, x: Value) -> Value:
    tensor_types = [tensor.type for tensor in (*b.operator.inputs, *b.operator.outputs) if tensor]
    if not set(tensor_types) <= set(tensors.NATIVE) or len({np.dtype(name).itemsize for name in tensor_types}) > 1:
        b.unsupported(f"reading the bits of {' as '.join(tensor_types)} is not supported")
    return b.bitcast(x, tensor_types[-1])


def complex_number(b: Importer, real: Value, imaginary: Value) -> Value:
    low, high = (b.cast(b.bitcast(part, np.uint32), tensors.COMPLEX) for part in (real, imaginary))
    return b.map("or", low, b.map("shift_left", high, 32))


def complex_part(b: Importer, x: Value, index: int) -> Value:
    if x.dtype != tensors.COMPLEX:
        b.fail(f"expected complex64, got {x}")
    return b.bitcast(b.cast(b.map("shift_right", x, 32 * index), np.uint32), np.float32)


@operator("ZEROS_LIKE", raw=True)
def zeros_like(b: Importer, x: Value) -> Value:
    return b.broadcast(constant(0, x.dtype), x.shape)


@operator("FAKE_QUANT", 58)
def fake_quantize(
    b: Importer, x: Value, *, low: float = 0.0, high: float = 0.0, bits: int = 0, narrow: bool = False
) -> Value:
    """Rounds to the nearest of 2^bits levels, which are moved so that 0 is one of them."""
    if not (2 <= bits <= 16 and -1e30 < low < high - 1e-30 < 1e30):
        b.fail(f"cannot quantise the range {low} to {high} in {bits} bits")
    levels = 2**bits - 1 - narrow
    step = (high - low) / levels
    below = min(max(int(-low / step + 0.5), 0), levels)
    steps = b.map("floor", b.add(b.divide(x, step), below + 0.5))
    return b.multiply(b.subtract(b.clip(steps, 0, levels), below), step)
