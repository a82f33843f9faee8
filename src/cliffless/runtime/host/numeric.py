"""Random numbers, and algorithms that the primitives would make asymptotically slower."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy import fft, random  # NumPy would import them in the first call

from cliffless.runtime.host.seeding import process_seed
from cliffless.runtime.program import Array


def determinant(x: Array) -> Array:
    return np.asarray(np.linalg.det(x), x.dtype)


def inverse(x: Array) -> Array:
    return np.asarray(np.linalg.inv(x), x.dtype)


def fourier_transform(x: Array, *, inverse: bool) -> Array:
    """Along the axis before the last, which holds the real and the imaginary part."""
    result = (fft.ifft if inverse else fft.fft)(x[..., 0] + 1j * x[..., 1].astype(float))
    return np.stack([result.real, result.imag], -1).astype(x.dtype)


def _generators(seed: int | None, node: str) -> Callable[[], random.Generator]:
    """A node's own seed gives the same numbers in every call. The process's seed starts a series for each node."""
    if seed is not None or (shared_seed := process_seed()) is None:
        return lambda: random.default_rng(seed)
    generator = random.default_rng([shared_seed, *map(ord, node)])
    return lambda: generator


def random_uniform(*, seed: int | None, node: str) -> Callable[[Array], Array]:
    """float32 from 0 up to 1. `node` keeps the steps of two nodes from looking alike."""
    generator = _generators(seed, node)
    return lambda shape: np.asarray(generator().random(tuple(shape), np.float32))


def random_normal(*, seed: int | None, node: str) -> Callable[[Array], Array]:
    generator = _generators(seed, node)
    return lambda shape: np.asarray(generator().standard_normal(tuple(shape), np.float32))
