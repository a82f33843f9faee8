"""Conversions of float16 by integer arithmetic, which every target has."""

from __future__ import annotations

import numpy as np

from cliffless.codegen.registers import Register

_REBIAS = (127 - 15) << 23


def widen(half: Register) -> Register:
    bits = half.bitcast(np.uint16).to(np.int32)
    size = bits & 0x7FFF
    normal = (size << 13) + _REBIAS
    tiny = (size.to(np.float32) * 2.0**-24).bitcast(np.int32)
    wide = (size < 0x400).select(tiny, (size >= 0x7C00).select(normal + _REBIAS, normal))
    return (wide | (bits & 0x8000) << 16).bitcast(np.float32)


def narrow(single: Register) -> Register:
    """Rounds to the nearest, and ties to even."""
    bits = single.bitcast(np.int32)
    size = bits & 0x7FFFFFFF
    normal = ((size - _REBIAS + 0xFFF + (size >> 13 & 1)) >> 13).at_most(0x7C00)
    tiny = (size.bitcast(np.float32) + 0.5).bitcast(np.int32) & 0xFFFF  # floats near 0.5 are 2 ** -24 apart
    half = (size > 0x7F800000).select(0x7E00, (size < (127 - 14) << 23).select(tiny, normal))
    return (half | (bits >> 16 & 0x8000)).to(np.uint16).bitcast(np.float16)
