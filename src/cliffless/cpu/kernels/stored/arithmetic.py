"""The ways to multiply rows by codes: as floats, or as integers after rounding the rows to one byte or to three.

The depth is cut into groups, each within a block. A group's share of a result is

    scale * (step * sum(x code) - zero point * step * sum(x))

where x is a row as it is staged, and `step` is what one unit of it stands for. So the inner loop multiplies bare codes.
A staged group is a record: its elements in the order that the codes are taken in, its step, and its negated sum.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cliffless.codegen import integers
from cliffless.codegen.function import Function
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Register, type_suffix
from cliffless.codegen.targets import Target
from cliffless.cpu.kernels.stored import blocks
from cliffless.cpu.kernels.stored.layout import Layout
from cliffless.graph.formula import FLOAT32, INT32, DType

_LARGEST_STEP_COUNT = 127
_LEAST_STEP = 2.0**-120  # whose inverse is finite
_EXPONENT_BITS = 0x7F800000
DIGIT_BITS = 8


@dataclass(frozen=True)
class Arithmetic(ABC):
    layout: Layout
    element: ClassVar[DType]  # of a staged row
    longest_group: ClassVar[int]
    word: ClassVar[DType] = INT32  # of a staged row: what `update` takes in each lane
    latency: ClassVar[int] = 1  # how many sums must be under way to keep the CPU busy
    spare_registers: ClassVar[int] = 3  # that `update` needs
    digits: ClassVar[int] = 1  # of a staged element. A record has all the highest first, and then all the next.
    # For `explain`: the name of the step that stages the rows, and what it makes of their elements.
    staging: ClassVar[str]
    staged_as: ClassVar[str]

    @property
    def group(self) -> int:
        return math.gcd(self.layout.block, self.longest_group)

    @property
    def elements_bytes(self) -> int:
        return self.digits * self.group * self.element.itemsize

    @property
    def record_bytes(self) -> int:
        return self.elements_bytes + 2 * FLOAT32.itemsize

    @property
    def code_offset(self) -> int:
        """What `factors` takes off each code."""
        return 0

    def stage(self, elements: Register, record: Pointer) -> None:
        """Writes a group's record. A zero point that all blocks share is multiplied into the sum."""
        staged, step, total = self._staged(elements)
        for position, digits in enumerate(staged):
            (record.as_type(self.element) + position * self.group).store(digits)
        tail = (record + self.elements_bytes).as_type(FLOAT32)
        tail[0] = step
        is_shared = self.layout.zero_type is None
        tail[1] = total * (self.code_offset - self.layout.shared_zero) if is_shared else -total

    @abstractmethod
    def _staged(self, elements: Register) -> tuple[list[Register], Register, Register]:
        """A vector for each digit of the staged elements, their step, and their sum."""

    @abstractmethod
    def factors(self, words: Register) -> Iterator[Register]:
        """The right-hand factors in a vector of the panel's words. Each goes with the next word of a staged row."""

    @abstractmethod
    def zero(self, code: Function) -> Register: ...

    @abstractmethod
    def update(self, total: Register, row: Register, factor: Register) -> Register: ...

    @abstractmethod
    def finished(self, total: Register, step: Register, addend: Register | None) -> Register:
        """total * step + addend, as float32."""


def _sum(vector: Register) -> Register:
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = vector.shuffle(range(half)) + vector.shuffle(range(half, 2 * half))
    return vector


class Floats(Arithmetic):
    """Groups are short, so that taking off the zero point's share cancels few digits."""

    element = word = FLOAT32
    longest_group = 32
    latency = 8
    staging = "stage"
    staged_as = "floats"

    def _staged(self, elements: Register) -> tuple[list[Register], Register, Register]:
        code = elements.function
        per_word = self.layout.per_word
        factors = [1 / blocks.excess(self.layout, index % per_word) for index in range(elements.lanes)]
        return [elements * code.vector(factors, FLOAT32)], code.constant(1, FLOAT32), _sum(elements)

    def factors(self, words: Register) -> Iterator[Register]:
        return blocks.numbers(self.layout, words)

    def zero(self, code: Function) -> Register:
        return code.constant(0, FLOAT32, self.layout.lanes)

    def update(self, total: Register, row: Register, factor: Register) -> Register:
        return row.multiply_add(factor, total)

    def finished(self, total: Register, step: Register, addend: Register | None) -> Register:
        return total if addend is None else total + addend


