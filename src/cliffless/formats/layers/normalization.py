"""Normalisation over several axes."""

from __future__ import annotations

from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.model import Value


def standardized(b: Builder, x: Value, axes: range, epsilon: float) -> Value:
    """With a mean of 0 and a variance of 1 over a run of neighbouring axes."""
    merged = (*x.shape[: axes.start], sizes.product(x.shape[axes.start : axes.stop]), *x.shape[axes.stop :])
    return b.reshape(b.normalize(b.reshape(x, merged), epsilon, axis=axes.start), x.shape)
