"""Searches and scatters."""

from __future__ import annotations

import math

import numpy as np

from cliffless.errors import InputError
from cliffless.runtime.host import Array

_COMBINE = {"add": np.add, "mean": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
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


def _checked(indices: Array, size: int) -> Array:
    if indices.size and not (-size <= (low := int(indices.min())) and (high := int(indices.max())) < size):
        raise InputError(f"index {low if low < -size else high} is out of range for an axis of {size}")
    return indices.astype(np.int64, copy=False)


def _scatter(x: Array, places: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    result = x.copy()
    if reduction == "none":
        result[places] = updates
        return result
    _COMBINE[reduction].at(result, places, updates)
    if reduction == "mean":
        counts = np.ones(x.shape, np.int64)
        np.add.at(counts, places, 1)
        return (result / counts if x.dtype.kind == "f" else result // counts.astype(x.dtype)).astype(x.dtype)
    return result


def scatter_elements(x: Array, indices: Array, updates: Array, *, axis: int, reduction: str) -> Array:
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = _checked(indices, x.shape[axis])
    return _scatter(x, tuple(places), updates, reduction)


def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str) -> Array:
    depth = indices.shape[-1]
    if depth > x.ndim or updates.shape != indices.shape[:-1] + x.shape[depth:]:
        raise InputError(f"updates of {updates.shape} do not fit data of {x.shape} at indices of {indices.shape}")
    places = tuple(_checked(indices[..., axis], x.shape[axis]) for axis in range(depth))
    whole = np.zeros(indices.shape[:-1], np.int64)  # an added axis lets tuples of no indices name all of x
    return _scatter(x[None], (whole, *places), updates, reduction).reshape(x.shape)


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
