"""Noise in place of private weights and inputs, so that a reproducer can be shared."""

import numpy as np

from cliffless.measure.inputs.specs import Array, Feed


def seeded_like(array: Array, rng: np.random.Generator) -> Array:
    """Return noise that keeps only an array's shape, type, sign and power of two."""
    if not array.size:
        return array
    positive = bool(array.min() >= 0)
    if array.dtype.kind == "f":
        magnitude = float(np.nan_to_num(np.abs(array, dtype=np.float64), posinf=0).mean())
        scale = 2.0 ** np.round(np.log2(magnitude)) if magnitude else 1.0
        noise = rng.uniform(0.5, 1.5, array.shape) if positive else rng.standard_normal(array.shape)
        return np.asarray(noise * scale, array.dtype)
    high = 2 ** int(np.log2(max(int(array.max()), 1))) if array.dtype.itemsize > 1 else 127
    low = 0 if positive else -high
    return np.asarray(rng.integers(low, high, array.shape, endpoint=True), array.dtype)


def seeded_feed(feed: Feed, rng: np.random.Generator) -> Feed:
    """Replace floats and bytes. Wider integers and booleans stay, since they are sizes, indexes or masks."""
    return {name: seeded_like(array, rng) if _is_data(array) else array for name, array in feed.items()}


def _is_data(array: Array) -> bool:
    return array.dtype.kind == "f" or (array.itemsize == 1 and array.dtype.kind != "b")
