"""Searches, whose results have a size that depends on the data."""

from __future__ import annotations

import numpy as np

from cliffless.runtime.program import Array


def non_zero(x: Array) -> Array:
    if not x.ndim:
        return np.empty((0, int(x != 0)), np.int64)
    places = np.flatnonzero(x)  # NumPy finds these several times faster in one axis than in more
    return places[None] if x.ndim == 1 else np.array(np.unravel_index(places, x.shape) if x.size else x.nonzero())
