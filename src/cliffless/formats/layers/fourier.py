"""Fourier transforms as matrix products. A complex number is a last axis of two floats."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from cliffless.formats.layers import movement
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.formula import Array, DType
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Dim
from cliffless.graph.tensors import replaced

_LONGEST_PRODUCT = 1024  # of a transform that is one matrix product, as that of a prime length has to be
_SHORTEST_FACTORED, _LONGEST_FACTORED = 192, 2**16


def fitted(b: Builder, x: Value, axis: int, size: Dim) -> Value:
    """Cut, or padded with zeros, to a size."""
    return b.pad(x, (0,) * x.rank, replaced((0,) * x.rank, x.rank + axis, size - x.shape[axis]))


def _roots(rows: int, columns: int, length: int, inverse: bool) -> Array:
    turns = np.outer(np.arange(rows), np.arange(columns)) % length / length
    roots: Array = np.exp((2j if inverse else -2j) * math.pi * turns)
    # Quarter turns are exact, or the sign of a rounding error would decide the phase of the middle bin.
    np.copyto(roots, roots.round(), where=turns * 4 % 1 == 0)
    return roots


@lru_cache(maxsize=4)
def _basis(length: int, parts: int, inverse: bool, dtype: DType) -> Array:
    """A row for each part of each sample, and a column for each part of each bin."""
    roots = _roots(length, length, length, inverse) / (length if inverse else 1)
    return np.stack([roots, 1j * roots][:parts], 1).view(float).reshape(length * parts, -1).astype(dtype)


def _factors(length: int) -> tuple[int, int] | None:
    """The most even split that is worth two stages. The second factor takes any 2, which keeps the middle bin real."""
    if not _SHORTEST_FACTORED <= length <= _LONGEST_FACTORED:
        return None
    first = max(n for n in range(1, math.isqrt(length) + 1) if length % (n * math.gcd(length, 2)) == 0)
    return (first, length // first) if first > 2 and length // first <= _LONGEST_PRODUCT else None


def _in_two_stages(b: Builder, x: Value, first: int, second: int, bins: int, inverse: bool) -> Value:
    """Cooley and Tukey's step: short transforms of every `second`-th sample, a turn of each result, and more across."""
    count, parts = sizes.product(x.shape[:-2]), sizes.nominal(x.shape[-1])
    combed = b.reshape(
        b.transpose(b.reshape(x, (count, first, second, parts)), (0, 2, 1, 3)), (count, second, first * parts)
    )
    apart = _basis(first, parts, inverse, x.dtype).reshape(-1, first, 2).swapaxes(1, 2).reshape(-1, 2 * first)
    real, imaginary = movement.split_evenly(b, b.matmul(combed, constant(apart)), 2, 2)
    roots = _roots(second, first, first * second, inverse)
    cosines, sines = constant(roots.real, x.dtype), constant(roots.imag, x.dtype)
    turned = [
        b.subtract(b.multiply(real, cosines), b.multiply(imaginary, sines)),
        b.add(b.multiply(real, sines), b.multiply(imaginary, cosines)),
    ]
    across, kept = b.transpose(b.reshape(b.concat(turned, 2), (count, 2 * second, first)), (0, 2, 1)), -(-bins // first)
    spectrum = b.matmul(across, constant(_basis(second, 2, inverse, x.dtype)[:, : 2 * kept]))
    spectrum = b.transpose(b.reshape(spectrum, (count, first, kept, 2)), (0, 2, 1, 3))
    return b.slice(b.reshape(spectrum, (*x.shape[:-2], kept * first, 2)), -2, 0, bins)


def transform(b: Builder, x: Value, bins: Dim, inverse: bool = False) -> Value:
    """The first `bins` of the transform of (..., length, 1 or 2 parts), as (..., bins, 2)."""
    length, parts = x.shape[-2], b.static(x.shape[-1], "whether the signal is real or complex")
    if parts not in (1, 2) or x.dtype.kind != "f":
        b.fail(f"the last axis must hold a float's real part and perhaps an imaginary one, got {x}")
    b.require(sizes.less(0, length), "a transform's length must be positive")
    if isinstance(length, int) and (factors := _factors(length)):
        return _in_two_stages(b, x, *factors, sizes.nominal(bins), inverse)
    if not isinstance(length, int) or length > _LONGEST_PRODUCT:
        x = fitted(b, x, -1, 2)
        return b.slice(b.host("fourier_transform", [x], [(x.dtype, x.shape)], inverse=inverse)[0], -2, 0, bins)
    basis = _basis(length, parts, inverse, x.dtype)[:, : 2 * sizes.nominal(bins)]
    product = b.matmul(b.reshape(x, (*x.shape[:-2], length * parts)), constant(basis))
    return b.reshape(product, (*x.shape[:-2], bins, 2))
