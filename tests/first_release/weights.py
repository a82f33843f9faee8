"""Weights that compress to almost nothing."""

import numpy as np

_PERIOD = 251  # a prime, so that a read which is off by a row, a vector or a page finds other values


def repeating(*shape, dtype=np.float32):
    """Integers from -125 to 125. Floats are those over 512, which float16 also holds exactly."""
    period = np.arange(_PERIOD) ** 3 % _PERIOD - _PERIOD // 2
    values = np.resize(period, shape)
    return (values / 512 if np.dtype(dtype).kind == "f" else values).astype(dtype)
