"""Elementwise maps over views of any strides. A copy is the simplest of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels import arithmetic
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.tensors.nests import Axis, is_flat, loop_nest
from cliffless.cpu.kernels.transposing import SIDE, stage_transposed
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim, Size, nominal

_CONTIGUOUS_BLOCK = 4096
_STRIDED_BLOCK = 64  # its cache lines stay in L1 while the rows reuse them
_STAGED_ROWS, _STAGED_COLUMNS = 32, 128  # two cache lines of each column, and half of L1 in all
_MOST_STAGED = 4  # operands, since each takes a block of the stack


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


class _Map:
    """Plans one map, and emits its kernel."""

    def __init__(self, task: CpuTask):
        assert isinstance(task.primitive, p.Map)
        self.formula = task.primitive.formula
        self.views = [task.output, *(view.broadcast(task.output.shape) for view in task.inputs)]
        self.work = arithmetic.instructions(self.formula)
        terms = self.formula.terms()
        self.calls_library = any(map(arithmetic.calls_library, terms))
        self._lanes = 1 if self.calls_library else min(task.target.lanes(term.dtype) for term in terms)
        self._nest = loop_nest(self.views, self._lanes)
        self._staged = [index for index in range(len(self.views)) if self._is_worth_staging(index)][:_MOST_STAGED]
        self._steps = [1 if index in self._staged else stride for index, stride in enumerate(self._nest.inner.strides)]
        self._is_strided = not all(map(is_flat, self._steps))
        self.blocks = self._cut_into_blocks()
        self.kernel = task.kernel(*(["strided"] if self._is_strided else ["transposing"] if self._staged else []))

    def _is_worth_staging(self, index: int) -> bool:
        """Whether an operand runs along the rows, and both ways may be long enough to be transposed by squares."""
        rows, inner = self._nest.rows, self._nest.inner
        if rows.strides[index] != 1 or is_flat(inner.strides[index]) or inner.strides[0] != 1:
            return False
        if self.views[index].dtype.itemsize > 4 or self._lanes == 1:
            return False
        shortest = (rows.size, SIDE), (inner.size, 2 * SIDE)
        return all(isinstance(size, Size) or size >= least for size, least in shortest)

    def _cut_into_blocks(self) -> _Blocks:
        outer, rows, within, inner = self._nest
        if self._staged:
            widest = _STAGED_COLUMNS
        else:
            widest = _STRIDED_BLOCK if self._nest.transposes and rows.size != 1 else _CONTIGUOUS_BLOCK
        has_whole_rows = isinstance(inner.size, int) and inner.size <= widest and rows.size != 1
        multiple = min(4 * self._lanes, widest)
        width, across = (inner.size, 1) if has_whole_rows else even_blocks(inner.size, widest, multiple)
        access = 8 if self._is_strided or self._staged else 3
        row_cycles = width * (self.work + len(self.views) * access) // (2 * self._lanes) + 4
        row_cycles *= sizes.product(axis.size for axis in within)
        height, down = even_blocks(rows.size, per_chunk(row_cycles), _STAGED_ROWS if self._staged else 1)
        count = sizes.product(axis.size for axis in outer) * across * down
        return _Blocks(width, across, height, down, count, per_chunk(row_cycles * height + 40), has_whole_rows)

    def emit(self) -> None:
        kernel, blocks = self.kernel, self.blocks
        outer, rows, within, inner = self._nest
        bases = [kernel.pointer(view) for view in self.views]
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
            if self._staged:
                self._staged_rows(bases, first, last, *columns)
            else:
                with kernel.loop(first, last) as row:
                    self._repeat(self._moved(bases, rows, row), within, *columns)

    def _moved(self, pointers: Sequence[Pointer], axis: Axis, index: Register) -> list[Pointer]:
        return [pointer + index * self.kernel.argument(stride) for pointer, stride in zip(pointers, axis.strides)]

    def _staged_rows(
        self, bases: Sequence[Pointer], first: Register, last: Register, start: Index, stop: Index
    ) -> None:
        """Transposes a few rows of the staged operands onto the stack, and maps them from there."""
        kernel = self.kernel
        pitch = _STAGED_COLUMNS  # no block is wider
        copies = {index: kernel.stack(self.views[index].dtype, _STAGED_ROWS * pitch) for index in self._staged}
        with kernel.loop(first, last, _STAGED_ROWS) as top:
            height = (last - top).at_most(_STAGED_ROWS)
            width = kernel.index(stop - start)
            for index, copy in copies.items():
                stride = kernel.size(self._nest.inner.strides[index])
                stage_transposed(kernel, bases[index] + (top + stride * start), stride, height, width, copy, pitch)
            with kernel.loop(0, height) as line:
                pointers = self._moved(bases, self._nest.rows, top + line)
                for index, copy in copies.items():
                    pointers[index] = copy + (line * pitch - start)
                self._row(pointers, start, stop)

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
        """Four vectors at a time where that pays, then single vectors, then what is left."""
        kernel, lanes = self.kernel, self._lanes
        is_unrolled = not (self._is_strided or self._staged or self.calls_library)
        for wide in (4 * lanes, lanes) if is_unrolled else (lanes,):
            end = start + (stop - start) // wide * wide
            if not isinstance(end, int) or end != start:
                with kernel.loop(start, end, wide) as column:
                    self._apply(pointers, column, wide)
            start = end
        rest = stop - start
        if not isinstance(rest, int):
            with kernel.loop(start, stop) as column:
                self._apply(pointers, column, 1)
        elif rest:
            self._apply(pointers, start, lanes, rest)

    def _apply(self, pointers: Sequence[Pointer], column: Index, lanes: int, count: int | None = None) -> None:
        kernel = self.kernel
        output, *sources = [pointer + column * kernel.size(step) for pointer, step in zip(pointers, self._steps)]
        operands = [load_operand(kernel, source, step, lanes, count) for source, step in zip(sources, self._steps[1:])]
        result = arithmetic.compute(kernel, self.formula, operands, lanes)
        output.store_strided(result, kernel.size(self._nest.inner.strides[0]), count)


@algorithm("map", p.Map, writes_anywhere=True)
def elementwise(task: CpuTask) -> None:
    plan = _Map(task)
    plan.emit()
    reason = f"elementwise: {plan.formula}" if plan.work else "a copy that no neighbour could absorb"
    if plan.calls_library:
        reason += " (the C library, one element at a time)"
    chunks = 0 if plan.blocks.total == 0 else sizes.ceil_divide(plan.blocks.total, plan.blocks.together)
    flops = task.output.count * plan.work
    task.add(plan.kernel, chunks, reason, flops=flops, slow=plan.calls_library, in_place=plan.views[1:])
