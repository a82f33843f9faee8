"""Typed pointers: vector loads and stores that never touch a byte past their count, and atomics."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from cliffless.codegen.registers import BOOL, INT64, DType, Index, Register, join, type_suffix, type_text

if TYPE_CHECKING:
    from cliffless.codegen.function import Function

_BYTE = np.dtype(np.uint8)
_WIDEST_SHUFFLED_STRIDE = 4


class Pointer:
    """`pointer + n` moves by n elements. A bool takes a byte."""

    __slots__ = ("dtype", "function", "name")
    type = "ptr"

    def __init__(self, function: Function, name: str, dtype: DType):
        self.function, self.name, self.dtype = function, name, dtype

    def __str__(self) -> str:
        return f"ptr {self.name}"

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, Register):
            index = f"{offset.type} {offset.name}"
        elif offset == 0:
            return self
        else:
            index = f"i64 {int(offset)}"
        element = "i8" if self.dtype.kind == "b" else type_text(self.dtype)
        name = self.function.assign(f"getelementptr {element}, ptr {self.name}, {index}")
        return Pointer(self.function, name, self.dtype)

    def as_type(self, dtype: DTypeLike) -> Pointer:
        return Pointer(self.function, self.name, np.dtype(dtype))

    @property
    def address(self) -> Register:
        return Register(self.function, self.function.assign(f"ptrtoint {self} to i64"), INT64)

    def afresh(self) -> Pointer:
        """The same address, hidden from LLVM. It would move loads out of a loop even if it then had to spill them."""
        name = self.function.assign(f'call ptr asm sideeffect "", "=r,0"({self}) nounwind')
        return Pointer(self.function, name, self.dtype)

    def only_if(self, condition: Register, otherwise: Pointer) -> Pointer:
        return Pointer(self.function, self.function.assign(f"select {condition}, {self}, {otherwise}"), self.dtype)

    def _needs_mask(self, lanes: int, count: Index) -> bool:
        """A known count goes in pieces that are powers of two, unless AVX-512's masks can take several at once."""
        if isinstance(count, Register):
            return True
        return self.function.target.vector_bytes == 64 and count < lanes and count.bit_count() > 1

    def _mask(self, lanes: int, count: Index) -> Register:
        if not isinstance(count, Register):
            return self.function.vector([lane < count for lane in range(lanes)], BOOL)
        return self.function.vector(range(lanes), np.int32) < count.at_most(lanes).to(np.int32)

    def load(self, lanes: int = 1, count: Index | None = None) -> Register:
        """A vector whose first `count` lanes come from memory, and whose others are zero."""
        function = self.function
        if self.dtype == BOOL:
            return self.as_type(_BYTE).load(lanes, count).to(BOOL)
        if count is not None and self._needs_mask(lanes, count):
            return self.load_where(self._mask(lanes, count))
        if isinstance(count, int) and count < lanes:
            part = self.load(count)
            if count == 1:
                return function.constant(0, self.dtype, lanes).with_lane(0, part)
            return part.shuffle([min(lane, count) for lane in range(lanes)])
        name = function.assign(f"load {type_text(self.dtype, lanes)}, {self}, align 1")
        return Register(function, name, self.dtype, lanes)

    def load_where(self, mask: Register) -> Register:
        """A vector that is zero in the lanes that the mask leaves out, whose memory is not touched."""
        lanes = mask.lanes
        arguments: list[Register | Pointer] = [self, mask, self.function.constant(0, self.dtype, lanes)]
        return self.function.call(f"llvm.masked.load.{type_suffix(self.dtype, lanes)}.p0", arguments, self.dtype, lanes)

    def store(self, value: Register, count: Index | None = None) -> None:
        """Writes the first `count` lanes."""
        if value.dtype != self.dtype:
            raise TypeError(f"cannot store {value.dtype} through a pointer to {self.dtype}")
        if self.dtype == BOOL:
            self.as_type(_BYTE).store(value.to(_BYTE), count)
        elif count is not None and self._needs_mask(value.lanes, count):
            name = f"llvm.masked.store.{type_suffix(self.dtype, value.lanes)}.p0"
            self.function.call_void(name, [value, self, self._mask(value.lanes, count)])
        else:
            part = value.shuffle(range(count)) if isinstance(count, int) and count < value.lanes else value
            self.function.emit(f"store {part}, {self}, align 1")

    def load_strided(self, lanes: int, stride: Index, count: Index | None = None) -> Register:
        """Like `load`, from elements `stride` apart. Lanes past `count` hold anything."""
        if not isinstance(stride, Register) and stride in (0, 1):
            return self.load(lanes, count) if stride else self.load().splat(lanes)
        if isinstance(stride, int) and stride == -1 and count is None and lanes > 1:
            return (self + (1 - lanes)).load(lanes).shuffle(range(lanes)[::-1])
        if isinstance(stride, int) and 1 < stride <= _WIDEST_SHUFFLED_STRIDE and count is None and lanes > 1:
            # Whole vectors and a shuffle; the last vector is moved back so as to end on the last element.
            starts = [min(part * lanes, (lanes - 1) * (stride - 1)) for part in range(_WIDEST_SHUFFLED_STRIDE)]
            parts = [min(lane * stride // lanes, stride - 1) for lane in range(lanes)]
            picks = [part * lanes + lane * stride - starts[part] for lane, part in enumerate(parts)]
            return join([(self + start).load(lanes) for start in starts]).shuffle(picks)
        result = self.function.constant(0, self.dtype, lanes)
        for lane, offset in enumerate(_lane_offsets(lanes, stride, count)):
            result = result.with_lane(lane, (self + offset).load())
        return result

    def store_strided(self, value: Register, stride: Index, count: Index | None = None) -> None:
        if not isinstance(stride, Register) and stride == 1:
            self.store(value, count)
            return
        # Spare lanes land on the last element, and going backwards lets the right lane overwrite them.
        for lane, offset in reversed(list(enumerate(_lane_offsets(value.lanes, stride, count)))):
            (self + offset).store(value.lane(lane))

    def __getitem__(self, offset: Index) -> Register:
        return (self + offset).load()

    def __setitem__(self, offset: Index, value: Register | float) -> None:
        (self + offset).store(value if isinstance(value, Register) else self.function.constant(value, self.dtype))

    def prefetch(self, level: int = 1) -> None:
        """Asks for this line in cache `level`. Any address is allowed."""
        hints = [self.function.constant(number, np.int32) for number in (0, 4 - level, 1)]
        self.function.call_void("llvm.prefetch.p0", [self, *hints])

    def atomic_load(self) -> Register:
        return Register(self.function, self.function.assign(f"load atomic i64, {self} seq_cst, align 8"), INT64)

    def atomic_store(self, value: Index) -> None:
        """Publishes `value`, and everything written before it."""
        self.function.emit(f"store atomic {self.function.index(value)}, {self} release, align 8")

    def atomic_update(self, operation: str, value: Index) -> Register:
        """Applies add, sub or xchg, and returns the old value."""
        name = self.function.assign(f"atomicrmw {operation} {self}, {self.function.index(value)} seq_cst")
        return Register(self.function, name, INT64)

    def compare_and_swap(self, expected: Index, value: Index) -> Register:
        function = self.function
        pair = function.assign(f"cmpxchg {self}, {function.index(expected)}, {function.index(value)} seq_cst seq_cst")
        return Register(function, function.assign(f"extractvalue {{i64, i1}} {pair}, 1"), BOOL)


def _lane_offsets(lanes: int, stride: Index, count: Index | None) -> list[Index]:
    if isinstance(count, Register):
        return [(count - 1).at_most(lane) * stride for lane in range(lanes)]
    return [stride * lane if lane else 0 for lane in range(lanes if count is None else min(count, lanes))]
