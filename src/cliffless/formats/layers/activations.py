"""Activation functions, as chains of maps that passes fuse."""

from __future__ import annotations

import math

from cliffless.graph.builder import Builder
from cliffless.graph.model import Value


def relu(b: Builder, x: Value) -> Value:
    return b.map("max", x, 0)


def leaky_relu(b: Builder, x: Value, slope: Value | float) -> Value:
    if not isinstance(slope, Value) and 0 < slope < 1:
        return b.map("max", x, b.multiply(x, slope))
    return b.map("select", b.map("less", x, 0), b.multiply(x, slope), x)


def elu(b: Builder, x: Value, alpha: float = 1.0) -> Value:
    return b.map("select", b.map("less", x, 0), b.multiply(b.map("expm1", x), alpha), x)


def hard_sigmoid(b: Builder, x: Value, alpha: float = 1 / 6, beta: float = 0.5) -> Value:
    return b.clip(b.add(b.multiply(x, alpha), beta), 0, 1)


def hard_swish(b: Builder, x: Value) -> Value:
    return b.multiply(x, hard_sigmoid(b, x))


def swish(b: Builder, x: Value, alpha: float = 1.0) -> Value:
    return b.multiply(x, b.map("sigmoid", x if alpha == 1 else b.multiply(x, alpha)))


def softplus(b: Builder, x: Value) -> Value:
    """add(max(x, 0), log1p(exp(neg(abs(x))))), which neither overflows nor loses small results."""
    return b.add(relu(b, x), b.map("log1p", b.map("exp", b.map("neg", b.map("abs", x)))))


def mish(b: Builder, x: Value) -> Value:
    """mul(x, tanh(add(max(x, 0), log1p(exp(neg(abs(x))))))): passes match this shape."""
    return b.multiply(x, b.map("tanh", softplus(b, x)))


def gelu(b: Builder, x: Value, *, approximate: bool = False) -> Value:
    if approximate:  # (1 + tanh(u)) / 2 is sigmoid(2u)
        scale = 2 * math.sqrt(2 / math.pi)
        inner = b.multiply(x, b.add(b.multiply(b.multiply(x, x), 0.044715 * scale), scale))
        return b.multiply(x, b.map("sigmoid", inner))
    return b.multiply(b.multiply(x, 0.5), b.add(b.map("erf", b.multiply(x, math.sqrt(0.5))), 1))
