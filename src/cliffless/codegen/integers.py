"""Exact integer multiply-adds on 32-bit lanes, rounding and look-ups, in the best instructions that a target has."""

from __future__ import annotations

from collections.abc import Sequence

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


def fuses_pairs(target: Target) -> bool:
    """Whether `add_pairs` is one instruction, as it is with VNNI."""
    return not target.is_arm and quad_type(target) is not None


def add_pairs(total: Register, left: Register, right: Register) -> Register:
    """Adds to each lane the dot product of the two int16 in that lane of each factor. For x86.

    The lanes of `right` may be half as wide, and hold two int8.
    """
    code = total.function
    if right.lanes == total.lanes and right.dtype.itemsize == 2:
        right = right.bitcast(np.int8).to(np.int16)
    if fuses_pairs(code.target) and 4 * total.lanes == _register_bytes(code.target):
        factors = [left.bitcast(np.int32), right.bitcast(np.int32)]
        return code.call(f"llvm.x86.avx512.vpdpwssd.{32 * total.lanes}", [total, *factors], np.int32, total.lanes)
    size = min(_register_bytes(code.target), 4 * total.lanes)
    parts = [
        split(whole, 4 * total.lanes // size) for whole in (total, left.bitcast(np.int16), right.bitcast(np.int16))
    ]
    return join(
        [_in_order(part + code.call(_PAIR_PRODUCTS[size], pair, np.int32, size // 4)) for part, *pair in zip(*parts)]
    )


def add_small_quads(total: Register, left: Register, right: Register) -> Register:
    """`add_quads` for any x86, where `left` is unsigned and each pair of products fits int16."""
    pairs = join(_byte_pair_products(left, right))
    return add_pairs(total, pairs, pairs.like(1))


def add_byte_pairs(total: Register, left: Register, right: Register) -> Register:
    """Adds to each int16 the dot product of the two bytes in that lane of each factor. Those of `right` are signed."""
    products = _byte_pair_products(left, right)
    return join([_in_order(part + product) for part, product in zip(split(total, len(products)), products)])


def _byte_pair_products(left: Register, right: Register) -> list[Register]:
    """A vector of int16 for each of the machine's registers that the factors fill."""
    code = left.function
    factor_bytes = left.lanes * left.dtype.itemsize
    size = min(_register_bytes(code.target), factor_bytes)
    factors = [split(factor.bitcast(np.int8), factor_bytes // size) for factor in (left, right)]
    return [code.call(_BYTE_PRODUCTS[size], pair, np.int16, size // 2) for pair in zip(*factors)]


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


def look_up(table: Sequence[float], indices: Register) -> Register:
    """Of 16 floats, the one that the lowest four bits of each int32 name."""
    code = indices.function
    size = min(_register_bytes(code.target), 4 * indices.lanes)
    look_up_part = _look_up_on_arm if code.target.is_arm else _look_up_bytes if size == 16 else _look_up_words
    return join([look_up_part(table, part) for part in split(indices, 4 * indices.lanes // size)])


def _look_up_words(table: Sequence[float], indices: Register) -> Register:
    code = indices.function
    if indices.lanes == 16:
        return code.call("llvm.x86.avx512.permvar.sf.512", [code.vector(table, np.float32), indices], np.float32, 16)
    low, high = (
        code.call("llvm.x86.avx2.permps", [code.vector(half, np.float32), indices], np.float32, 8)
        for half in (table[:8], table[8:])
    )
    return (indices << 28 < 0).select(high, low)


def _look_up_bytes(table: Sequence[float], indices: Register) -> Register:
    """A byte shuffle for each of a float's four bytes."""
    code = indices.function
    selectors = (indices & 15 | 0x80808000).bitcast(np.uint8)  # a high bit selects zero
    result = indices.like(0)
    for place, column in enumerate(np.array(table, np.float32).view(np.uint8).reshape(16, 4).T):
        picked = code.call("llvm.x86.ssse3.pshuf.b.128", [code.vector(column, np.uint8), selectors], np.uint8, 16)
        result |= picked.bitcast(np.int32) << 8 * place
    return result.bitcast(np.float32)


def _look_up_on_arm(table: Sequence[float], indices: Register) -> Register:
    code = indices.function
    quarters = [code.vector(part, np.uint8) for part in np.array(table, np.float32).view(np.uint8).reshape(4, 16)]
    selectors = ((indices & 15) * 0x04040404 + 0x03020100).bitcast(np.uint8)
    return code.call("llvm.aarch64.neon.tbl4.v16i8", [*quarters, selectors], np.uint8, 16).bitcast(np.float32)


def packs_to_bytes(steps: Register) -> bool:
    """Whether `saturated_bytes` takes this vector: x86 registers of int32, in fours."""
    target = steps.function.target
    return not target.is_arm and steps.dtype == np.int32 and steps.lanes % _register_bytes(target) == 0


def saturated_bytes(steps: Register, zero: int, dtype: DType) -> Register:
    """steps + zero, clamped to int8 or uint8. x86 packs within 16-byte blocks, so one shuffle restores the order."""
    code = steps.function
    size = _register_bytes(code.target)
    if steps.lanes > size:
        return join([saturated_bytes(part, zero, dtype) for part in split(steps, steps.lanes // size)])
    parts = split(steps, 4)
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
