"""The two ways to walk lines: with vectors along one, or across several."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels.epilogue import Epilogue, Sum
from cliffless.cpu.kernels.lines.job import Job, Term, itself
from cliffless.cpu.kernels.loops import vectors
from cliffless.cpu.kernels.tensors.folding import COMBINE, fold, identity, only_real, reduce_row
from cliffless.cpu.kernels.writer import CACHE_LINE, Kernel
from cliffless.graph.formula import DType


class Stretch(NamedTuple):
    """The elements of one load."""

    offset: Register
    position: Register  # of the first of them, along its line
    lanes: int
    real: Index | None = None


Reader = Callable[[Stretch], Register]


@dataclass
class Walker(ABC):
    """`Lines` in memory. A walker may cover only a part of each line, which begins at position `start`."""

    code: Kernel
    job: Job
    source: Pointer
    results: Pointer  # laid out like the source; terms are kept there too
    start: Index
    length: Index

    @abstractmethod
    def _combine(self, operation: str, dtype: DType, term: Reader, *, stores: bool = False) -> Register: ...

    @abstractmethod
    def _stretches(self) -> Iterator[Stretch]: ...

    @abstractmethod
    def _lane_positions(self, lanes: int) -> Register:
        """How far along its line each lane lies, from the first lane."""

    @abstractmethod
    def store_totals(self, pointer: Pointer, totals: Register) -> None: ...

    @abstractmethod
    def load_totals(self, pointer: Pointer, operation: str) -> Register:
        """What a fold by `operation` returned, from where it was stored."""

    def _load(self, stretch: Stretch) -> Register:
        return (self.source + stretch.offset).load(stretch.lanes, stretch.real).to(self.job.dtype)

    def _store(self, stretch: Stretch, vector: Register) -> None:
        (self.results + stretch.offset).store(vector, stretch.real)

    def count(self) -> Register:
        return self.code.argument(self.job.source.shape[1]).to(self.job.dtype)

    def fold(self, operation: str, term: Term = itself, *, keep: bool = False) -> Register:
        def compute(stretch: Stretch) -> Register:
            vector = term(self._load(stretch))
            if keep:
                (self.results + stretch.offset).store(vector, stretch.real)
            return vector

        totals = self._combine(operation, self.job.dtype, compute, stores=keep)
        if keep:
            self.source = self.results
        return totals

    def first(self, matches: Term, *, backwards: bool = False) -> Register:
        dtype = self.job.position_type

        def position(stretch: Stretch) -> Register:
            positions = self._lane_positions(stretch.lanes) + (stretch.position + self.start).to(dtype)
            if backwards:
                positions = self.code.argument(self.job.source.shape[1] - 1).to(dtype) - positions
            return matches(self._load(stretch)).select(positions, np.iinfo(dtype).max)

        return self._combine("min", dtype, position)

    def write(self, term: Term) -> None:
        for stretch in self._stretches():
            self._store(stretch, term(self._load(stretch)))


@dataclass
class Row(Walker):
    """One line whose elements are neighbours. Its totals are single numbers."""

    epilogue: Epilogue | None = None  # takes what is written, in place of `results`

    def _combine(self, operation: str, dtype: DType, term: Reader, *, stores: bool = False) -> Register:
        return reduce_row(
            self.code, operation, dtype, self.length, lambda index, *lanes: term(Stretch(index, index, *lanes))
        )

    def _stretches(self) -> Iterator[Stretch]:
        lanes = self.code.target.lanes(self.job.dtype)
        for index, real in vectors(self.code, self.length, lanes):
            yield Stretch(index, index, lanes, real)

    def _lane_positions(self, lanes: int) -> Register:
        return self.code.vector(range(lanes), self.job.position_type)

    def _store(self, stretch: Stretch, vector: Register) -> None:
        if self.epilogue:
            self.epilogue.at(0, stretch.offset).store([Sum(vector, 0, 0, stretch.real)])
        else:
            super()._store(stretch, vector)

    def store_totals(self, pointer: Pointer, totals: Register) -> None:
        pointer.store(totals.to(pointer.dtype))

    def load_totals(self, pointer: Pointer, operation: str) -> Register:
        return pointer.load()


@dataclass
class Panel(Walker):
    """As many neighbouring lines as there are lanes. Its totals have a lane for each."""

    lanes: int
    pitch: Index  # from one element of a line to the next

    def _stretch(self, step: Register) -> Stretch:
        return Stretch(step * self.pitch, step, self.lanes)

    def _combine(self, operation: str, dtype: DType, term: Reader, *, stores: bool = False) -> Register:
        nothing = identity(self.code, operation, dtype, self.lanes)
        return fold(self.code, operation, nothing, 0, self.length, 1, lambda step: term(self._stretch(step)))

    def _stretches(self) -> Iterator[Stretch]:
        with self.code.loop(0, self.length) as step:
            yield self._stretch(step)

    def _lane_positions(self, lanes: int) -> Register:
        return self.code.constant(0, self.job.position_type, lanes)

    def store_totals(self, pointer: Pointer, totals: Register) -> None:
        pointer.store(totals.to(pointer.dtype))

    def load_totals(self, pointer: Pointer, operation: str) -> Register:
        return pointer.load(self.lanes)


@dataclass
class Columns(Panel):
    """A panel that may have fewer lines than lanes.

    If those are all the lines of a slab, each load takes 2 ** `doublings` elements of each, and so fills its lanes.
    """

    columns: Register
    doublings: Register

    def _stretch(self, step: Register) -> Stretch:
        position = step << self.doublings
        return Stretch(position * self.pitch, position, self.lanes)

    def _partial_stretch(self, step: Register) -> Stretch:
        stretch = self._stretch(step)
        rows = (self.code.index(self.length) - stretch.position).at_most(self._rows_together)
        return stretch._replace(real=rows * self.columns)

    @property
    def _rows_together(self) -> Register:
        return self.code.index(1) << self.doublings

    def _steps(self) -> tuple[Register, Register]:
        """How many loads fill all their lanes, and how many there are in all."""
        length = self.code.index(self.length)
        is_full = (self.columns << self.doublings).equals(self.lanes)
        return is_full.select(length >> self.doublings, 0), (length + self._rows_together - 1) >> self.doublings

    def _overreaching_steps(self) -> Register:
        """How many loads may fill their spare lanes from the next one's elements, which no total then takes in."""
        ends_in_next = (self.columns + self.pitch) << self.doublings >= self.lanes
        return ends_in_next.select((self.code.index(self.length) >> self.doublings) - 1, 0)

    def _load(self, stretch: Stretch) -> Register:
        if not self.job.operation:  # the next panel's elements, which are too many streams for the hardware to follow
            for lane in range(0, self.lanes, CACHE_LINE // self.source.dtype.itemsize):
                (self.source + (stretch.offset + (self.lanes + lane))).prefetch(level=2)
        return super()._load(stretch)

    def _combine(self, operation: str, dtype: DType, term: Reader, *, stores: bool = False) -> Register:
        def partial_term(step: Register) -> Register:
            stretch = self._partial_stretch(step)
            return only_real(operation, term(stretch), stretch.real)

        code = self.code
        full, steps = self._steps()
        if not stores:
            full = full.at_least(self._overreaching_steps())
        totals = identity(code, operation, dtype, self.lanes)
        totals = fold(code, operation, totals, 0, full, 1, lambda step: term(self._stretch(step)))
        return self._across_rows(operation, fold(code, operation, totals, full, steps, 1, partial_term))

    def _across_rows(self, operation: str, totals: Register) -> Register:
        """Combines the lanes that belong to one line, and leaves the result in each of them."""
        width = self.columns << self.doublings
        twice = self.code.stack(totals.dtype, 2 * self.lanes)  # two copies in a row, from which a load rotates
        combined = Variable(totals)
        with self.code.loop(0, self.doublings) as done:
            twice.store(combined.value)
            (twice + width).store(combined.value)
            combined.value = COMBINE[operation](combined.value, (twice + (width >> done + 1)).load(self.lanes))
        return combined.value

    def _stretches(self) -> Iterator[Stretch]:
        full, steps = self._steps()
        with self.code.loop(0, full) as step:
            yield self._stretch(step)
        with self.code.loop(full, steps) as step:
            yield self._partial_stretch(step)

    def _lane_positions(self, lanes: int) -> Register:
        # No target divides vectors of integers, and floats this small divide exactly enough.
        quotients = self.code.vector(range(lanes), np.float32) / self.columns.to(np.float32)
        return quotients.to(np.int32).to(self.job.position_type)

    def store_totals(self, pointer: Pointer, totals: Register) -> None:
        for is_full in self.code.either(self.columns.equals(self.lanes)):
            pointer.store(totals.to(pointer.dtype), None if is_full else self.columns)

    def load_totals(self, pointer: Pointer, operation: str) -> Register:
        return self._across_rows(operation, only_real(operation, pointer.load(self.lanes, self.columns), self.columns))
