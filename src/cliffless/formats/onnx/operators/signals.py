"""Fourier transforms and mel filters."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from cliffless.formats.layers import movement
from cliffless.formats.layers.movement import along, move_axis, positions
from cliffless.formats.onnx.context import Context
from cliffless.formats.onnx.kinds import element_kind
from cliffless.formats.onnx.operators.casts import convert
from cliffless.formats.onnx.registry import operator
from cliffless.graph import sizes
from cliffless.graph.formula import Array, DType
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Dim
from cliffless.graph.tensors import replaced

_LONGEST_PRODUCT = 1024  # a longer transform is quicker as an FFT than as a matrix product
_WHEN_HOST = f"unless its length is fixed and at most {_LONGEST_PRODUCT}"


def _fitted(b: Context, x: Value, axis: int, size: Dim) -> Value:
    """Cut, or padded with zeros, to a size."""
    return b.pad(x, (0,) * x.rank, replaced((0,) * x.rank, x.rank + axis, size - x.shape[axis]))


@lru_cache(maxsize=4)
def _basis(length: int, parts: int, inverse: bool, dtype: DType) -> Array:
    """A row for each part of each sample, and a column for each part of each bin."""
    turns = np.outer(np.arange(length), np.arange(length)) % length / length
    roots = np.exp((2j if inverse else -2j) * math.pi * turns)
    # Quarter turns are exact, or the sign of a rounding error would decide the phase of the last bin.
    roots = np.where(turns * 4 % 1 == 0, roots.round(), roots) / (length if inverse else 1)
    return np.stack([roots, 1j * roots][:parts], 1).view(float).reshape(length * parts, -1).astype(dtype)


def _transform(b: Context, x: Value, bins: Dim, inverse: bool = False) -> Value:
    """The first `bins` of the transform of (..., length, 1 or 2 parts), as (..., bins, 2)."""
    length, parts = x.shape[-2], b.static(x.shape[-1], "whether the signal is real or complex")
    if parts not in (1, 2):
        b.fail(f"the last axis must hold a real part and perhaps an imaginary one, got {x}")
    b.require(sizes.less(0, length), "a transform's length must be positive")
    if not isinstance(length, int) or length > _LONGEST_PRODUCT:
        x = _fitted(b, x, -1, 2)
        return b.slice(b.host("fourier_transform", [x], [(x.dtype, x.shape)], inverse=inverse)[0], -2, 0, bins)
    basis = _basis(length, parts, inverse, x.dtype)[:, : 2 * sizes.nominal(bins)]
    product = b.matmul(b.reshape(x, (*x.shape[:-2], length * parts)), constant(basis))
    return b.reshape(product, (*x.shape[:-2], bins, 2))


@operator("DFT", host=_WHEN_HOST)
def fourier_transform(
    b: Context,
    x: Value,
    length: Value | None,
    given_axis: Value | None,
    *,
    axis: int | None = None,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    (axis,) = b.integers(given_axis or [(-2 if b.version >= 20 else 1) if axis is None else axis], "the axis")
    if (axis := b.axis(axis, x.rank)) == x.rank - 1:
        b.fail("the last axis holds the real and imaginary parts, and cannot be transformed")
    x, from_half = move_axis(b, x, axis, -2), inverse and onesided
    (size,) = b.dims(length or [2 * (x.shape[-2] - 1) if from_half else x.shape[-2]])
    if not from_half:
        result = _transform(b, _fitted(b, x, -2, size), size // 2 + 1 if onesided else size, bool(inverse))
        return move_axis(b, result, -2, axis)
    # The missing half mirrors the given one, so each bin that has a mirror image counts twice in the real part.
    x = _fitted(b, _fitted(b, x, -2, size // 2 + 1), -2, size)
    alone = b.map("equal", b.map("rem", b.multiply(positions(b, x.shape, -2), 2), b.scalar(size)), 0)
    result = _transform(b, b.map("select", alone, x, b.multiply(x, 2)), size, inverse=True)
    return move_axis(b, b.slice(result, -1, 0, 1), -2, axis)


@operator("STFT", host=_WHEN_HOST)
def short_time_fourier_transform(
    b: Context, x: Value, step: Value, window: Value | None, length: Value | None, *, onesided: int = 1
) -> Value:
    x = movement.unsqueeze(b, x, [2]) if x.rank == 2 else x
    (stride,), (_, samples, _) = b.dims(step), x.shape
    size = window.count if window else b.dims(length)[0] if length else samples
    b.require(sizes.less(0, stride) * sizes.at_most(size, samples), "no frame of {} fits {} samples", size, samples)
    starts = along(b, b.multiply(b.iota((samples - size) // stride + 1), b.scalar(stride)), 0, 2)
    frames = b.gather(x, b.add(starts, b.iota(size)), 1)
    frames = frames if window is None else b.multiply(frames, along(b, window, 2, 4))
    return _transform(b, frames, size // 2 + 1 if onesided else size)


@operator("MelWeightMatrix", sets_kinds=True)
def mel_weight_matrix(
    b: Context, bands: Value, length: Value, rate: Value, lowest: Value, highest: Value, *, output_datatype: int = 1
) -> Value:
    def real(value: Value) -> Value:
        return b.cast(b.reshape(value, ()), np.float64)

    (count,), (size,) = b.dims(bands), b.dims(length)
    low, high = (b.map("log1p", b.divide(real(hertz), 700)) for hertz in (lowest, highest))
    mels = b.add(
        b.multiply(b.cast(b.iota(count + 2), np.float64), b.divide(b.subtract(high, low), b.real(count + 2, low))), low
    )
    edges = b.map(
        "floor", b.divide(b.multiply(b.multiply(b.map("expm1", mels), 700), b.real(size + 1, low)), real(rate))
    )
    left, centre, right = (b.slice(edges, 0, start, count) for start in range(3))
    bins = along(b, b.cast(b.iota(size // 2 + 1), np.float64), 0, 2)
    rising = b.divide(b.subtract(bins, left), b.subtract(centre, left))
    falling = b.divide(b.subtract(right, bins), b.subtract(right, centre))
    slope = b.map("max", b.map("select", b.map("less", bins, centre), rising, falling), 0)
    return convert(b, b.map("select", b.map("equal", bins, centre), 1, slope), element_kind(output_datatype))
