"""Transcendental functions on vectors.

float32 uses minimax fits, each within 4e-7 of the true value, relatively; results below 2e-38 are 0.
float64 calls the C library for each lane.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from cliffless.codegen.registers import Register

_EXP = (1.0, 1.0, 0.499992305, 0.166671151, 0.0418903076, 0.00831252505)
_EXPM1 = (1.0, 0.499999982, 0.166665435, 0.0416672005, 0.0083665429, 0.00138825284)
_ERF_ABOVE = (1.12837914, 0.191551877, 0.0528756324, 0.00380822342, 0.000284688187, 2.0258834e-06)
_ERF_BELOW = (1.0, 0.503091106, 0.114560252, 0.0150552137, 0.00117073906, 3.78315707e-05)
_LN2_HIGH = 0.693145751953125  # few enough bits that multiples of it are exact
_ROUNDER = 1.5 * 2**23  # adding it leaves a float's nearest integer in the low bits


def library(name: str, *arguments: Register) -> Register:
    """A function of the C library, lane by lane."""
    result = first = arguments[0]
    name += "f" if first.dtype == np.float32 else ""
    for lane in range(first.lanes):
        result = result.with_lane(lane, first.function.call(name, [x.lane(lane) for x in arguments], first.dtype))
    return result


def _polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.multiply_add(x, coefficient)
    return result


def _reduce(x: Register, sign: int, shift: int, *, precise: bool) -> tuple[Register, Register]:
    """(r, 2 ** (n + shift)) such that x = r + sign * n * log(2), and |r| <= log(2) / 2."""
    rounder = _ROUNDER + 127 + shift
    biased = x.multiply_add(sign / math.log(2), rounder)
    whole = biased - rounder
    if precise:
        rest = whole.multiply_add(sign * (_LN2_HIGH - math.log(2)), whole.multiply_add(-sign * _LN2_HIGH, x))
    else:
        rest = whole.multiply_add(-sign * math.log(2), x)
    return rest, (biased.bitcast(np.int32) << 23).bitcast(np.float32)


def exp(x: Register) -> Register:
    if x.dtype != np.float32:
        return library("exp", x)
    # Half of the power of two is used, so that it stays finite for as long as the result does.
    rest, scale = _reduce(x.at_least(-87.5).at_most(89.5), 1, -1, precise=True)
    return _polynomial(rest, [2 * coefficient for coefficient in _EXP]) * scale


def one_plus_exp_of_minus(x: Register) -> Register:
    """The divisor of sigmoid and SiLU. Its error grows to 4e-6 as x falls to -87, where it dwarfs any dividend."""
    if x.dtype != np.float32:
        return exp(-x) + 1
    rest, scale = _reduce(x.at_least(-89.0).at_most(88.0), -1, 0, precise=False)
    return _polynomial(rest, [c * (-1) ** power for power, c in enumerate(_EXP)]).multiply_add(scale, 1)


def tanh_of_softplus(x: Register) -> Register:
    """Mish's gate, from one exponential: tanh(log(1 + e)) = e(e + 2) / (e(e + 2) + 2)."""
    if x.dtype == np.float32:
        rest, scale = _reduce(x.at_least(-88.0).at_most(20.0), 1, 0, precise=False)
        power = _polynomial(rest, _EXP) * scale
    else:
        power = exp(x.at_most(40.0))
    above = power * (power + 2)
    return above / (above + 2)


def tanh(x: Register) -> Register:
    if x.dtype != np.float32:
        return library("tanh", x)
    size = x.intrinsic("fabs").at_most(10.0)
    rest, scale = _reduce(size + size, 1, 0, precise=True)
    less_one = (_polynomial(rest, _EXPM1) * rest).multiply_add(scale, scale - 1)  # keeps its precision near 0
    return (less_one / (less_one + 2)).intrinsic("copysign", x)


def erf(x: Register) -> Register:
    if x.dtype != np.float32:
        return library("erf", x)
    x = x.at_least(-4.5).at_most(4.5)  # the fit has passed 1 by here, so the tails are exact
    square = x * x
    return (_polynomial(square, _ERF_ABOVE) * x / _polynomial(square, _ERF_BELOW)).at_least(-1.0).at_most(1.0)


def log(x: Register) -> Register:
    if x.dtype != np.float32:
        return library("log", x)
    bits = x.bitcast(np.int32)
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> 23
    mantissa = (bits - (exponent << 23)).bitcast(np.float32)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _polynomial(ratio * ratio, [2 / odd for odd in (1, 3, 5, 7, 9)]) * ratio
    result = exponent.to(np.float32).multiply_add(math.log(2), series)
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)
