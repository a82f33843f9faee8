"""The circular functions and their inverses on float32 vectors, each within 4e-7 of the true value, relatively."""

from __future__ import annotations

import math

import numpy as np

from cliffless.codegen.function import Variable
from cliffless.codegen.mathematics import library, polynomial
from cliffless.codegen.registers import Register

_SIN = (1.0, -0.166666592, 0.00833305568, -0.0001980878, 2.60386783e-06)
_ATAN = (-0.333331527, 0.199937726, -0.142110532, 0.106659953, -0.0755219207, 0.0432115718, -0.0163677342, 0.0029206399)
_PI_HIGH = math.floor(math.pi * 2**28) / 2**28  # few enough bits that multiples of it are exact
_PI_LOW = math.pi - _PI_HIGH + math.sin(math.pi)  # the sine is what `math.pi` itself lacks
_LARGEST_ANGLE = 2.0**22  # past it those multiples are no longer exact
_ROUNDER = 1.5 * 2**52


def _sine(x: Register, half_turns: float) -> Register:
    """sin(x + half_turns * pi), in float64."""
    wide = x.to(np.float64)
    biased = wide.multiply_add(1 / math.pi, half_turns) + _ROUNDER
    turns = biased - _ROUNDER - half_turns
    rest = turns.multiply_add(-_PI_LOW, turns.multiply_add(-_PI_HIGH, wide))
    result = polynomial(rest * rest, _SIN) * rest
    return (result.bitcast(np.int64) ^ (biased.bitcast(np.int64) << 63)).bitcast(np.float64)


def for_any_angle(name: str, x: Register, usual: Register) -> Register:
    """Leaves huge angles to the C library, and only those, so that no result depends on its neighbours."""
    code, result = x.function, Variable(usual.to(x.dtype))
    is_huge = x.intrinsic("fabs") > _LARGEST_ANGLE
    with code.rarely(is_huge.any()):
        angles = code.stack(x.dtype, x.lanes)
        angles.store(x)
        with code.loop(0, x.lanes) as lane:
            angles[lane] = library(name, angles[lane])
        result.value = is_huge.select(angles.load(x.lanes), result.value)
    return result.value


def sin(x: Register) -> Register:
    return for_any_angle("sin", x, _sine(x, 0))


def cos(x: Register) -> Register:
    return for_any_angle("cos", x, _sine(x, 0.5))


def tan(x: Register) -> Register:
    return for_any_angle("tan", x, _sine(x, 0) / _sine(x, 0.5))


def atan2(y: Register, x: Register) -> Register:
    rise, run = y.intrinsic("fabs"), x.intrinsic("fabs")
    is_steep = rise > run
    slope = is_steep.select(run, rise) / is_steep.select(rise, run)
    slope = rise.equals(run).select(rise.equals(0).select(rise, 1), slope)  # two zeros or two infinities
    square = slope * slope
    angle = (polynomial(square, _ATAN) * square).multiply_add(slope, slope)
    angle = is_steep.select(math.pi / 2 - angle, angle)
    return (x.bitcast(np.int32) < 0).select(math.pi - angle, angle).intrinsic("copysign", y)


def atan(x: Register) -> Register:
    return atan2(x, x.like(1))


def _other_side(x: Register) -> Register:
    return ((1 - x) * (x + 1)).intrinsic("sqrt")


def asin(x: Register) -> Register:
    return atan2(x, _other_side(x))


def acos(x: Register) -> Register:
    return atan2(_other_side(x), x)
