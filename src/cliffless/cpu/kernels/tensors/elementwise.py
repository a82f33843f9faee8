"""Elementwise maps over views of any strides. A copy is the simplest of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels import arithmetic, costs
from cliffless.cpu.kernels.chunks import even_blocks, even_chunks, per_chunk_among
from cliffless.cpu.kernels.loops import row_vectors
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.tensors.boxes import map_by_boxes
from cliffless.cpu.kernels.tensors.nests import AMPLE_PLANE, Axis, Mapping, Nest, is_flat, loop_nest
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import DType
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.choices import Alternative
from cliffless.plan.views import View

_WIDEST_BLOCK = 4096
_FEW_ELEMENTS = 512  # take no time, however they are walked
_SHORTEST_FIXED_ROW = 8  # elements
_SHORTEST_FREE_ROW = 4  # vectors, since the loops over a row of unknown length take longer to set up


def load_operand(kernel: Kernel, pointer: Pointer, stride: Dim, lanes: int, count: Index | None) -> Register:
    step = kernel.size(stride)
    if lanes == 1 or isinstance(step, int) or not is_flat(stride):
        return pointer.load_strided(lanes, step, count)
    result = Variable(pointer.load().splat(lanes))  # broadcast or not, as the run's sizes have it
    with kernel.when(step > 0):
        result.value = pointer.load(lanes, count)
    return result.value


class _Blocks(NamedTuple):
    """How the plane of rows by columns is cut up."""

    width: Dim
    across: Dim  # blocks side by side
    height: Dim
    down: Dim  # blocks above one another
    total: Dim  # over all the outer axes
    together: Dim  # blocks in a chunk
    has_whole_rows: bool  # of a width that is compiled in


class _RowMap:
    """Emits the kernel that goes row by row, with vectors along the output's innermost axis."""

    def __init__(self, task: CpuTask, mapping: Mapping, nest: Nest):
        self._mapping = mapping
        self._nest = nest
        self._steps = nest.inner.strides
        self._is_strided = not all(map(is_flat, self._steps))
        self._lanes = 1 if self._is_strided else mapping.lanes
        self.blocks = self._cut_into_blocks()
        self.kernel = task.kernel(*(["strided"] if self._is_strided else []))

    def _cut_into_blocks(self) -> _Blocks:
        outer, rows, within, inner = self._nest
        has_whole_rows = isinstance(inner.size, int) and inner.size <= _WIDEST_BLOCK and rows.size != 1
        width, across = (inner.size, 1) if has_whole_rows else even_blocks(inner.size, _WIDEST_BLOCK, 4 * self._lanes)
        row_cycles = (self._mapping.cycles(width, accesses=3) + 4) * sizes.product(axis.size for axis in within)
        height, down = even_chunks(rows.size, row_cycles)
        count = sizes.product(axis.size for axis in outer) * across * down
        together = per_chunk_among(count, row_cycles * height + 40)
        return _Blocks(width, across, height, down, count, together, has_whole_rows)

    def emit(self) -> None:
        kernel, blocks = self.kernel, self.blocks
        outer, rows, within, inner = self._nest
        bases = [kernel.pointer(view) for view in self._mapping.views]
        with kernel.loop(*kernel.span(kernel.chunk, blocks.together, blocks.total)) as block:
            counts = [kernel.argument(count) for count in (*(axis.size for axis in outer), blocks.across, blocks.down)]
            *position, column_block, row_block = kernel.unravel(block, counts[1:])
            for index, axis in zip(position, outer):
                bases = self._moved(bases, axis, index)
            if blocks.has_whole_rows:
                columns: tuple[Index, Index] = 0, nominal(blocks.width)
            else:
                columns = kernel.span(column_block, blocks.width, inner.size)
            first, last = kernel.span(row_block, blocks.height, rows.size)
            with kernel.loop(first, last) as row:
                self._repeat(self._moved(bases, rows, row), within, *columns)

    def _moved(self, pointers: Sequence[Pointer], axis: Axis, index: Register) -> list[Pointer]:
        return [pointer + index * self.kernel.argument(stride) for pointer, stride in zip(pointers, axis.strides)]

    def _repeat(self, pointers: Sequence[Pointer], axes: Sequence[Axis], start: Index, stop: Index) -> None:
        """A row for each position along `axes`."""
        if not axes:
            self._row(pointers, start, stop)
            return
        kernel = self.kernel
        with kernel.loop(0, kernel.size(axes[0].size)) as index:
            moved = [pointer + index * kernel.size(stride) for pointer, stride in zip(pointers, axes[0].strides)]
            self._repeat(moved, axes[1:], start, stop)

    def _row(self, pointers: Sequence[Pointer], start: Index, stop: Index) -> None:
        for column, lanes, count in row_vectors(self.kernel, start, stop, self._lanes, self._mapping.narrowest):
            self._apply(pointers, column, lanes, count)

    def _apply(self, pointers: Sequence[Pointer], column: Index, lanes: int, count: Index | None) -> None:
        kernel = self.kernel
        output, *sources = [pointer + column * kernel.size(step) for pointer, step in zip(pointers, self._steps)]
        operands = [load_operand(kernel, source, step, lanes, count) for source, step in zip(sources, self._steps[1:])]
        output.store(arithmetic.compute(kernel, self._mapping.formula, operands, lanes), count)


