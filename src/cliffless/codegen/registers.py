"""Typed scalars and vectors. Python's operators on them emit instructions."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

if TYPE_CHECKING:
    from cliffless.codegen.function import Function

DType: TypeAlias = np.dtype[Any]
BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
BFLOAT16: DType = np.dtype("V2")  # only ever bits, so its constants are bits too


@cache
def type_text(dtype: DType, lanes: int = 1) -> str:
    if dtype.kind == "f":
        element = {2: "i16", 4: "float", 8: "double"}[dtype.itemsize]  # float16 is only ever bits
    else:
        element = "i1" if dtype.kind == "b" else f"i{dtype.itemsize * 8}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


@cache
def type_suffix(dtype: DType, lanes: int) -> str:
    """How an intrinsic's name spells a type."""
    element = {"float": "f32", "double": "f64"}.get(type_text(dtype), type_text(dtype))
    return element if lanes == 1 else f"v{lanes}{element}"


def number_text(number: float, dtype: DType) -> str:
    if dtype.kind == "b":
        return "true" if number else "false"
    if dtype.kind != "f":
        half = 1 << (dtype.itemsize * 8 - 1)
        return str((int(number) + half) % (2 * half) - half)
    if dtype.itemsize == 2:
        return str(np.float16(number).view(np.int16))
    return "0x" + struct.pack(">d", float(dtype.type(number))).hex().upper()


@lru_cache(maxsize=1024)
def _mask_text(lanes: tuple[int, ...]) -> str:
    picks = ", ".join(f"i32 {lane}" for lane in lanes)
    return f"<{len(lanes)} x i32> <{picks}>"


