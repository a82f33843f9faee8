"""Maps whose rows are short or strided. They go box by box, so that the formula only ever meets whole vectors."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import INT64, Index, Register
from cliffless.cpu.kernels import arithmetic
from cliffless.cpu.kernels.chunks import per_chunk_among
from cliffless.cpu.kernels.loops import row_vectors
from cliffless.cpu.kernels.moving.mover import may_list, mover, ways_for
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.tensors.nests import Axis, Mapping
from cliffless.cpu.kernels.writer import CACHE_LINE
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim, Shape, nominal

_BOX_BYTES = 32 * 1024  # of all the views together, so that a box stays in L1
_SMALLEST_BOX = 256  # elements
_LINES_READ = 2  # neighbouring cache lines of an operand that a box should use up


class _Cut(NamedTuple):
    sides: Shape  # of a whole box
    counts: Shape  # of boxes along each axis


@lru_cache(maxsize=64)
def _cut(axes: tuple[Axis, ...], room: int, stretch: int) -> _Cut:
    """Boxes of at most `room` elements, as long as can be on the inner axes.

    Room is kept for outer axes that an operand runs along, so that a box reads `stretch` of its elements in a row.
    """
    wanted = [sizes.minimum(axis.size, _reach(axes, index, stretch)) for index, axis in enumerate(axes)]
    sides: list[Dim] = []
    left: Dim = room
    for index, axis in enumerate(axes):
        most = sizes.maximum(left // sizes.product(wanted[index + 1 :]), 1)
        # A side that cuts its axis is a multiple of 16, to suit the squares of a transposition.
        whole_tiles = sizes.maximum(most // 16 * 16, sizes.minimum(most, 16))
        sides.append(sizes.select(sizes.less(most, axis.size), whole_tiles, sizes.maximum(axis.size, 1)))
        left = left // sides[-1]
    return _Cut(tuple(sides), tuple(sizes.ceil_divide(axis.size, side) for axis, side in zip(axes, sides)))


def _reach(axes: Sequence[Axis], index: int, stretch: int) -> Dim:
    """How many steps along an axis it takes to cross `stretch` elements of an operand that is transposed there."""
    reach: Dim = 1
    for view, stride in enumerate(axes[index].strides):
        if any(0 < nominal(stride) < abs(nominal(inner.strides[view])) for inner in axes[:index]):
            reach = sizes.maximum(reach, sizes.ceil_divide(stretch, stride))
    return reach


class _BoxedMap:
    """Emits the kernel. A view that is not contiguous in a box passes through a packed copy on the stack."""

    def __init__(self, task: CpuTask, mapping: Mapping):
        self._mapping = mapping
        self._axes = tuple(reversed(mapping.axes))  # the innermost first
        itemsizes = [view.dtype.itemsize for view in mapping.views]
        self._room = max(1 << (_BOX_BYTES // sum(itemsizes)).bit_length() - 1, _SMALLEST_BOX)
        self._cut = _cut(self._axes, self._room, _LINES_READ * CACHE_LINE // max(itemsizes[1:], default=1))
        self._total = sizes.product(self._cut.counts)
        self._together = per_chunk_among(self._total, mapping.cycles(self._room, accesses=8))
        self.chunks = sizes.ceil_divide(self._total, self._together)
        self.kernel = kernel = task.kernel("boxes")
        self._strides = [[kernel.argument(axis.strides[view]) for axis in self._axes] for view in range(len(itemsizes))]
        self._stride_tables = list(map(self._table, self._strides))

    def _table(self, numbers: Sequence[Index]) -> Pointer:
        table = self.kernel.stack(INT64, len(numbers))
        for index, number in enumerate(numbers):
            table[index] = number
        return table

    def emit(self) -> None:
        kernel, views = self.kernel, self._mapping.views
        bases = [kernel.pointer(view) for view in views]
        staged = [Variable(kernel.index(0)) for _ in views]  # the address of the whole box that each copy holds
        with kernel.loop(*kernel.span(kernel.chunk, self._together, self._total)) as box:
            starts, sides = self._locate(box)
            offsets = [reduce(operator.add, map(operator.mul, starts, strides)) for strides in self._strides]
            corners = [base + offset for base, offset in zip(bases, offsets)]
            if self._mapping.is_copy:
                self._move(1, *corners, self._table(sides), *self._stride_tables)
            else:
                self._map_box(corners, sides, staged)

    def _locate(self, box: Register) -> tuple[list[Register], list[Register]]:
        """Where a box starts on each axis, and its sides. The next box lies further along a transposed operand."""
        kernel, axes = self.kernel, self._axes
        order = sorted(range(len(axes)), key=lambda index: (_reach(axes, index, 2) != 1, -index))
        digits = kernel.unravel(box, [kernel.argument(self._cut.counts[index]) for index in order[1:]])
        positions = dict(zip(order, digits))
        spans = [kernel.span(positions[index], self._cut.sides[index], axis.size) for index, axis in enumerate(axes)]
        return [start for start, _ in spans], [stop - start for start, stop in spans]

    def _move(self, view: int, destination: Pointer, source: Pointer, *tables: Pointer) -> None:
        """Copies a box to or from a view. The tables are its sides, the destination's strides and the source's."""
        kernel, itemsize = self.kernel, source.dtype.itemsize
        shape = tuple(axis.size for axis in self._axes)
        strides = tuple(axis.strides[view] for axis in self._axes) if view else (1,) * len(shape)
        ways = ways_for(kernel.target, itemsize, shape, strides)
        routine = mover(kernel.target, itemsize, ways, may_list(shape, strides))
        kernel.call_routine(routine, destination, source, len(shape), *tables)

    def _map_box(self, corners: list[Pointer], sides: list[Register], staged: list[Variable[Register]]) -> None:
        kernel = self.kernel
        packed_strides = [kernel.index(1)]
        for side in sides:
            packed_strides.append(packed_strides[-1] * side)
        count = packed_strides.pop()
        side_table, packed_table = self._table(sides), self._table(packed_strides)
        is_whole = count.equals(kernel.argument(sizes.product(self._cut.sides)))

        def is_scattered(view: int) -> Register:
            pairs = zip(sides, self._strides[view], packed_strides)
            return reduce(operator.or_, [(side > 1) & ~stride.equals(packed) for side, stride, packed in pairs])

        places = list(corners)
        for view, corner in enumerate(corners):
            if self._is_scalar(view):
                continue
            copy, needs_copy = kernel.stack(corner.dtype, self._room), is_scattered(view)
            places[view] = copy.only_if(needs_copy, corner)
            # A broadcast operand, such as a bias, is often the same from one box to the next.
            if view:
                with kernel.when(needs_copy & ~(is_whole & staged[view].value.equals(corner.address))):
                    self._move(view, copy, corner, side_table, packed_table, self._stride_tables[view])
                    staged[view].value = is_whole.select(corner.address, 0)
        self._apply(places, count)
        with kernel.when(is_scattered(0)):
            self._move(0, corners[0], places[0], side_table, self._stride_tables[0], packed_table)

    def _is_scalar(self, view: int) -> bool:
        return all(axis.strides[view] == 0 for axis in self._axes)

    def _apply(self, places: Sequence[Pointer], count: Register) -> None:
        kernel, mapping = self.kernel, self._mapping
        steps = [0 if self._is_scalar(view) else 1 for view in range(len(places))]
        for index, lanes, real in row_vectors(kernel, 0, count, mapping.lanes, mapping.narrowest, unrolled=1):
            output, *sources = [place + index * step for place, step in zip(places, steps)]
            operands = [source.load_strided(lanes, step, real) for source, step in zip(sources, steps[1:])]
            output.store(arithmetic.compute(kernel, mapping.formula, operands, lanes), real)


def map_by_boxes(task: CpuTask, mapping: Mapping) -> None:
    plan = _BoxedMap(task, mapping)
    plan.emit()
    mapping.add_step(task, plan.kernel, plan.chunks)