def _map_by_rows(task: CpuTask, mapping: Mapping, nest: Nest) -> None:
    plan = _RowMap(task, mapping, nest)
    plan.emit()
    chunks = 0 if plan.blocks.total == 0 else sizes.ceil_divide(plan.blocks.total, plan.blocks.together)
    mapping.add_step(task, plan.kernel, chunks)


def _suits_rows(mapping: Mapping, nest: Nest) -> Dim:
    """Whether rows are contiguous, and long enough to fill vectors and to repay finding them."""
    count, inner = mapping.views[0].count, nest.inner
    if sizes.bounds(count)[1] <= _FEW_ELEMENTS:
        return 1
    if inner.strides[0] != 1 or not all(map(is_flat, inner.strides)):
        return 0
    if len(mapping.axes) == 1:
        return 1
    if isinstance(inner.size, int):
        return int(inner.size >= _SHORTEST_FIXED_ROW)
    if mapping.is_copy:  # the mover copies long rows as quickly, so one kernel will do
        return 0
    is_long = sizes.at_most(_SHORTEST_FREE_ROW * mapping.lanes, inner.size)
    return is_long * sizes.at_most(AMPLE_PLANE, inner.size * nest.rows.size)


def _copies_by_words(mapping: Mapping) -> Iterator[Alternative[CpuTask]]:
    """A transposition that keeps runs of two or four bytes together is quicker if each run is one element."""
    *outer, inner = mapping.axes
    if not mapping.is_copy or len(outer) < 2 or inner.strides != (1, 1):
        return
    layouts = [[view.offset, *(axis.strides[number] for axis in outer)] for number, view in enumerate(mapping.views)]
    in_runs = [[sizes.exact_quotient(dim, inner.size) for dim in layout] for layout in layouts]
    if any(dim is None for layout in in_runs for dim in layout):
        return
    shape = tuple(axis.size for axis in outer)

    def copy(word: DType, task: CpuTask) -> None:
        output, source = (
            View(view.buffer, word, shape, tuple(strides), offset)
            for view, (offset, *strides) in zip(mapping.views, cast("list[list[Dim]]", in_runs))
        )
        task.copy(source, output)

    for word in map(np.dtype, (np.uint16, np.uint32)):
        if (count := word.itemsize // mapping.narrowest) > 1:
            yield Alternative(f"runs of {word.itemsize} bytes", sizes.equal(inner.size, count), partial(copy, word))


def _cost(task: CpuTask) -> Dim:
    assert isinstance(task.primitive, p.Map)
    moved = sum(view.count * view.dtype.itemsize for view in (task.output, *task.inputs))
    work = task.output.count * arithmetic.instructions(task.primitive.formula)
    return costs.STEP_CYCLES + work // (2 * task.target.lanes(task.output.dtype)) + costs.streaming(moved)


@algorithm("map", p.Map, _cost, writes_anywhere=True)
def elementwise(task: CpuTask) -> None:
    mapping = Mapping(task)
    nest = loop_nest(mapping.axes)
    task.choose(
        *_copies_by_words(mapping),
        Alternative("long rows", _suits_rows(mapping, nest), partial(_map_by_rows, mapping=mapping, nest=nest)),
        Alternative("short rows", 1, partial(map_by_boxes, mapping=mapping)),
    )
