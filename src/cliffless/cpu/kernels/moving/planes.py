"""The ways to copy a plane of elements. Each suits some strides, and knows only how wide an element is."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from cliffless.codegen.function import Function, Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import INT64, Register, join
from cliffless.cpu.kernels.loops import overlapping
from cliffless.cpu.kernels.transposing import riffled, transposed_by_zips
from cliffless.cpu.kernels.writer import CACHE_LINE

SHUFFLE_BYTES = 16  # every target shuffles this many bytes freely, and wider vectors only by whole words
MOST_LISTED = 256  # elements of a plane that is copied by a list of offsets
_UNROLLED = 4


class Axis(NamedTuple):
    """The strides are in elements."""

    size: Register
    destination: Register
    source: Register


class Plane(NamedTuple):
    destination: Pointer
    source: Pointer
    columns: Axis
    rows: Axis


class Way(Hashable, Protocol):
    @property
    def name(self) -> str: ...

    def suits(self, columns: Axis, rows: Axis) -> Register:
        """Whether it can copy this plane, given that the destination's columns are contiguous."""

    def emit(self, code: Function, plane: Plane) -> None: ...


@contextmanager
def _each_row(code: Function, plane: Plane) -> Iterator[tuple[Pointer, Pointer]]:
    with code.loop(0, plane.rows.size) as row:
        yield plane.destination + row * plane.rows.destination, plane.source + row * plane.rows.source


@dataclass(frozen=True)
class Runs:
    """Each row is a contiguous run of the source (a step of 1), or one element of it repeated (a step of 0)."""

    step: int

    @property
    def name(self) -> str:
        return "runs" if self.step else "fills"

    def suits(self, columns: Axis, rows: Axis) -> Register:
        return columns.source.equals(self.step) & (columns.size > 1)

    def emit(self, code: Function, plane: Plane) -> None:
        width = plane.columns.size
        widest = code.target.vector_bytes // plane.source.dtype.itemsize
        # A short row is two moves that overlap, of the widest vector that fits in it.
        for lanes in (1 << power for power in range(1, widest.bit_length())):
            with code.when(width <= 2 * lanes):
                with _each_row(code, plane) as (destination, source):
                    for column in (0, width - lanes):
                        (destination + column).store((source + column * self.step).load_strided(lanes, self.step))
                code.return_value()
        with _each_row(code, plane) as (destination, source), overlapping(code, width, 2 * widest) as start:
            (destination + start).store((source + start * self.step).load_strided(2 * widest, self.step))


@dataclass(frozen=True)
class Interleave:
    """A few contiguous columns become packed rows, as when the planes of a picture become its pixels."""

    columns: int
    lanes: int

    @property
    def name(self) -> str:
        return f"interleave{self.columns}"

    def suits(self, columns: Axis, rows: Axis) -> Register:
        is_packed = columns.size.equals(self.columns) & rows.destination.equals(self.columns)
        return is_packed & rows.source.equals(1) & (rows.size >= self.lanes)

    def emit(self, code: Function, plane: Plane) -> None:
        count, lanes = self.columns, self.lanes
        starts = [plane.source + plane.columns.source * column for column in range(count)]
        with overlapping(code, plane.rows.size, lanes) as row:
            vectors = [(start + row).load(lanes) for start in starts]
            if count % 2:
                picks = [column * lanes + lane for lane in range(lanes) for column in range(count)]
                packed = join([*vectors, vectors[0]]).shuffle(picks)  # the spare makes a power of two
            else:
                packed = join(riffled(vectors, count.bit_length() - 1))
            (plane.destination + row * count).store(packed)


@dataclass(frozen=True)
class Deinterleave:
    """Packed columns become a few contiguous rows, as when the pixels of a picture become its planes."""

    rows: int  # a power of two
    lanes: int

    @property
    def name(self) -> str:
        return f"deinterleave{self.rows}"

    def suits(self, columns: Axis, rows: Axis) -> Register:
        is_packed = rows.size.equals(self.rows) & columns.source.equals(self.rows)
        return is_packed & rows.source.equals(1) & (columns.size >= self.lanes)

    def emit(self, code: Function, plane: Plane) -> None:
        count, lanes = self.rows, self.lanes
        with overlapping(code, plane.columns.size, lanes) as column:
            vectors = [(plane.source + (column * count + part * lanes)).load(lanes) for part in range(count)]
            for row, vector in enumerate(riffled(vectors, lanes.bit_length() - 1)):
                (plane.destination + (plane.rows.destination * row + column)).store(vector)


