"""The routine that copies a box: it merges axes as the run's strides allow, and picks a way for their planes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from cliffless.codegen.function import Function, Routine, Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import INT64, Index, Register
from cliffless.codegen.targets import Target
from cliffless.cpu.kernels.moving.planes import (
    MOST_LISTED,
    SHUFFLE_BYTES,
    Axis,
    Deinterleave,
    Interleave,
    Plane,
    Runs,
    Singles,
    Squares,
    Stepping,
    Way,
    copy_by_list,
)
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim, Shape, nominal

LARGEST_BOX = 2**16  # elements
_MOST_AXES = LARGEST_BOX.bit_length() + 1  # since axes of one element are dropped
_AMPLE_PLANE = 64  # elements, which outweigh a call
_SHUFFLED = (2, 3, 4)  # the counts of columns, and the steps, that have shuffles of their own


def ways_for(target: Target, itemsize: int, shape: Shape, strides: Shape) -> tuple[Way, ...]:
    """The ways that may suit a source with these strides, the best first. Axes go from the destination's innermost."""
    # A run's innermost axis is the first that is longer than 1.
    leading = next((axis + 1 for axis, size in enumerate(shape) if sizes.equal(size, 1) == 0), len(shape))
    widths, steps = shape[:leading], strides[:leading]
    moving = [abs(nominal(stride)) for stride in strides if stride != 0]
    turns = moving != sorted(moving)
    lanes = (target.vector_bytes if itemsize >= 4 else SHUFFLE_BYTES) // itemsize
    narrow = [count for count in (4, 8) if count * itemsize < SHUFFLE_BYTES]  # too few for the widest squares
    ways: list[Way] = []
    if turns or (strides[0] == 0 and isinstance(shape[0], int)):
        ways += [Interleave(count, lanes) for count in sorted({*_SHUFFLED, *narrow}) if _may_be(widths, count)]
    ways += [Runs(1)] if _may_be(steps, 1) else []
    ways += [Runs(0)] if _may_be(steps, 0) else []
    if turns:
        ways += [Deinterleave(count, lanes) for count in narrow if _may_be(steps, count)]
        widest = max(sizes.bounds(width)[1] for width in widths)
        ways += [squares for squares in _squares(target, itemsize) if squares.lanes <= widest]
    stepped = [step for step in (*_SHUFFLED, -1) if step in strides or (turns and _may_be(steps, step))]
    return (*ways, *(Stepping(step, lanes) for step in stepped), Singles())


def may_list(shape: Shape, strides: Shape) -> bool:
    """Whether a source may come in many tiny planes whose rows are not runs."""
    return len(shape) > 2 and strides[0] not in (0, 1) and sizes.bounds(shape[0] * shape[1])[0] <= MOST_LISTED


def _may_be(dims: Sequence[Dim], number: int) -> bool:
    return any(low <= number <= high for low, high in map(sizes.bounds, dims))


