"""Normalisation over any axes."""

from __future__ import annotations

from cliffless.graph.builder import Builder
from cliffless.graph.model import Value


def standardized(b: Builder, x: Value, axes: list[int], epsilon: float) -> Value:
    """By reductions, which suit any layout."""
    deviation = b.subtract(x, b.reduce("mean", x, axes))
    variance = b.reduce("mean", b.multiply(deviation, deviation), axes)
    return b.multiply(deviation, b.divide(1, b.map("sqrt", b.add(variance, epsilon))))
