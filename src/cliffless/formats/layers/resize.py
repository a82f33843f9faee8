"""Resizing, one axis at a time, with indices and weights that the graph computes for the sizes of each run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cliffless.formats.layers.movement import along, repeat
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.formula import FLOAT32, INT64, DType
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Dim, Shape, Size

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
_SHORT_FRACTION = 1024  # a float scale that is a ratio of numbers up to this is taken to be meant exactly
_TIE_TOLERANCE = 1e-6  # within which ONNX Runtime takes a float32 place for a tie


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


class Ratio(NamedTuple):
    """A scale that is known exactly, as two scalars that hold whole numbers."""

    numerator: Value
    denominator: Value


@dataclass(frozen=True)
class Target:
    """The new size of one axis."""

    axis: int
    size: Dim
    scale: Value | Ratio | None = None  # a Value is a float32 scalar; None is the ratio of the sizes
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
    for target in _in_cheapest_order(targets, x.shape):
        size = x.shape[target.axis]
        b.require(sizes.maximum(sizes.less(0, size), sizes.equal(target.size, 0)), "cannot resize an empty axis")
        ratio = _exact_scale(b, target, size)
        if method.mode == "nearest" and ratio is not None and target.region is None:
            x = _take(b, x, _exact_nearest(b, target.size, size, ratio, method), target)
            continue
        real = FLOAT32 if method.mode == "nearest" else x.dtype
        scale = _real_scale(b, target, size, real)
        places = _source_places(b, target, size, scale, method.coordinates)
        if method.mode == "nearest":
            x = _take(b, x, b.cast(_rounded(b, places, scale, method.rounding), INT64), target)
        else:
            x = b.resample(x, target.axis, *_taps(b, places, size, scale, method), copies_up_to=_longest_copy(target))
        if target.region is not None:
            outside = b.map("or", b.map("less", places, 0), b.map("less", _real(b, size - 1, real), places))
            masks.append(along(b, outside, target.axis, x.rank))
    for outside in masks:
        x = b.map("select", outside, method.outside_value, x)
    if x.dtype != dtype:
        x = b.cast(b.clip(b.map("round", x), np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)
    return x


def _in_cheapest_order(targets: Sequence[Target], shape: Shape) -> list[Target]:
    """Outer axes go by whole rows, which is cheap, so they are resized while the image is at its largest."""

    def shrinks(target: Target) -> bool:
        size = shape[target.axis]
        is_fitted = isinstance(size, Size) and isinstance(target.size, int)  # as a photo is to a network's input
        return is_fitted or sizes.nominal(target.size) < sizes.nominal(size)

    return sorted(targets, key=lambda target: (0, target.axis) if shrinks(target) else (1, -target.axis))


def _real(b: Builder, dim: Dim, dtype: DType) -> Value:
    return b.cast(b.scalar(dim), dtype)


def _longest_copy(target: Target) -> int:
    """The longest axis that is merely copied if it keeps its length. A scale of its own would move a longer one."""
    return sizes.LARGEST_AXIS if target.scale is None and target.region is None else 1


def _take(b: Builder, x: Value, indices: Value, target: Target) -> Value:
    inside = b.clip(indices, 0, b.scalar(x.shape[target.axis] - 1))
    return b.gather(x, inside, target.axis, copies_up_to=_longest_copy(target))


def _exact_scale(b: Builder, target: Target, size: Dim) -> Ratio | None:
    """None for a float such as 0.3, which has itself been rounded, and for one that comes from data."""
    if not isinstance(target.scale, Value):
        return target.scale or Ratio(b.scalar(target.size), b.scalar(size))
    if target.scale.constant is None:
        return None
    numerator, denominator = target.scale.constant.item().as_integer_ratio()
    is_short = max(numerator, denominator) <= _SHORT_FRACTION
    return Ratio(b.scalar(numerator), b.scalar(denominator)) if is_short else None


def _real_scale(b: Builder, target: Target, size: Dim, dtype: DType) -> Value:
    if isinstance(target.scale, Value):
        return b.cast(target.scale, dtype)
    numerator, denominator = target.scale or (b.scalar(target.size), b.scalar(size))
    return b.divide(b.cast(numerator, dtype), b.cast(denominator, dtype))


def _scales_by(scale: Value | Ratio, factor: int) -> bool:
    if isinstance(scale, Value):
        return scale.constant is not None and bool(scale.constant == factor)
    numerator, denominator = (part.constant for part in scale)
    return numerator is not None and denominator is not None and bool(numerator == factor * denominator)


def _repetition(target: Target, size: Dim, method: Method) -> int | None:
    """The factor, if resizing this axis just repeats each element so many times."""
    factor = 1 if target.size == size else sizes.exact_quotient(target.size, size)
    if not isinstance(factor, int) or factor < 1:
        return None
    if target.scale is not None and not _scales_by(target.scale, factor):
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


def _exact_nearest(b: Builder, new_size: Dim, size: Dim, scale: Ratio, method: Method) -> Value:
    """The input element nearest to each output element, with no tie missed.

    All is worked out in whole numbers until one last division. They are held in float64, which divides in vectors.
    """
    scale = Ratio(*(b.cast(part, np.float64) for part in scale))
    places, unit = _exact_places(b, new_size, size, scale, method.coordinates)
    just_under_one = b.subtract(unit, 1)
    bias: Value | int
    if method.rounding == BY_DIRECTION:
        bias = b.map("select", b.map("less", scale.numerator, scale.denominator), just_under_one, 0)
    elif method.rounding in ("floor", "ceil"):
        bias = just_under_one if method.rounding == "ceil" else 0
    else:
        bias = b.multiply(unit if method.rounding == "round_prefer_ceil" else just_under_one, 0.5)
    # The cast truncates, which differs from rounding down only below 0, where indices are clipped.
    return b.cast(b.divide(b.add(places, bias), unit), INT64)


def _exact_places(b: Builder, new_size: Dim, size: Dim, scale: Ratio, coordinates: str) -> tuple[Value, Value]:
    """`_source_places` as whole numerators and their one denominator."""
    real = scale.numerator.dtype
    index = b.cast(b.iota(new_size), real)
    if coordinates == "align_corners":
        return b.multiply(index, _real(b, size - 1, real)), _real(b, sizes.maximum(new_size - 1, 1), real)
    if coordinates == "asymmetric":
        return b.multiply(index, scale.denominator), scale.numerator
    centres = b.multiply(b.add(b.multiply(index, 2), 1), scale.denominator)
    places = b.subtract(centres, scale.numerator)
    if coordinates == "tf_half_pixel_for_nn":
        places = b.map("select", b.map("equal", *scale), places, centres)
    elif coordinates == "half_pixel_symmetric":
        whole = b.multiply(_real(b, size, real), scale.numerator)
        covered = b.multiply(_real(b, new_size, real), scale.denominator)
        places = b.add(places, b.subtract(whole, covered))
    elif coordinates == "pytorch_half_pixel":
        places = b.map("select", b.map("less_equal", b.scalar(new_size), 1), 0, places)
    return places, b.multiply(scale.numerator, 2)


def _source_places(b: Builder, target: Target, size: Dim, scale: Value, coordinates: str) -> Value:
    """Where each output element lies on the input's axis."""
    real = scale.dtype
    index = b.cast(b.iota(target.size), real)
    is_single = b.map("less_equal", b.scalar(target.size), 1)
    last, steps = _real(b, size - 1, real), _real(b, sizes.maximum(target.size - 1, 1), real)
    if target.region is not None:
        start, end = (b.cast(value, real) for value in target.region)
        spread = b.divide(b.multiply(b.multiply(index, b.subtract(end, start)), last), steps)
        places = b.add(b.multiply(start, last), spread)
        # Rounding must not move the last place off the crop's end, which may be the image's edge.
        places = b.map("select", b.map("equal", index, steps), b.multiply(end, last), places)
        return b.map("select", is_single, b.multiply(b.multiply(b.add(start, end), 0.5), last), places)
    if coordinates == "align_corners":
        return b.divide(b.multiply(index, last), steps)
    if coordinates == "asymmetric":
        return b.divide(index, scale)
    if coordinates == "half_pixel_symmetric":  # measured from the middle, so that only the division rounds
        from_middle = b.subtract(b.add(index, 0.5), b.multiply(_real(b, target.size, real), 0.5))
        return b.add(b.divide(from_middle, scale), b.multiply(last, 0.5))
    centres = b.divide(b.add(index, 0.5), scale)
    if coordinates == "tf_half_pixel_for_nn":  # an axis that keeps its size is not shifted
        return b.map("select", b.map("equal", scale, 1), index, centres)
    places = b.subtract(centres, 0.5)
    return b.map("select", is_single, 0, places) if coordinates == "pytorch_half_pixel" else places


def _rounded(b: Builder, places: Value, scale: Value, rounding: str) -> Value:
    if rounding == BY_DIRECTION:
        return b.map("select", b.map("less", scale, 1), b.map("ceil", places), b.map("floor", places))
    if rounding in ("floor", "ceil"):
        return b.map(rounding, places)
    below = b.map("floor", places)
    past_half = b.subtract(b.subtract(places, below), 0.5)
    if rounding == "round_prefer_ceil":
        goes_up = b.map("less_equal", -_TIE_TOLERANCE, past_half)
    else:
        goes_up = b.map("less", _TIE_TOLERANCE, past_half)
    return b.add(below, b.cast(goes_up, places.dtype))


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