def _squares(target: Target, itemsize: int) -> list[Squares]:
    side = SHUFFLE_BYTES // itemsize
    if itemsize == 1:
        return [Squares(side, side), Squares(8, 8), Squares(4, 4)]
    lanes = min(target.vector_bytes // itemsize, 16)
    return list(dict.fromkeys([Squares(side, lanes), Squares(4, 4)] if itemsize <= 4 else [Squares(side, lanes)]))


class _Axes:
    """A list of axes on the stack, the innermost first."""

    def __init__(self, code: Function):
        self._fields = [code.stack(INT64, _MOST_AXES) for _ in Axis._fields]

    def __getitem__(self, index: Index) -> Axis:
        return Axis(*(field[index] for field in self._fields))

    def __setitem__(self, index: Index, axis: Sequence[Index]) -> None:
        for field, value in zip(self._fields, axis):
            field[index] = value


@cache
def mover(target: Target, itemsize: int, ways: tuple[Way, ...], lists: bool) -> Routine:
    """move(destination, source, rank, sizes, the destination's strides, the source's). No size may be 0.

    If it `lists`, it copies tiny planes that no way suits by a list of their elements' offsets.
    """
    code = Function(f"move{itemsize * 8}", target, 6)
    destination, source = (code.pointer_to(address, f"u{itemsize}") for address in code.parameters[:2])
    tables = [code.pointer_to(address, INT64) for address in code.parameters[3:]]
    axes = _Axes(code)
    rank = _merge(code, axes, code.parameters[2], tables)
    _bring_rows_forward(code, axes, rank)
    columns, rows = axes[0], axes[1]
    chosen = code.index(len(ways) - 1)
    for number, way in reversed(list(enumerate(ways[:-1]))):
        chosen = (columns.destination.equals(1) & way.suits(columns, rows)).select(number, chosen)

    def copy_plane(way: Way) -> None:
        code.call_routine(_plane_routine(target, itemsize, way), *(each.value for each in starts), *columns, *rows)

    starts = Variable(destination), Variable(source)
    cases: dict[int, Callable[[], None]] = {number: partial(copy_plane, way) for number, way in enumerate(ways)}
    if lists:
        middle = _take_middle(code, axes, rank, chosen.equals(len(ways) - 1))
        chosen = (middle.size > 1).select(len(ways), chosen)

        def copy_listed() -> None:
            pointers = (each.value for each in starts)
            code.call_routine(_listing_routine(target, itemsize), *pointers, *columns, *rows, *middle)

        cases[len(ways)] = copy_listed
    counters = code.stack(INT64, _MOST_AXES)
    counters.store(code.constant(0, INT64, _MOST_AXES))
    with code.forever():
        code.switch(chosen, cases)
        _advance_or_return(code, axes, rank, counters, *starts)
    return code.finish()


def _merge(code: Function, axes: _Axes, rank: Register, tables: Sequence[Pointer]) -> Register:
    """Fills `axes` with those longer than 1, joined where they step evenly. Returns how many there are."""
    axes[0] = axes[1] = 1, 1, 1
    last = Variable(code.index(0))
    with code.loop(0, rank) as index:
        axis = Axis(*(table[index] for table in tables))
        with code.when(axis.size > 1):
            inner = axes[last.value]
            continues = axis.destination.equals(inner.destination * inner.size)
            for joins in code.either(continues & axis.source.equals(inner.source * inner.size)):
                if joins:
                    axes[last.value] = inner._replace(size=inner.size * axis.size)
                else:
                    last.value += (inner.size > 1).to(INT64)
                    axes[last.value] = axis
    return last.value + 1


def _bring_rows_forward(code: Function, axes: _Axes, rank: Register) -> None:
    """Makes the second axis one that the source runs along, or else the nearest ample one, or else the longest."""
    width = axes[0].size
    best, best_score = Variable(code.index(1)), Variable(code.index(0))
    with code.loop(1, rank) as index:
        axis = axes[index]
        elements = axis.size * width
        is_contiguous = axis.source.equals(1) & (elements >= _AMPLE_PLANE)
        score = is_contiguous.select(LARGEST_BOX, elements.at_most(4 * _AMPLE_PLANE))
        best.value = (score > best_score.value).select(index, best.value)
        best_score.value = score.at_least(best_score.value)
    axes[1], axes[best.value] = axes[best.value], axes[1]


def _take_middle(code: Function, axes: _Axes, rank: Register, is_wanted: Register) -> Axis:
    """Takes out the outer axis that makes a tiny, packed plane with the destination's columns, if there is one."""
    columns = axes[0]
    size, stride = Variable(code.index(1)), Variable(code.index(0))
    with code.when(is_wanted & columns.destination.equals(1)), code.loop(2, rank) as index:
        axis = axes[index]
        with code.when(axis.destination.equals(columns.size) & (axis.size * columns.size <= MOST_LISTED)):
            size.value = axis.size
            stride.value = axis.source
            axes[index] = 1, 0, 0
    return Axis(size.value, columns.size, stride.value)


def _advance_or_return(
    code: Function,
    axes: _Axes,
    rank: Register,
    counters: Pointer,
    destination: Variable[Pointer],
    source: Variable[Pointer],
) -> None:
    """Moves on to the next plane, as an odometer does."""
    index = Variable(code.index(2))
    with code.forever():
        with code.when(index.value >= rank):
            code.return_value()
        axis, position = axes[index.value], counters[index.value]
        has_more = position + 1 < axis.size
        move = has_more.select(1, -position)
        counters[index.value] = position + move
        destination.value += move * axis.destination
        source.value += move * axis.source
        code.leave_if(has_more)
        index.value += 1


@cache
def _plane_routine(target: Target, itemsize: int, way: Way) -> Routine:
    code = Function(f"move{itemsize * 8}_{way.name}", target, 8)
    destination, source = (code.pointer_to(address, np.dtype(f"u{itemsize}")) for address in code.parameters[:2])
    way.emit(code, Plane(destination, source, Axis(*code.parameters[2:5]), Axis(*code.parameters[5:])))
    return code.finish()


@cache
def _listing_routine(target: Target, itemsize: int) -> Routine:
    code = Function(f"move{itemsize * 8}_listed", target, 11)
    destination, source = (code.pointer_to(address, np.dtype(f"u{itemsize}")) for address in code.parameters[:2])
    columns, rows, middle = (Axis(*code.parameters[first : first + 3]) for first in (2, 5, 8))
    copy_by_list(code, Plane(destination, source, columns, rows), middle)
    return code.finish()
