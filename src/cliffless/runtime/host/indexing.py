"""Searches, whose results depend on the order of the data."""

from __future__ import annotations

import math

import numpy as np

from cliffless.runtime.program import Array

_LONG_AXIS = 1024  # from here on, selecting before sorting pays


def top_k(x: Array, count: Array, *, axis: int, largest: bool) -> tuple[Array, Array]:
    taken, rows = int(count), np.moveaxis(x, axis, -1)
    keys = (-rows if x.dtype.kind == "f" else ~rows) if largest else rows
    if keys.shape[-1] < _LONG_AXIS or not 0 < 4 * taken < keys.shape[-1]:
        order = np.argsort(keys, axis=-1, kind="stable")[..., :taken]
    else:
        order = np.empty((*keys.shape[:-1], taken), np.int64)
        for row in np.ndindex(keys.shape[:-1]):
            worst = np.partition(keys[row], taken - 1)[taken - 1]
            candidates = np.flatnonzero(~(keys[row] > worst))
            order[row] = candidates[np.argsort(keys[row][candidates], kind="stable")[:taken]]
    return np.moveaxis(np.take_along_axis(rows, order, -1), -1, axis), np.moveaxis(order, -1, axis).astype(np.int64)


def non_zero(x: Array) -> Array:
    return np.argwhere(x).T.astype(np.int64)


def non_max_suppression(
    boxes: Array, scores: Array, most: Array, overlap: Array, least_score: Array, *, centered: bool
) -> Array:
    """Rows of (batch, class, box), best first within each class."""
    first, second = boxes[..., :2], boxes[..., 2:]
    first, second = (first - second / 2, first + second / 2) if centered else (first, second)
    lows, highs = np.minimum(first, second), np.maximum(first, second)
    table = np.concatenate([lows, highs, (highs - lows).prod(-1, keepdims=True)], -1)
    passing = scores > least_score if least_score > -math.inf else np.ones(scores.shape, bool)
    rows = []
    for batch, label in np.argwhere(passing.any(-1)).tolist():
        left = np.flatnonzero(passing[batch, label])
        left = left[np.argsort(-scores[batch, label, left], kind="stable")]
        rest, room = table[batch, left].T, int(most)
        while left.size and room > 0:
            rows.append((batch, label, left[0]))
            best, rest, left, room = rest[:, :1], rest[:, 1:], left[1:], room - 1
            sides = np.maximum(np.minimum(rest[2:4], best[2:4]) - np.maximum(rest[:2], best[:2]), 0)
            shared = sides[0] * sides[1]
            apart = ~(shared / (rest[4] + best[4] - shared) > overlap)
            rest, left = rest[:, apart], left[apart]
    return np.array(rows, np.int64).reshape(-1, 3)
