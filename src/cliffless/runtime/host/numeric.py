"""Random numbers, and algorithms that the primitives would make asymptotically slower."""

from __future__ import annotations

import numpy as np
from numpy import fft, random  # NumPy would import them in the first call

from cliffless.runtime.program import Array


def determinant(x: Array) -> Array:
    return np.asarray(np.linalg.det(x), x.dtype)


def inverse(x: Array) -> Array:
    return np.asarray(np.linalg.inv(x), x.dtype)


def fourier_transform(x: Array, *, inverse: bool) -> Array:
    """Along the axis before the last, which holds the real and the imaginary part."""
    result = (fft.ifft if inverse else fft.fft)(x[..., 0] + 1j * x[..., 1].astype(float))
    return np.stack([result.real, result.imag], -1).astype(x.dtype)


def random_uniform(shape: Array, *, seed: int | None, node: str) -> Array:
    """float32 from 0 up to 1. `node` keeps the steps of two nodes from looking alike."""
    return np.asarray(random.default_rng(seed).random(tuple(shape), np.float32))


def random_normal(shape: Array, *, seed: int | None, node: str) -> Array:
    return np.asarray(random.default_rng(seed).standard_normal(tuple(shape), np.float32))