class Integers(Arithmetic):
    """A group is rounded to whole steps from -127 to 127. One that holds a NaN or an infinity gives NaN."""

    element = np.dtype(np.int8)
    longest_group = 128
    staging = "round"
    staged_as = "bytes"

    @property
    def _codes_per_element(self) -> int:
        return 8 * self.element.itemsize // self.layout.bits

    def _step(self, largest: Register) -> Register:
        return largest * (1 / _LARGEST_STEP_COUNT)

    def _digits(self, steps: Register) -> list[Register]:
        """Each is in the low bits of its lane."""
        return [steps]

    def _staged(self, elements: Register) -> tuple[list[Register], Register, Register]:
        code = elements.function
        magnitudes = elements.bitcast(INT32) & 0x7FFFFFFF  # which are ordered as the floats are, with NaN on top
        name = f"llvm.vector.reduce.smax.{type_suffix(INT32, elements.lanes)}"
        largest = code.call(name, [magnitudes], INT32).bitcast(FLOAT32)
        step = self._step(largest).at_least(_LEAST_STEP)
        steps = integers.nearest_int32(elements * (1 / step))
        # A shift and a mask take the same place of each element of a word, so the row is put in that order.
        order = np.arange(elements.lanes).reshape(-1, 4 // self.element.itemsize, self._codes_per_element)
        lanes = order.swapaxes(1, 2).reshape(-1).tolist()
        staged = [digits.to(self.element).shuffle(lanes) for digits in self._digits(steps)]
        return staged, step, _sum(steps).to(FLOAT32) * step + (largest - largest)

    def factors(self, words: Register) -> Iterator[Register]:
        bits = self.layout.bits
        mask = sum(2**bits - 1 << shift for shift in range(0, 32, 8 * self.element.itemsize))
        for place in range(self._codes_per_element):
            yield words >> place * bits & mask

    def zero(self, code: Function) -> Register:
        return code.constant(0, INT32, self.layout.lanes)

    def finished(self, total: Register, step: Register, addend: Register | None) -> Register:
        return total.to(FLOAT32).multiply_add(step, 0 if addend is None else addend)


class Quads(Integers):
    """VNNI's dot products of four bytes."""

    latency = 4

    def update(self, total: Register, row: Register, factor: Register) -> Register:
        return integers.add_quads(total, factor, row)


class LongQuads(Quads):
    """As accurate as floats, with three of VNNI's instructions where those take four.

    An element has 23 bits, in three signed bytes. The step is a power of two, from 2 ** -22 to 2 ** -21 of the group's
    largest element. A group's sums are exact, since 32 * 15 * 2 ** 22 fits int32.
    """

    longest_group = 32
    digits = 3
    staging = "split"
    staged_as = "integers of three bytes"

    def _step(self, largest: Register) -> Register:
        return (largest.bitcast(INT32) & _EXPONENT_BITS).bitcast(FLOAT32) * 2.0**-21

    def _digits(self, steps: Register) -> list[Register]:
        signed_bytes = (steps + 0x808080) ^ 0x808080  # a byte that reads as negative carries one into the next
        return [signed_bytes >> DIGIT_BITS * position for position in reversed(range(self.digits))]


class SignedQuads(Quads):
    """Arm's dot products, which take both factors as signed."""

    @property
    def code_offset(self) -> int:
        return 128 if self.layout.bits == 8 else 0

    def factors(self, words: Register) -> Iterator[Register]:
        return iter([words ^ 0x80808080]) if self.code_offset else super().factors(words)


class SmallQuads(Integers):
    """For any x86, and codes of up to 4 bits. A group's sums fit int16: 16 products of at most 15 * 127."""

    longest_group = 32
    spare_registers = 4

    def zero(self, code: Function) -> Register:
        return code.constant(0, np.int16, 2 * self.layout.lanes)

    def update(self, total: Register, row: Register, factor: Register) -> Register:
        return integers.add_byte_pairs(total, factor, row)

    def finished(self, total: Register, step: Register, addend: Register | None) -> Register:
        wide = integers.add_pairs(super().zero(total.function), total, total.like(1))
        return super().finished(wide, step, addend)


class Pairs(Integers):
    """For any x86, and codes of 8 bits, whose products `pmaddubsw` would saturate."""

    element = np.dtype(np.int16)
    spare_registers = 4

    def update(self, total: Register, row: Register, factor: Register) -> Register:
        return integers.add_pairs(total, factor, row)


def choose_arithmetic(layout: Layout, target: Target, multiplies_bytes: bool) -> Arithmetic:
    if not layout.holds_integers:
        return Floats(layout)
    has_quads = integers.quad_type(target) is not None
    if not multiplies_bytes:
        # Wider codes would overflow a group's sums, and shorter groups would not pay for scaling them.
        suits_long_quads = layout.bits <= 4 and layout.block % LongQuads.longest_group == 0
        return LongQuads(layout) if has_quads and not target.is_arm and suits_long_quads else Floats(layout)
    if has_quads:
        return SignedQuads(layout) if target.is_arm else Quads(layout)
    if target.is_arm:
        return Floats(layout)
    return SmallQuads(layout) if layout.bits <= 4 else Pairs(layout)
