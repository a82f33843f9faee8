"""The functions that float64 vectors have a form of, each within 4 units in the last place.

They are those that the C library is slowest at. The polynomials are Taylor's, on a range where those suffice.
"""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from cliffless.codegen.mathematics import polynomial
from cliffless.codegen.registers import Register
from cliffless.codegen.trigonometry import for_any_angle

_PI = Fraction("3.14159265358979323846264338327950288419716939937510")
_LN2 = Fraction("0.69314718055994530941723212145817656807550013436025")
_ROUNDER = 1.5 * 2**52  # adding it leaves a number's nearest integer in the low bits
_PART_BITS = 30  # so that a part times any count of up to 23 bits is exact
_SIN = [(-1) ** term / math.factorial(2 * term + 1) for term in range(9)]
_COS = [(-1) ** term / math.factorial(2 * term) for term in range(10)]
_EXPM1_TAIL = [1 / math.factorial(term) for term in range(2, 14)]


def _reduce(x: Register, period: Fraction, parts: int) -> tuple[Register, Register]:
    """(r, n) such that x = r + n * period, and |r| <= period / 2. Only the low bits of n count."""
    biased = x.multiply_add(float(1 / period), _ROUNDER)
    count = biased - _ROUNDER
    left = period
    for number in range(1, parts):
        unit = Fraction(1, 2 ** (number * _PART_BITS - 1))
        part = left // unit * unit
        x = count.multiply_add(-float(part), x)
        left -= part
    return count.multiply_add(-float(left), x), biased.bitcast(np.int64)


def _sine(x: Register, quarter_turns: int) -> Register:
    """sin(x + quarter_turns * pi / 2)."""
    rest, quadrant = _reduce(x, _PI / 2, parts=4)
    quadrant += quarter_turns
    square = rest * rest
    size = (quadrant & 1).equals(0).select(polynomial(square, _SIN) * rest, polynomial(square, _COS))
    return (quadrant & 2).equals(0).select(size, -size)


def sin(x: Register) -> Register:
    return for_any_angle("sin", x, _sine(x, 0))


def cos(x: Register) -> Register:
    return for_any_angle("cos", x, _sine(x, 1))


def tanh(x: Register) -> Register:
    size = x.intrinsic("fabs").at_most(20.0)
    rest, doublings = _reduce(size + size, _LN2, parts=2)
    scale = ((doublings + 1023) << 52).bitcast(np.float64)
    small = polynomial(rest, _EXPM1_TAIL).multiply_add(rest * rest, rest)
    less_one = small.multiply_add(scale, scale - 1)  # keeps its precision near 0
    return (less_one / (less_one + 2)).intrinsic("copysign", x)
