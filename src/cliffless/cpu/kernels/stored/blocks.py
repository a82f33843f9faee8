"""Reads a block of a panel into registers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cliffless.codegen import halves, integers
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels.stored.layout import FLOAT16, Layout
from cliffless.graph.formula import FLOAT32, DType

_HALF_WORD_BITS = 16


def excess(layout: Layout, place: int) -> int:
    """How many times too large `numbers` gives the code at this place in a word."""
    return 2 ** (place * layout.bits % _HALF_WORD_BITS) if layout.holds_integers else 1


def numbers(layout: Layout, words: Register) -> Iterator[Register]:
    """For each place in the words, what their codes stand for as float32, times that place's `excess`.

    A code is masked where it lies rather than shifted down, which saves one instruction in three.
    """
    if layout.float_code:
        yield _floats(layout, words)
        return
    half = words
    for place in range(layout.per_word):
        shift = place * layout.bits
        if layout.levels:
            yield integers.look_up(layout.levels, words >> shift)
            continue
        if shift == _HALF_WORD_BITS:
            half = words >> shift
        yield (half & (2**layout.bits - 1) * excess(layout, place)).to(FLOAT32)


def _floats(layout: Layout, words: Register) -> Register:
    if layout.bits == 32:
        return words.bitcast(FLOAT32)
    if layout.float_code == "bfloat":
        return (words.bitcast(np.uint16).to(np.int32) << 16).bitcast(FLOAT32)
    return halves.widen(words.bitcast(FLOAT16))


class Block(NamedTuple):
    """Each method gives one vector of the panel's lines."""

    layout: Layout
    start: Pointer  # to bytes

    def word_at(self, word: Index, line: Index) -> Pointer:
        return self.start.as_type(self.layout.word) + (word * self.layout.width + line)

    def words(self, word: Index, line: Index) -> Register:
        return self.word_at(word, line).load(self.layout.lanes)

    def scales(self, line: Index, lanes: int) -> Register | None:
        dtype = self.layout.scale_type
        return None if dtype is None else self._parameters(self.layout.scales_offset, dtype, line, lanes)

    def zeros(self, line: Index, lanes: int) -> Register:
        layout = self.layout
        if layout.zero_type is None:
            return self.start.function.constant(layout.shared_zero, FLOAT32, lanes)
        return self._parameters(layout.zeros_offset, layout.zero_type, line, lanes)

    def _parameters(self, offset: int, dtype: DType, line: Index, lanes: int) -> Register:
        loaded = ((self.start + offset).as_type(dtype) + line).load(lanes)
        if dtype == FLOAT16:
            return halves.widen(loaded)
        return loaded if dtype == FLOAT32 else loaded.to(np.int32).to(FLOAT32)


def weights(layout: Layout, words: Register, scales: Register | None, zeros: Register) -> Iterator[Register]:
    """For each place in the words, the weights themselves, rounded as `StoredMatrix.widened` rounds them."""
    for place, number in enumerate(numbers(layout, words)):
        if layout.holds_integers:
            number = number.multiply_add(1 / excess(layout, place), -zeros)
        yield number if scales is None else number * scales