class Register:
    """A value of generated code: one number, or a vector of `lanes`. Signedness comes from `dtype`."""

    __slots__ = ("dtype", "function", "lanes", "name", "type")

    def __init__(self, function: Function, name: str, dtype: DType, lanes: int = 1):
        self.function, self.name, self.dtype, self.lanes = function, name, dtype, lanes
        self.type = type_text(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a register's value is known only at run time")

    def like(self, other: Operand) -> Register:
        """`other` in this register's type and lanes."""
        if not isinstance(other, Register):
            return self.function.constant(other, self.dtype, self.lanes)
        if other.dtype is not self.dtype and other.dtype != self.dtype:
            raise TypeError(f"expected {self.dtype}, got {other.dtype}")
        return other if other.lanes == self.lanes else other.splat(self.lanes)

    def _result(self, text: str, dtype: DType | None = None, lanes: int | None = None) -> Register:
        return Register(self.function, self.function.assign(text), dtype or self.dtype, lanes or self.lanes)

    def _by_kind(self, floating: str, signed: str, unsigned: str) -> str:
        return floating if self.dtype.kind == "f" else signed if self.dtype.kind == "i" else unsigned

    def _binary(self, instruction: str, other: Operand, dtype: DType | None = None) -> Register:
        left = self.splat(other.lanes) if isinstance(other, Register) and other.lanes > 1 else self
        return left._result(f"{instruction} {left.type} {left.name}, {left.like(other).name}", dtype)

    def _is_neutral(self, other: Operand, neutral: int) -> bool:
        return self.dtype.kind != "f" and not isinstance(other, Register) and other == neutral

    def __add__(self, other: Operand) -> Register:
        return self if self._is_neutral(other, 0) else self._binary(self._by_kind("fadd", "add", "add"), other)

    def __sub__(self, other: Operand) -> Register:
        return self if self._is_neutral(other, 0) else self._binary(self._by_kind("fsub", "sub", "sub"), other)

    def __mul__(self, other: Operand) -> Register:
        return self if self._is_neutral(other, 1) else self._binary(self._by_kind("fmul", "mul", "mul"), other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Register:
        return self.like(other) - self

    def __neg__(self) -> Register:
        return self._result(f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __truediv__(self, other: Operand) -> Register:
        """On integers it truncates, and the divisor must be neither 0 nor -1."""
        return self._binary(self._by_kind("fdiv", "sdiv", "udiv"), other)

    def __rtruediv__(self, other: float) -> Register:
        return self.like(other) / self

    def __floordiv__(self, other: Operand) -> Register:
        """For indices: neither side may be negative."""
        return self if self._is_neutral(other, 1) else self._binary("udiv", other)

    def __rfloordiv__(self, other: int) -> Register:
        return self.like(other) // self

    def __mod__(self, other: Operand) -> Register:
        """For indices: neither side may be negative."""
        return self._binary("urem", other)

    def __rmod__(self, other: int) -> Register:
        return self.like(other) % self

    def __and__(self, other: Operand) -> Register:
        return self._binary("and", other)

    def __or__(self, other: Operand) -> Register:
        return self._binary("or", other)

    def __xor__(self, other: Operand) -> Register:
        return self._binary("xor", other)

    def __invert__(self) -> Register:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Register:
        return self._binary("shl", other)

    def __rshift__(self, other: Operand) -> Register:
        return self._binary(self._by_kind("", "ashr", "lshr"), other)

    def _compare(self, relation: str, other: Operand) -> Register:
        return self._binary(self._by_kind("fcmp o", "icmp s", "icmp u") + relation, other, BOOL)

    def __lt__(self, other: Operand) -> Register:
        return self._compare("lt", other)

    def __le__(self, other: Operand) -> Register:
        return self._compare("le", other)

    def __gt__(self, other: Operand) -> Register:
        return self._compare("gt", other)

    def __ge__(self, other: Operand) -> Register:
        return self._compare("ge", other)

    def equals(self, other: Operand) -> Register:
        return self._binary(self._by_kind("fcmp oeq", "icmp eq", "icmp eq"), other, BOOL)

    def within(self, limit: Index) -> Register:
        """Whether 0 <= self < limit, in one comparison."""
        return self._binary("icmp ult", limit, BOOL)

    def any(self) -> Register:
        """Whether this condition holds in some lane."""
        return self if self.lanes == 1 else self.function.call(f"llvm.vector.reduce.or.v{self.lanes}i1", [self], BOOL)

    def select(self, if_true: Operand, if_false: Operand) -> Register:
        """Chooses by this condition. Two plain numbers are taken as indices."""
        typed = [side for side in (if_true, if_false) if isinstance(side, Register)]
        model = max(typed, key=lambda side: side.lanes) if typed else self.function.constant(0, INT64)
        model = model.splat(max(model.lanes, self.lanes))
        return model._result(f"select {self}, {model.like(if_true)}, {model.like(if_false)}")

    def at_least(self, bound: Operand) -> Register:
        """The greater of the two, in one instruction. A NaN here stays; one in `bound` is ignored."""
        return (self < bound).select(bound, self)

    def at_most(self, bound: Operand) -> Register:
        return (self > bound).select(bound, self)

    def intrinsic(self, name: str, *others: Operand) -> Register:
        """One of LLVM's elementwise intrinsics, such as sqrt, fabs, floor or copysign."""
        # Most of a kernel's instructions are these, so they go around `Function.call`.
        vector = self.type
        arguments = "".join([f", {vector} {self.like(other).name}" for other in others])
        callee = f"{vector} @llvm.{name}.{type_suffix(self.dtype, self.lanes)}"
        self.function.declarations[f"declare {callee}({vector}{f', {vector}' * len(others)})"] = None
        return self._result(f"call {callee}({vector} {self.name}{arguments})")

    def multiply_add(self, factor: Operand, addend: Operand) -> Register:
        """self * factor + addend, fused where the target can."""
        return self.intrinsic("fmuladd", factor, addend) if self.dtype.kind == "f" else self * factor + addend

    def checked(self, operation: str, other: Register) -> tuple[Register, Register]:
        """A signed add, sub or mul of indices, and whether it overflowed."""
        name = f"@llvm.s{operation}.with.overflow.i64"
        self.function.declarations[f"declare {{i64, i1}} {name}(i64, i64)"] = None
        pair = "{i64, i1} " + self.function.assign(f"call {{i64, i1}} {name}({self}, {other})")
        return self._result(f"extractvalue {pair}, 0"), self._result(f"extractvalue {pair}, 1", BOOL)

    def to(self, dtype: DTypeLike) -> Register:
        """Converts as C does. A float out of an integer's range gives some integer, and never traps."""
        ours, theirs = self.dtype, np.dtype(dtype)
        if theirs == ours:
            return self
        if theirs.kind == "b":
            return ~self.equals(0)
        if ours.kind == "f" and theirs.kind != "f":
            through = np.dtype("u8" if theirs == np.uint64 else "i4" if np.can_cast(theirs, np.int32) else "i8")
            whole = self._convert("fptoui" if through.kind == "u" else "fptosi", through)
            return whole._result(f"freeze {whole}").to(theirs)
        if ours.kind == "f":
            return self._convert("fpext" if theirs.itemsize > ours.itemsize else "fptrunc", theirs)
        if theirs.kind == "f":
            return self._convert("sitofp" if ours.kind == "i" else "uitofp", theirs)
        if ours.kind == "b" or theirs.itemsize > ours.itemsize:
            return self._convert("sext" if ours.kind == "i" else "zext", theirs)
        return self._convert("trunc", theirs) if theirs.itemsize < ours.itemsize else self.bitcast(theirs)

    def _convert(self, instruction: str, dtype: DType) -> Register:
        return self._result(f"{instruction} {self} to {type_text(dtype, self.lanes)}", dtype)

    def bitcast(self, dtype: DTypeLike) -> Register:
        """The same bits as another type, in as many lanes as they fill."""
        dtype = np.dtype(dtype)
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return self._result(f"bitcast {self} to {type_text(dtype, lanes)}", dtype, lanes)

    def splat(self, lanes: int) -> Register:
        if lanes == self.lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"expected {lanes} lanes, got {self.lanes}")
        vector = type_text(self.dtype, lanes)
        first = self.function.assign(f"insertelement {vector} poison, {self.type} {self.name}, i64 0")
        everywhere = f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return self._result(everywhere, lanes=lanes)

    def lane(self, index: int) -> Register:
        return self if self.lanes == 1 else self._result(f"extractelement {self}, i32 {index}", lanes=1)

    def with_lane(self, index: int, element: Register) -> Register:
        return element if self.lanes == 1 else self._result(f"insertelement {self}, {element}, i32 {index}")

    def shuffle(self, lanes: Sequence[int], other: Register | None = None) -> Register:
        """Picks lanes from this vector followed by `other`, or by zeros."""
        if len(lanes) == 1 and other is None:
            return self.lane(lanes[0])
        second = f"{self.type} zeroinitializer" if other is None else other
        return self._result(f"shufflevector {self}, {second}, {_mask_text(tuple(lanes))}", lanes=len(lanes))


Operand: TypeAlias = Register | float
Index: TypeAlias = Register | int


def least(first: Index, second: Index) -> Index:
    if isinstance(first, Register):
        return first.at_most(second)
    return second.at_most(first) if isinstance(second, Register) else min(first, second)


def greatest(first: Index, second: Index) -> Index:
    if isinstance(first, Register):
        return first.at_least(second)
    return second.at_least(first) if isinstance(second, Register) else max(first, second)


def join(parts: Sequence[Register]) -> Register:
    """One wide vector from a power of two of equal ones. Arithmetic on it is emitted interleaved, hiding latency."""
    if len(parts) == 1:
        return parts[0]
    low, high = join(parts[: len(parts) // 2]), join(parts[len(parts) // 2 :])
    if low.lanes == 1:
        return low.splat(2).with_lane(1, high)
    return low.shuffle(range(2 * low.lanes), high)


def split(whole: Register, parts: int) -> list[Register]:
    lanes = whole.lanes // parts
    return [whole] if parts == 1 else [whole.shuffle(range(i * lanes, (i + 1) * lanes)) for i in range(parts)]
