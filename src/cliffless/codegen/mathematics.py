"""Exponentials, logarithms and their relatives on vectors.

float32 uses minimax fits, each within 4e-7 of the true value, relatively, unless it says otherwise.
Results below 2e-38 are 0. A denormal argument counts either as 0 or as itself.
`exp` and the activations also take float64, for which they call the C library.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from cliffless.codegen.registers import Register

_EXP = (1.0, 1.0, 0.499992305, 0.166671151, 0.0418903076, 0.00831252505)
_EXPM1 = (1.0, 0.499999982, 0.166665435, 0.0416672005, 0.0083665429, 0.00138825284)
_ERF_ABOVE = (1.12837914, 0.191551877, 0.0528756324, 0.00380822342, 0.000284688187, 2.0258834e-06)
_ERF_BELOW = (1.0, 0.503091106, 0.114560252, 0.0150552137, 0.00117073906, 3.78315707e-05)
# The normal distribution's tail past t is this polynomial to the power of -16.
_TAIL = (
    1.04427373,
    0.052077411,
    0.0220591575,
    0.00347417939,
    -2.7037435e-05,
    9.29807797e-05,
    -6.73376617e-06,
    1.35539895e-06,
)
_LN2_HIGH = 0.693145751953125  # few enough bits that multiples of it are exact
_SMALLEST_NORMAL = 2.0**-126
_ROUNDER = 1.5 * 2**23  # adding it leaves a float's nearest integer in the low bits


def _flushed(x: Register) -> Register:
    """Zero for a denormal. The C library tells one by its bits and scales it up, which fails while they read as 0."""
    is_tiny = x.intrinsic("fabs") < float(np.finfo(x.dtype).smallest_normal)
    return is_tiny.select(x.like(0).intrinsic("copysign", x), x)


def library(name: str, *arguments: Register) -> Register:
    """A function of the C library, lane by lane."""
    arguments = tuple(map(_flushed, arguments))
    result = first = arguments[0]
    name += "f" if first.dtype == np.float32 else ""
    for lane in range(first.lanes):
        result = result.with_lane(lane, first.function.call(name, [x.lane(lane) for x in arguments], first.dtype))
    return result


def polynomial(x: Register, coefficients: Sequence[float]) -> Register:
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
    return polynomial(rest, [2 * coefficient for coefficient in _EXP]) * scale


def one_plus_exp_of_minus(x: Register) -> Register:
    """The divisor of sigmoid and SiLU. Its error grows to 4e-6 as x falls to -87, where it dwarfs any dividend."""
    if x.dtype != np.float32:
        return exp(-x) + 1
    rest, scale = _reduce(x.at_least(-89.0).at_most(88.0), -1, 0, precise=False)
    return polynomial(rest, [c * (-1) ** degree for degree, c in enumerate(_EXP)]).multiply_add(scale, 1)


def tanh_of_softplus(x: Register) -> Register:
    """Mish's gate, from one exponential: tanh(log(1 + e)) = e(e + 2) / (e(e + 2) + 2)."""
    if x.dtype == np.float32:
        rest, scale = _reduce(x.at_least(-88.0).at_most(20.0), 1, 0, precise=False)
        growth = polynomial(rest, _EXP) * scale
    else:
        growth = exp(x.at_most(40.0))
    above = growth * (growth + 2)
    return above / (above + 2)


def tanh(x: Register) -> Register:
    size = x.intrinsic("fabs").at_most(10.0)
    rest, scale = _reduce(size + size, 1, 0, precise=True)
    less_one = (polynomial(rest, _EXPM1) * rest).multiply_add(scale, scale - 1)  # keeps its precision near 0
    return (less_one / (less_one + 2)).intrinsic("copysign", x)


def erf(x: Register) -> Register:
    x = x.at_least(-4.5).at_most(4.5)  # the fit has passed 1 by here, so the tails are exact
    square = x * x
    return (polynomial(square, _ERF_ABOVE) * x / polynomial(square, _ERF_BELOW)).at_least(-1.0).at_most(1.0)


