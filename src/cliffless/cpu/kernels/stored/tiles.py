"""Multiplies staged rows by a panel, taking the codes apart in registers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import add

import numpy as np

from cliffless.codegen.function import Function, Routine, Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.codegen.targets import Target
from cliffless.cpu.kernels.loops import widths
from cliffless.cpu.kernels.stored.arithmetic import DIGIT_BITS, Arithmetic
from cliffless.cpu.kernels.stored.blocks import Block
from cliffless.cpu.kernels.writer import CACHE_LINE
from cliffless.graph.formula import FLOAT32

_LEAST_SHARERS = 2  # of the prefetches
_UNROLL = 8  # words of a staged row in one trip of the inner loop
_Sums = list[list[list[Variable[Register]]]]  # by row, vector and chain


def fitting_sums(arithmetic: Arithmetic, target: Target) -> int:
    """How many sums as wide as a panel the registers hold, beside one word of the panel."""
    return (target.registers - arithmetic.spare_registers) // arithmetic.layout.vectors - 1


@dataclass(frozen=True)
class Tiles:
    """Tiles of these heights, which end in 1, across a whole panel."""

    arithmetic: Arithmetic
    heights: tuple[int, ...]
    target: Target
    is_unpacked: bool = False  # whether the panel has a byte for each code, in the order of the staged rows

    @property
    def _group_words(self) -> int:
        """The words of a record for each digit."""
        return self.arithmetic.elements_bytes // self.arithmetic.digits // 4

    @property
    def _factors_per_word(self) -> int:
        arithmetic = self.arithmetic
        return 1 if self.is_unpacked else arithmetic.layout.per_word * arithmetic.element.itemsize // 4

    @property
    def trip_words(self) -> int:
        """How many words of a staged row the inner loop takes at a time."""
        return max(min(_UNROLL, self._group_words), self._factors_per_word)

    @property
    def trips_per_block(self) -> int:
        layout = self.arithmetic.layout
        return layout.block // self.arithmetic.group * self._group_words // self.trip_words

    def passes(self, count: Register) -> Index:
        """How many tiles cover `count` rows."""
        return sum(((stop - start) // height for start, stop, height in widths(count, self.heights)), 0)

    def block_at(self, panel: Pointer, index: Index) -> Block:
        layout = self.arithmetic.layout
        layout = layout.as_bytes() if self.is_unpacked else layout
        return Block(layout, panel + index * layout.block_bytes)

    def emit(
        self,
        rows: Pointer,
        stride: Index,
        count: Register,
        panel: Pointer,
        blocks: Index,
        sums: Pointer,
        ahead: Pointer,
    ) -> None:
        """Adds the products of `count` rows with some blocks to `sums`.

        Several tiles read the panel again and again, so they prefetch as many blocks from `ahead`. One tile reads a
        plain stream, which the hardware does best.
        """
        code = panel.function
        layout = self.arithmetic.layout
        passes = code.index(self.passes(count))
        trips = passes * self.trips_per_block
        pace = (passes >= _LEAST_SHARERS).select((trips + (layout.block_bytes - 1)) // trips, 0)
        position = Variable(ahead)
        for start, stop, height in widths(count, self.heights):
            with code.loop(start, stop, height) as top, code.loop(0, blocks) as index:
                groups = layout.block // self.arithmetic.group
                with code.loop(0, groups) as group:
                    first = rows + (top * stride + (index * groups + group) * self.arithmetic.record_bytes)
                    records = [first + stride * row for row in range(height)]
                    block = self.block_at(panel, index)
                    totals = self._group_sums(records, block, group, position, pace)
                    self._add_scaled(totals, records, block, sums + top * layout.width)

    def _group_sums(
        self, records: Sequence[Pointer], block: Block, group: Register, ahead: Variable[Pointer], pace: Register
    ) -> list[list[Register]]:
        code = group.function
        arithmetic = self.arithmetic
        layout = arithmetic.layout
        # Digits go side by side where codes are taken apart in registers, so that this is done once.
        side_by_side = 1 if self.is_unpacked else arithmetic.digits
        lines = len(records) * side_by_side
        chains = min(math.ceil(arithmetic.latency / (lines * layout.vectors)), self.trip_words)
        zero = arithmetic.zero(code)
        sums = [[[Variable(zero) for _ in range(chains)] for _ in range(layout.vectors)] for _ in range(lines)]
        with code.loop(0, self._group_words, self.trip_words) as word:
            with code.when(pace > 0):
                for line in range(math.ceil(layout.block_bytes / self.trips_per_block / CACHE_LINE / _LEAST_SHARERS)):
                    (ahead.value + line * CACHE_LINE).prefetch(level=2)
                ahead.value += pace
            words = [record.as_type(arithmetic.word) + word for record in records]
            first_word = (group * self._group_words + word) // self._factors_per_word
            if side_by_side == arithmetic.digits:
                digits = [row + digit * self._group_words for row in words for digit in range(side_by_side)]
                self._trip(sums, digits, block, first_word)
            else:
                self._trips_by_digit(sums, words, block, first_word)
        totals = [[reduce(add, (chain.value for chain in chains)) for chains in line] for line in sums]
        by_row = [totals[first : first + side_by_side] for first in range(0, lines, side_by_side)]
        return [[reduce(_append_digit, digits) for digits in zip(*row)] for row in by_row]

    def _trips_by_digit(self, sums: _Sums, rows: Sequence[Pointer], block: Block, first_word: Index) -> None:
        """The digits take turns in the same sums, the highest first."""
        assert self.trip_words == self._group_words
        code = block.start.function
        word = Variable(code.index(0))
        with code.forever():
            again = block._replace(start=block.start.afresh())
            self._trip(sums, [row + word.value for row in rows], again, first_word)
            word.value += self._group_words
            code.leave_if(word.value.equals(self.arithmetic.digits * self._group_words))
            for chain in (chain for line in sums for chains in line for chain in chains):
                chain.value <<= DIGIT_BITS

    def _factors(self, block: Block, first_word: Index) -> Iterator[Sequence[Register]]:
        """For each word of a trip, the right-hand factors across the panel."""
        layout = block.layout
        for word in range(self.trip_words // self._factors_per_word):
            words = [block.words(first_word + word, vector * layout.lanes) for vector in range(layout.vectors)]
            yield from [words] if self.is_unpacked else zip(*map(self.arithmetic.factors, words))

    def _trip(self, sums: _Sums, rows: Sequence[Pointer], block: Block, first_word: Index) -> None:
        lanes = block.layout.lanes
        by_lane = self.target.multiplies_by_lane
        held: list[Register] = []
        for step, factors in enumerate(self._factors(block, first_word)):
            if by_lane and step % lanes == 0:
                held = [(row + step).load(lanes, self.trip_words - step) for row in rows]
            for index, row in enumerate(rows):
                left = held[index].shuffle([step % lanes] * lanes) if by_lane else row[step].splat(lanes)
                for chains, factor in zip(sums[index], factors):
                    chain = chains[step % len(chains)]
                    chain.value = self.arithmetic.update(chain.value, left, factor)

    def _add_scaled(
        self, totals: list[list[Register]], records: Sequence[Pointer], block: Block, sums: Pointer
    ) -> None:
        arithmetic = self.arithmetic
        layout = block.layout
        lanes = layout.lanes
        all_scales = [block.scales(vector * lanes, lanes) for vector in range(layout.vectors)]
        for row, (record, vectors) in enumerate(zip(records, totals)):
            tail = (record + arithmetic.elements_bytes).as_type(FLOAT32)
            step = tail[0].splat(lanes)
            negated_sum = tail[1].splat(lanes)
            for vector, (total, scales) in enumerate(zip(vectors, all_scales)):
                line = vector * lanes
                addend = negated_sum if layout.holds_integers else None
                if layout.zero_type is not None:
                    addend = negated_sum * (block.zeros(line, lanes) - arithmetic.code_offset)
                share = arithmetic.finished(total, step, addend)
                place = sums + (row * layout.width + line)
                so_far = place.load(lanes)
                place.store(share + so_far if scales is None else share.multiply_add(scales, so_far))


def _append_digit(higher: Register, lower: Register) -> Register:
    return (higher << DIGIT_BITS) + lower


@lru_cache(64)
def tiles_routine(tiles: Tiles) -> Routine:
    """`Tiles.emit` as a routine with the same arguments. It serves every layer that has this layout."""
    code = Function(f"stored_tiles_{tiles.arithmetic.layout}", tiles.target, 7)
    rows, stride, count, panel, blocks, sums, ahead = code.parameters
    rows_start, panel_start, ahead_start = (code.pointer_to(address, np.uint8) for address in (rows, panel, ahead))
    tiles.emit(rows_start, stride, count, panel_start, blocks, code.pointer_to(sums, FLOAT32), ahead_start)
    return code.finish()
