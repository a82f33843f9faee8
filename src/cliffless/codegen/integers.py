"""Exact integer multiply-adds on 32-bit lanes, and rounding, in the best instructions that a target has."""

from __future__ import annotations

import numpy as np

from cliffless.codegen.registers import DType, Register, join, split, type_suffix
from cliffless.codegen.targets import AVX2, AVX512, Target

_PAIR_PRODUCTS = {16: "llvm.x86.sse2.pmadd.wd", 32: "llvm.x86.avx2.pmadd.wd", 64: "llvm.x86.avx512.pmaddw.d.512"}


def add_widened(total: Register, left: Register, right: Register) -> Register:
    """total + left * right, for factors narrower than the total."""
    return total + left.to(total.dtype) * right.to(total.dtype)


def add_pairs(total: Register, left: Register, right: Register) -> Register:
    """Adds to each lane the dot product of the two int16 in that lane of each factor. For x86."""
    code = total.function
    size = min({AVX512.cpu: 64, AVX2.cpu: 32}.get(code.target.cpu, 16), 4 * total.lanes)
    factors = [split(factor.bitcast(np.int16), 4 * total.lanes // size) for factor in (left, right)]
    return total + join([code.call(_PAIR_PRODUCTS[size], pair, np.int32, size // 4) for pair in zip(*factors)])


def quad_type(target: Target) -> DType | None:
    """The type of the left factor's bytes in `add_quads`, or None where the target has no exact instruction for it.

    AVX2's vpmaddubsw is not one: it saturates.
    """
    if target.is_arm:
        return np.dtype(np.int8) if "dotprod" in target.features else None
    fits = "avx512vnni" in target.features or ("avxvnni" in target.features and target.vector_bytes <= 32)
    return np.dtype(np.uint8) if fits else None


def add_quads(total: Register, left: Register, right: Register) -> Register:
    """Adds to each lane the dot product of the four bytes in that lane of each factor. Those of `right` are signed."""
    code, (left, right) = total.function, (factor.bitcast(np.int8) for factor in (left, right))
    if code.target.is_arm:
        return code.call("llvm.aarch64.neon.sdot.v4i32.v16i8", [total, right, left], np.int32, total.lanes)
    return code.call(f"llvm.x86.avx512.vpdpbusd.{32 * total.lanes}", [total, left, right], np.int32, total.lanes)


def nearest_int32(x: Register) -> Register:
    """Rounds half to even and converts, in one instruction. A float out of range gives some integer."""
    if x.function.target.is_arm:
        return x.intrinsic("roundeven").to(np.int32)
    name = f"llvm.lrint.{type_suffix(np.dtype(np.int32), x.lanes)}.{type_suffix(x.dtype, x.lanes)}"
    return x.function.call(name, [x], np.int32, x.lanes)
