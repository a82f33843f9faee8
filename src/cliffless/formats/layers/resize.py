"""Resizing, one axis at a time, with indices and weights that the graph computes for the sizes of each run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cliffless.formats.layers.movement import along, repeat
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.formula import FLOAT32, INT64, DType
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Dim

MODES = ("nearest", "linear", "cubic")
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
BY_DIRECTION = "up when shrinking"  # and otherwise down, as ONNX Runtime rounds before operator set 11
COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
)


@dataclass(frozen=True)
class Method:
    """How to resize. The names are those of ONNX's Resize."""

    mode: str = "nearest"
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    outside_value: float = 0.0  # for what a crop takes from beyond the image


@dataclass(frozen=True)
class Target:
    """The new size of one axis."""

    axis: int
    size: Dim
    scale: Value | None = None  # a float32 scalar; the ratio of the sizes if None
    region: tuple[Value, Value] | None = None  # a crop's two ends, from 0 to 1


def resize(b: Builder, x: Value, targets: Sequence[Target], method: Method) -> Value:
    factors = {target.axis: _repetition(target, x.shape[target.axis], method) for target in targets}
    x = repeat(b, x, [factors.get(axis) or 1 for axis in range(x.rank)])
    targets = [target for target in targets if factors[target.axis] is None]
    if not targets:
        return x
    dtype, masks = x.dtype, []
    if method.mode != "nearest" and dtype.kind != "f":
        x = b.cast(x, FLOAT32 if dtype.itemsize <= 2 else np.float64)
    for target in sorted(targets, key=lambda target: -target.axis):  # the last pass then blends whole rows
        size = x.shape[target.axis]
        b.require(sizes.maximum(sizes.less(0, size), sizes.equal(target.size, 0)), "cannot resize an empty axis")
        real = x.dtype if x.dtype.kind == "f" else FLOAT32
        scale = b.divide(_real(b, target.size, real), _real(b, size, real))
        scale = scale if target.scale is None else b.cast(target.scale, real)
        places = _source_places(b, target, size, scale, method.coordinates)
        if method.mode == "nearest":
            nearest = b.cast(_rounded(b, places, scale, method.rounding), INT64)
            x = b.gather(x, b.clip(nearest, 0, b.scalar(size - 1)), target.axis)
        else:
            x = b.resample(x, target.axis, *_taps(b, places, size, scale, method))
        if target.region is not None:
            outside = b.map("or", b.map("less", places, 0), b.map("less", _real(b, size - 1, real), places))
            masks.append(along(b, outside, target.axis, x.rank))
    for outside in masks:
        x = b.map("select", outside, method.outside_value, x)
    if x.dtype != dtype:
        x = b.cast(b.clip(b.map("round", x), np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)
    return x


def _real(b: Builder, dim: Dim, dtype: DType) -> Value:
    return b.cast(b.scalar(dim), dtype)


def _repetition(target: Target, size: Dim, method: Method) -> int | None:
    """The factor, if resizing this axis just repeats each element so many times."""
    factor = 1 if target.size == size else sizes.exact_quotient(target.size, size)
    if not isinstance(factor, int) or factor < 1:
        return None
    if target.scale is not None and (target.scale.constant is None or target.scale.constant != factor):
        return None
    if target.region is not None:
        return 1 if factor == 1 and [end.constant for end in target.region] == [0, 1] else None
    if factor == 1:
        return 1
    if method.mode != "nearest" or method.coordinates == "align_corners":
        return None
    # The other mappings move by one element for each `factor` outputs, so the first group speaks for all.
    shift = 0.0 if method.coordinates == "asymmetric" else 0.5
    back = 0.0 if method.coordinates in ("asymmetric", "tf_half_pixel_for_nn") else 0.5
    ends = [(index + shift) / factor - back for index in (0, factor - 1)]
    rounded = {
        "floor": [math.floor(end) for end in ends],
        "ceil": [math.ceil(end) for end in ends],
        "round_prefer_floor": [math.ceil(end - 0.5) for end in ends],
        "round_prefer_ceil": [math.floor(end + 0.5) for end in ends],
    }
    return factor if rounded["floor" if method.rounding == BY_DIRECTION else method.rounding] == [0, 0] else None


def _source_places(b: Builder, target: Target, size: Dim, scale: Value, coordinates: str) -> Value:
    """Where each output element lies on the input's axis."""
    real = scale.dtype
    index, is_single = b.cast(b.iota(target.size), real), b.map("less_equal", b.scalar(target.size), 1)
    last, steps = _real(b, size - 1, real), _real(b, sizes.maximum(target.size - 1, 1), real)
    if target.region is not None:
        start, end = (b.cast(value, real) for value in target.region)
        spread = b.divide(b.multiply(b.multiply(index, b.subtract(end, start)), last), steps)
        middle = b.multiply(b.multiply(b.add(start, end), 0.5), last)
        return b.map("select", is_single, middle, b.add(b.multiply(start, last), spread))
    if coordinates == "align_corners":
        return b.divide(b.multiply(index, last), steps)
    if coordinates == "asymmetric":
        return b.divide(index, scale)
    centres = b.divide(b.add(index, 0.5), scale)
    if coordinates == "tf_half_pixel_for_nn":
        return centres
    if coordinates == "half_pixel_symmetric":
        lost = b.subtract(_real(b, size, real), b.divide(_real(b, target.size, real), scale))
        centres = b.add(centres, b.multiply(lost, 0.5))
    places = b.subtract(centres, 0.5)
    return b.map("select", is_single, 0, places) if coordinates == "pytorch_half_pixel" else places


def _rounded(b: Builder, places: Value, scale: Value, rounding: str) -> Value:
    if rounding == BY_DIRECTION:
        return b.map("select", b.map("less", scale, 1), b.map("ceil", places), b.map("floor", places))
    if rounding == "round_prefer_floor":
        return b.map("ceil", b.subtract(places, 0.5))
    return b.map("floor", b.add(places, 0.5)) if rounding == "round_prefer_ceil" else b.map(rounding, places)


def cubic_weights(b: Builder, distance: Value, a: float) -> Value:
    """Keys' cubic convolution kernel, at distances that are not negative."""
    near = b.add(b.multiply(b.subtract(b.multiply(distance, a + 2), a + 3), b.multiply(distance, distance)), 1)
    far = b.multiply(b.subtract(b.multiply(b.add(b.multiply(b.subtract(distance, 5), distance), 8), distance), 4), a)
    return b.map("select", b.map("less_equal", distance, 1), near, b.map("select", b.map("less", distance, 2), far, 0))


def _taps(b: Builder, places: Value, size: Dim, scale: Value, method: Method) -> tuple[Value, Value]:
    """The indices and the weights for `Builder.resample`."""
    reach: Dim = 1 if method.mode == "linear" else 2
    narrowing = b.map("min", scale, 1) if method.antialias else constant(1, scale.dtype)
    if method.antialias:  # shrinking stretches the filter, to average all that an output covers
        (reach,) = b.read_sizes(b.cast(b.map("ceil", b.divide(_real(b, reach, scale.dtype), narrowing)), INT64), 2)
        reach = sizes.clamp(reach, 1, 2 * size + 2)
    places = b.reshape(places, (places.shape[0], 1))
    taps = b.add(b.map("floor", places), b.cast(b.subtract(b.iota(2 * reach), b.scalar(reach - 1)), scale.dtype))
    distance = b.multiply(b.map("abs", b.subtract(taps, places)), narrowing)
    if method.mode == "linear":
        weights = b.map("max", b.subtract(1, distance), 0)
    else:
        weights = cubic_weights(b, distance, method.cubic_coefficient)
    indices = b.cast(taps, INT64)
    inside = b.clip(indices, 0, b.scalar(size - 1))
    if method.exclude_outside:
        weights = b.map("select", b.map("equal", indices, inside), weights, 0)
    if method.exclude_outside or method.antialias:
        weights = b.divide(weights, b.reduce("sum", weights, [1]))
    return inside, weights
