"""Where a max pool found each maximum, for channels-first images."""

from __future__ import annotations

import numpy as np

from cliffless.formats.layers import windows
from cliffless.formats.layers.movement import along, move_axis
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.evaluate import reduction_identity
from cliffless.graph.formula import INT32, INT64
from cliffless.graph.model import Value
from cliffless.graph.primitives import Window

_LAST_PLACE = 2**32 - 1  # of a plane


def places_of_maxima(b: Builder, x: Value, maxima: Value, window: Window, *, ceil: bool) -> Value:
    """The flat index of the first element of each window that equals its maximum."""
    if x.dtype.itemsize > 4:
        return _by_patches(b, x, maxima, windows.covering(window, x.shape[2:], maxima.shape[2:]))
    return _by_keys(b, x, window, ceil)


def _by_keys(b: Builder, x: Value, window: Window, ceil: bool) -> Value:
    """Pools 64-bit keys, whose high half orders the elements, and whose low half favours the earlier of equal ones."""
    plane = sizes.product(x.shape[2:])
    b.require(sizes.at_most(plane, _LAST_PLACE + 1), "a max pool's indices cannot span a plane of {} elements", plane)
    places = b.reshape(b.iota(plane), (1, 1, *x.shape[2:]))
    keys = b.add(b.map("shift_left", b.cast(_ordered(b, x), INT64), 32), b.subtract(_LAST_PLACE, places))
    best = move_axis(b, windows.pool(b, "max", move_axis(b, keys, 1, -1), window, ceil=ceil), -1, 1)
    planes = b.reshape(b.iota(x.shape[0] * x.shape[1]), (*x.shape[:2], *[1] * (x.rank - 2)))
    return b.add(b.multiply(planes, b.scalar(plane)), b.subtract(_LAST_PLACE, b.map("and", best, _LAST_PLACE)))


def _ordered(b: Builder, x: Value) -> Value:
    """Integers in the same order as `x`. Both zeros are equal, and a NaN is least, since a pool passes over it."""
    if x.dtype.kind != "f":
        return x
    x = b.cast(x, np.float32)
    bits = b.bitcast(x, INT32)
    least = np.iinfo(INT32).min
    signed = b.map("select", b.map("less", bits, 0), b.subtract(least, bits), bits)
    return b.map("select", b.map("equal", x, x), signed, least)


def _by_patches(b: Builder, x: Value, maxima: Value, window: Window) -> Value:
    """Compares each window's elements with its maximum, for types that leave a key no room for the place."""
    moves = list(zip(range(2, x.rank), window.size, window.strides, window.dilations))

    def patches(whole: Value, fill: float) -> Value:
        whole = b.pad(whole, (0, 0, *window.before), (0, 0, *window.after), fill)
        for axis, size, stride, dilation in reversed(moves):
            starts = along(b, b.multiply(b.iota(maxima.shape[axis]), stride), 0, 2)
            whole = b.gather(whole, b.add(starts, b.multiply(b.iota(size), dilation)), axis)
        return whole

    flat = patches(b.reshape(b.iota(x.count), x.shape), sizes.INT64_MAX)
    best = b.reshape(maxima, (*x.shape[:2], *(dim for count in maxima.shape[2:] for dim in (count, 1))))
    beaten = b.map("less", patches(x, reduction_identity("max", x.dtype)), best)
    return b.reduce("min", b.map("select", beaten, sizes.INT64_MAX, flat), range(3, flat.rank, 2), keep=False)
