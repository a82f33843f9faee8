"""Conversions and dot products of bfloat16: in the target's instructions, or else in plain arithmetic.

AVX-512's instructions take subnormal numbers for zero. So does Arm's dot product, which also rounds its sums to odd.
"""

from __future__ import annotations

import numpy as np

from cliffless.codegen.function import Function
from cliffless.codegen.registers import BFLOAT16, Register, join, split

_QUIET_NAN = 0x7FC0


def widen(half: Register) -> Register:
    return (half.bitcast(np.uint16).to(np.uint32) << 16).bitcast(np.float32)


def narrow(single: Register) -> Register:
    """Rounds to the nearest, and ties to even."""
    code = single.function
    if not code.target.has_bfloat16:
        bits = single.bitcast(np.uint32)
        rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return single.equals(single).select(rounded, _QUIET_NAN).to(np.uint16).bitcast(BFLOAT16)
    lanes = single.lanes
    whole = max(1 << (lanes - 1).bit_length(), 4)  # the instructions take a power of two
    if whole > lanes:
        filled = single.splat(whole) if lanes == 1 else single.shuffle([min(lane, lanes) for lane in range(whole)])
        return narrow(filled).shuffle(range(lanes))
    if lanes > 32:
        return join([narrow(part) for part in split(single, lanes // 32)])
    if lanes == 32 and not code.target.is_arm:  # LLVM would convert each half, and then join them
        low, high = split(single, 2)
        rounded_text = _call(code, "<32 x bfloat>", "llvm.x86.avx512bf16.cvtne2ps2bf16.512", [str(high), str(low)])
    else:
        rounded_text = code.assign(f"fptrunc {single} to <{lanes} x bfloat>")
    name = code.assign(f"bitcast <{lanes} x bfloat> {rounded_text} to <{lanes} x i16>")
    return Register(code, name, BFLOAT16, lanes)


def add_pairs(total: Register, left: Register, right: Register) -> Register:
    """Adds to each float32 the dot product of the two bfloat16 in that lane of each factor.

    `left` is the instruction's last operand, which x86 can broadcast from memory.
    """
    code = total.function
    if not code.target.has_bfloat16:
        left, right = left.bitcast(np.uint32), right.bitcast(np.uint32)
        total = _upper(left).multiply_add(_upper(right), total)
        return _upper(left << 16).multiply_add(_upper(right << 16), total)
    kind = f"<{2 * total.lanes} x bfloat>"
    factors = [f"{kind} {code.assign(f'bitcast {factor} to {kind}')}" for factor in (right, left)]
    on_x86 = f"llvm.x86.avx512bf16.dpbf16ps.{32 * total.lanes}"
    intrinsic = "llvm.aarch64.neon.bfdot.v4f32.v8bf16" if code.target.is_arm else on_x86
    return Register(code, _call(code, total.type, intrinsic, [str(total), *factors]), total.dtype, total.lanes)


def _upper(pairs: Register) -> Register:
    return (pairs & 0xFFFF0000).bitcast(np.float32)


def _call(code: Function, result: str, intrinsic: str, arguments: list[str]) -> str:
    """For intrinsics with LLVM's own bfloat type, which no `Register` has. Each argument is its type and its name."""
    types = ", ".join(argument.rpartition(" ")[0] for argument in arguments)
    code.declarations[f"declare {result} @{intrinsic}({types})"] = None
    return code.assign(f"call {result} @{intrinsic}({', '.join(arguments)})")
