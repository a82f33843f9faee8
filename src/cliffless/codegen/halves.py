"""Conversions of float16: one instruction where the target has it, and otherwise integer arithmetic."""

from __future__ import annotations

import numpy as np

from cliffless.codegen.registers import DType, Register, type_text

_REBIAS = (127 - 15) << 23
_FLOAT16: DType = np.dtype(np.float16)
_FLOAT32: DType = np.dtype(np.float32)


def _has_instructions(register: Register) -> bool:
    return register.function.target.cpu != "x86-64-v2"


def _half_type(lanes: int) -> str:
    return "half" if lanes == 1 else f"<{lanes} x half>"


def widen(half: Register) -> Register:
    if _has_instructions(half):
        code, kind = half.function, _half_type(half.lanes)
        number = code.assign(f"bitcast {half} to {kind}")
        return Register(
            code, code.assign(f"fpext {kind} {number} to {type_text(_FLOAT32, half.lanes)}"), _FLOAT32, half.lanes
        )
    bits = half.bitcast(np.uint16).to(np.int32)
    size = bits & 0x7FFF
    normal = (size << 13) + _REBIAS
    tiny = (size.to(np.float32) * 2.0**-24).bitcast(np.int32)
    wide = (size < 0x400).select(tiny, (size >= 0x7C00).select(normal + _REBIAS, normal))
    return (wide | (bits & 0x8000) << 16).bitcast(np.float32)


def narrow(single: Register) -> Register:
    """Rounds to the nearest, and ties to even."""
    if _has_instructions(single):
        code, kind = single.function, _half_type(single.lanes)
        number = code.assign(f"fptrunc {single} to {kind}")
        return Register(
            code, code.assign(f"bitcast {kind} {number} to {type_text(_FLOAT16, single.lanes)}"), _FLOAT16, single.lanes
        )
    bits = single.bitcast(np.int32)
    size = bits & 0x7FFFFFFF
    normal = ((size - _REBIAS + 0xFFF + (size >> 13 & 1)) >> 13).at_most(0x7C00)
    tiny = (size.bitcast(np.float32) + 0.5).bitcast(np.int32) & 0xFFFF  # floats near 0.5 are 2 ** -24 apart
    half = (size > 0x7F800000).select(0x7E00, (size < (127 - 14) << 23).select(tiny, normal))
    return (half | (bits >> 16 & 0x8000)).to(np.uint16).bitcast(np.float16)