@dataclass(frozen=True)
class Stepping:
    """A row takes every second, third or fourth element of the source, or runs backwards."""

    step: int
    lanes: int

    @property
    def name(self) -> str:
        return "backwards" if self.step == -1 else f"step{self.step}"

    def suits(self, columns: Axis, rows: Axis) -> Register:
        return columns.source.equals(self.step) & (columns.size >= self.lanes)

    def emit(self, code: Function, plane: Plane) -> None:
        lanes = self.lanes
        with _each_row(code, plane) as (destination, source), overlapping(code, plane.columns.size, lanes) as column:
            (destination + column).store((source + column * self.step).load_strided(lanes, self.step))


@dataclass(frozen=True)
class Squares:
    """A transposition in registers, by tiles of `side` rows and `lanes` columns."""

    side: int
    lanes: int

    @property
    def name(self) -> str:
        return f"squares{self.side}x{self.lanes}"

    def suits(self, columns: Axis, rows: Axis) -> Register:
        return rows.source.equals(1) & (rows.size >= self.side) & (columns.size >= self.lanes)

    def emit(self, code: Function, plane: Plane) -> None:
        side, lanes = self.side, self.lanes
        height, stride = plane.rows.size, plane.columns.source
        line = CACHE_LINE // plane.source.dtype.itemsize
        with overlapping(code, plane.columns.size, lanes) as left:
            starts = [plane.source + (left + lane) * stride for lane in range(lanes)]
            # The next box's lines are too many streams for the hardware to follow.
            with code.when((stride > 2 * height) & (plane.columns.size > 16)), code.loop(0, height, line) as row:
                for start in starts:
                    (start + (height + row)).prefetch(level=2)
            with overlapping(code, height, side) as top:
                pieces = [(start + top).load(side) for start in starts]
                squares = [join(pieces[index::side]) for index in range(side)]
                for below, vector in enumerate(transposed_by_zips(squares)):
                    place = plane.destination + ((top + below) * plane.rows.destination + left)
                    place.store(vector)
                    # The destination's rows are too many streams as well. Narrow tiles would ask for a line too often.
                    if 2 * lanes >= line:
                        (place + 2 * line).prefetch()


@dataclass(frozen=True)
class Singles:
    """One element at a time, along the longer side. It copies any plane."""

    name = "singles"

    def suits(self, columns: Axis, rows: Axis) -> Register:
        return columns.size > 0

    def emit(self, code: Function, plane: Plane) -> None:
        is_tall = (plane.rows.size > plane.columns.size) & (plane.columns.size < 4 * _UNROLLED)
        inner = Axis(*map(is_tall.select, plane.rows, plane.columns))
        outer = Axis(*map(is_tall.select, plane.columns, plane.rows))
        whole = inner.size // _UNROLLED * _UNROLLED
        with _each_row(code, plane._replace(rows=outer)) as pointers:
            destination, source = map(Variable, pointers)
            for start, stop, step in (0, whole, _UNROLLED), (whole, inner.size, 1):
                with code.loop(start, stop, step):
                    for index in range(step):
                        destination.value[inner.destination * index] = source.value[inner.source * index]
                    destination.value += inner.destination * step
                    source.value += inner.source * step


def copy_by_list(code: Function, plane: Plane, middle: Axis) -> None:
    """Each row is itself a tiny plane, `middle` by the columns. Going through it in order suits the caches."""
    width = plane.columns.size
    offsets = code.stack(INT64, MOST_LISTED)
    with code.loop(0, middle.size) as line, code.loop(0, width) as column:
        offsets[line * width + column] = line * middle.source + column * plane.columns.source
    # Both axes are longer than 1, so there are at least four elements.
    with _each_row(code, plane) as (destination, source), overlapping(code, middle.size * width, 4) as first:
        (destination + first).store(join([source[offsets[first + lane]] for lane in range(4)]))
