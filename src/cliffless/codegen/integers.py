"""Exact integer multiply-adds on 32-bit lanes, and rounding, in the best instructions that a target has."""

from __future__ import annotations

import numpy as np

from cliffless.codegen.registers import DType, Register, join, split, type_suffix
from cliffless.codegen.targets import Target

_PAIR_PRODUCTS = {16: "llvm.x86.sse2.pmadd.wd", 32: "llvm.x86.avx2.pmadd.wd", 64: "llvm.x86.avx512.pmaddw.d.512"}
_BYTE_PRODUCTS = {
    16: "llvm.x86.ssse3.pmadd.ub.sw.128",
    32: "llvm.x86.avx2.pmadd.ub.sw",
    64: "llvm.x86.avx512.pmaddubs.w.512",
}
_PACKS = {16: "llvm.x86.sse2.{}.128", 32: "llvm.x86.avx2.{}", 64: "llvm.x86.avx512.{}.512"}


def _register_bytes(target: Target) -> int:
    return {"x86-64-v4": 64, "x86-64-v3": 32}.get(target.cpu, 16)


def _in_order(total: Register) -> Register:
    """Hides a running sum from LLVM, which would regroup its additions into a tree and spill the tile for that."""
    name = total.function.assign(f'call {total.type} asm "", "=v,0"({total}) memory(none) nounwind')
    return Register(total.function, name, total.dtype, total.lanes)


def add_widened(total: Register, left: Register, right: Register) -> Register:
    """total + left * right, for factors narrower than the total."""
    return total + left.to(total.dtype) * right.to(total.dtype)


def add_pairs(total: Register, left: Register, right: Register) -> Register:
    """Adds to each lane the dot product of the two int16 in that lane of each factor. For x86.

    The lanes of `right` may be half as wide, and hold two int8.
    """
    code = total.function
    if right.lanes == total.lanes and right.dtype.itemsize == 2:
        right = right.bitcast(np.int8).to(np.int16)
    size = min(_register_bytes(code.target), 4 * total.lanes)
    parts = [
        split(whole, 4 * total.lanes // size) for whole in (total, left.bitcast(np.int16), right.bitcast(np.int16))
    ]
    return join(
        [_in_order(part + code.call(_PAIR_PRODUCTS[size], pair, np.int32, size // 4)) for part, *pair in zip(*parts)]
    )


def add_small_quads(total: Register, left: Register, right: Register) -> Register:
    """`add_quads` for any x86, where `left` is unsigned and each pair of products fits int16."""
    code = total.function
    size = min(_register_bytes(code.target), 4 * total.lanes)
    factors = [split(factor.bitcast(np.int8), 4 * total.lanes // size) for factor in (left, right)]
    pairs = join([code.call(_BYTE_PRODUCTS[size], pair, np.int16, size // 2) for pair in zip(*factors)])
    return add_pairs(total, pairs, pairs.like(1))


def quad_type(target: Target) -> DType | None:
    """The type of the left factor's bytes in `add_quads`, or None where the target has no exact instruction for it."""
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


def packs_to_bytes(steps: Register) -> bool:
    """Whether `saturated_bytes` takes this vector: four x86 registers of int32."""
    target = steps.function.target
    return not target.is_arm and steps.dtype == np.int32 and steps.lanes == _register_bytes(target)


def saturated_bytes(steps: Register, zero: int, dtype: DType) -> Register:
    """steps + zero, clamped to int8 or uint8. x86 packs within 16-byte blocks, so one shuffle restores the order."""
    code, size, parts = steps.function, steps.lanes, split(steps, 4)
    halves = [code.call(_PACKS[size].format("packssdw"), parts[i : i + 2], np.int16, size // 2) for i in (0, 2)]
    if zero == np.iinfo(dtype).min:  # as after a ReLU
        packed = code.call(_PACKS[size].format("packuswb"), halves, dtype, size) ^ zero
    else:
        name = _PACKS[size].format("packsswb" if dtype.kind == "i" else "packuswb")
        packed = code.call(name, [half.intrinsic("sadd.sat", zero) for half in halves], dtype, size)
    order = [4 * block + part for part in range(4) for block in range(size // 16)]
    return packed.bitcast(np.int32).shuffle(order).bitcast(dtype)


def nearest_int32(x: Register) -> Register:
    """Rounds half to even and converts, in one instruction. A float out of range gives some integer."""
    if x.function.target.is_arm:
        return x.intrinsic("roundeven").to(np.int32)
    name = f"llvm.lrint.{type_suffix(np.dtype(np.int32), x.lanes)}.{type_suffix(x.dtype, x.lanes)}"
    return x.function.call(name, [x], np.int32, x.lanes)
