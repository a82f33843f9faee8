"""Fourier transforms and mel filters."""

from __future__ import annotations

import numpy as np

from cliffless.formats.layers import fourier, movement
from cliffless.formats.layers.movement import along, move_axis, positions
from cliffless.formats.onnx.context import Context
from cliffless.formats.onnx.kinds import element_kind
from cliffless.formats.onnx.operators.casts import convert
from cliffless.formats.onnx.registry import operator
from cliffless.graph import sizes
from cliffless.graph.model import Value

_WHEN_HOST = "if its length is free, over 65,536, or has a large prime factor"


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
        result = fourier.transform(
            b, fourier.fitted(b, x, -2, size), size // 2 + 1 if onesided else size, bool(inverse)
        )
        return move_axis(b, result, -2, axis)
    # The missing half mirrors the given one, so each bin that has a mirror image counts twice in the real part.
    x = fourier.fitted(b, fourier.fitted(b, x, -2, size // 2 + 1), -2, size)
    alone = b.map("equal", b.map("rem", b.multiply(positions(b, x.shape, -2), 2), b.scalar(size)), 0)
    result = fourier.transform(b, b.map("select", alone, x, b.multiply(x, 2)), size, inverse=True)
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
    return fourier.transform(b, frames, size // 2 + 1 if onesided else size)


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