def gelu(x: Register) -> Register:
    """Within 1.2e-6 of the true value, as a share of x, at about half the cost of the form with erf."""
    if x.dtype != np.float32:
        return x.at_least(-40.0) * library("erfc", x * -math.sqrt(0.5)) * 0.5
    size = x.intrinsic("fabs").at_most(20.0)  # the divisor has overflowed by here, so the tails are exact
    divisor = polynomial(size, _TAIL)
    for _ in range(4):
        divisor = divisor * divisor
    return x.at_least(0.0) - size / divisor


def expm1(x: Register) -> Register:
    rest, half = _reduce(x.at_least(-30.0).at_most(88.8), 1, -1, precise=True)
    return ((polynomial(rest, _EXPM1) * rest).multiply_add(half, half - 0.5) * 2).intrinsic("copysign", x)


def _logarithm(x: Register, dtype: DTypeLike, terms: int) -> Register:
    """The logarithm of a float32, worked out in `dtype`."""
    bits = x.bitcast(np.int32)
    exponent = (bits - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> 23
    mantissa = (bits - (exponent << 23)).bitcast(np.float32).to(dtype)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = polynomial(ratio * ratio, [2 / odd for odd in range(1, 2 * terms, 2)]) * ratio
    # Denormals are excluded by size. LLVM may turn `x > 0` into a test of the bits, which they would pass.
    is_ordinary = (x >= _SMALLEST_NORMAL) & (x < math.inf)
    special = (x < 0).select(math.nan, (x < _SMALLEST_NORMAL).select(-math.inf, x))
    # Adding an infinity or a NaN to the finite series gives that, so a special case can stand in for the exponent.
    return is_ordinary.select(exponent.to(np.float32), special).to(dtype).multiply_add(math.log(2), series)


def log(x: Register) -> Register:
    return _logarithm(x, np.float32, 5)


def log1p(x: Register) -> Register:
    total = x + 1
    lost = (x - (total - 1)) / total  # what the sum's rounding took from its logarithm
    return (log(total) + lost.equals(lost).select(lost, 0)).intrinsic("copysign", x)


def power(x: Register, y: Register) -> Register:
    """Within 6e-7. The exponent is worked out in float64, since its error is multiplied by up to 88."""
    size = x.intrinsic("fabs")
    exponent = (_logarithm(size, np.float64, 6) * y.to(np.float64)).at_least(-200.0).at_most(200.0)
    high = exponent.to(np.float32)
    result = exp(high) * ((exponent - high.to(np.float64)).to(np.float32) + 1)
    result = (size.equals(1) | y.equals(0)).select(1, result)
    is_whole, is_even = (part.intrinsic("floor").equals(part) for part in (y, y * 0.5))
    result = (is_whole & ~is_even).select(result.intrinsic("copysign", x), result)
    return ((x < 0) & (x > -math.inf) & ~is_whole).select(math.nan, result)


def cosh(x: Register) -> Register:
    """Within 8e-7, as is `sinh`."""
    root = exp(x.intrinsic("fabs") * 0.5)  # the whole exponential would overflow before the result does
    return (root * 0.5).multiply_add(root, 0.5 / (root * root))


def sinh(x: Register) -> Register:
    size = x.intrinsic("fabs")
    less_one = expm1(size)
    return (size > 20).select(cosh(x), (less_one + less_one / (less_one + 1)) * 0.5).intrinsic("copysign", x)


def _log_of_twice(x: Register, less_one: Register) -> Register:
    """log(1 + less_one), which is log(2x) wherever x is too large to be squared."""
    is_large = x > 1e9
    return log1p(is_large.select(x, less_one)) + is_large.select(x.like(math.log(2)), 0)


def asinh(x: Register) -> Register:
    size = x.intrinsic("fabs")
    square = x * x
    return _log_of_twice(size, size + square / ((square + 1).intrinsic("sqrt") + 1)).intrinsic("copysign", x)


def acosh(x: Register) -> Register:
    excess = x - 1
    return (x < 1).select(math.nan, _log_of_twice(x, excess + (excess * (x + 1)).intrinsic("sqrt")))


def atanh(x: Register) -> Register:
    size = x.intrinsic("fabs")
    return (log1p((size + size) / (1 - size)) * 0.5).intrinsic("copysign", x)
