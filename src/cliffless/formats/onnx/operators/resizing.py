"""Resize, and the older Upsample."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce

import numpy as np

from cliffless.formats.layers import resize as layer
from cliffless.formats.layers.movement import pick
from cliffless.formats.layers.resize import Method, Ratio, Target
from cliffless.formats.onnx.context import Context, Floats, Ints
from cliffless.formats.onnx.registry import operator
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32, INT64
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Dim, Size


def _scaled_size(b: Context, size: Dim, scale: Value) -> Dim:
    """floor(size * scale), with the product in float32 as in ONNX Runtime."""
    if scale.constant is not None:
        if not 0 < (number := scale.constant.item()) < sizes.LARGEST_AXIS:
            b.fail(f"a scale must be positive and finite, got {number}")
        ratio = Fraction(number)
        if ratio.denominator == 1 or (isinstance(size, Size) and ratio.numerator < 1024):  # the product is exact
            return size * ratio.numerator // ratio.denominator
    guess = 1 if scale.constant is None else scale.constant.item()
    product = b.cast(b.multiply(b.real(size, scale), scale), INT64)
    return b.read_sizes(product, max(int(sizes.nominal(size) * guess), 1))[0]


def _by_scales(b: Context, x: Value, axes: Sequence[int], scales: Value) -> list[Target]:
    scales = b.assume_shape(b.cast(scales, FLOAT32), (len(axes),))
    each = [b.element(scales, index) for index in range(len(axes))]
    return [Target(axis, _scaled_size(b, x.shape[axis], scale), scale) for axis, scale in zip(axes, each)]


def _by_sizes(b: Context, x: Value, axes: Sequence[int], given: Value, policy: str) -> list[Target]:
    wanted = b.dims(b.assume_shape(given, (len(axes),)))
    if b.choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller")) == "stretch":
        return [Target(axis, size) for axis, size in zip(axes, wanted)]

    def preferred(first: Ratio, second: Ratio) -> Ratio:
        cross = b.multiply(first.numerator, second.denominator), b.multiply(second.numerator, first.denominator)
        keeps_first = b.map("less", *cross) if policy == "not_larger" else b.map("less", *reversed(cross))
        return Ratio(*(b.map("select", keeps_first, *pair) for pair in zip(first, second)))

    def scaled(size: Dim) -> Dim:
        """Halves round up."""
        exact = b.multiply(b.scalar(size), scale.numerator)
        return b.read_sizes(b.divide(b.add(exact, b.divide(scale.denominator, 2)), scale.denominator))[0]

    scale = reduce(preferred, [Ratio(b.scalar(size), b.scalar(x.shape[axis])) for axis, size in zip(axes, wanted)])
    return [Target(axis, scaled(x.shape[axis]), scale) for axis in axes]


@operator("Upsample")
def upsample(b: Context, x: Value, given: Value | None, *, mode: str = "nearest", scales: Floats = ()) -> Value:
    mode = b.choice("mode", "linear" if mode == "bilinear" else mode, ("nearest", "linear"))
    targets = _by_scales(b, x, range(x.rank), given or constant(scales, np.float32))
    return layer.resize(b, x, targets, Method(mode, "asymmetric", layer.BY_DIRECTION))


@operator("Resize")
def resize(
    b: Context,
    x: Value,
    region: Value | None,
    scales: Value | None,
    new_sizes: Value | None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    if b.version < 11:  # its second input was the scales
        return upsample(b, x, region, mode=mode)
    method = Method(
        b.choice("mode", mode, layer.MODES),
        b.choice("coordinate_transformation_mode", coordinate_transformation_mode, layer.COORDINATES),
        b.choice("nearest_mode", nearest_mode, layer.ROUNDINGS),
        cubic_coeff_a,
        bool(exclude_outside),
        bool(antialias),
        extrapolation_value,
    )
    axes = [b.axis(axis, x.rank) for axis in axes or range(x.rank)]
    if len(set(axes)) < len(axes):
        b.fail(f"axes {axes} name one axis twice")
    if new_sizes is not None and new_sizes.count != 0:
        targets = _by_sizes(b, x, axes, new_sizes, keep_aspect_ratio_policy)
    elif scales is not None:
        targets = _by_scales(b, x, axes, scales)
    else:
        b.fail("it needs either scales or sizes")
    if method.coordinates == "tf_crop_and_resize":
        region = region or constant([0] * len(axes) + [1] * len(axes), np.float32)
        ends = [pick(b, b.assume_shape(region, (2 * len(axes),)), 0, index) for index in range(2 * len(axes))]
        targets = [replace(target, region=pair) for target, pair in zip(targets, zip(ends, ends[len(axes) :]))]
    return layer.resize(b, x, targets, method)
