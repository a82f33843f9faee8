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
from cliffless.cpu.kernels.transposing import SIDE, stage_transposed
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim, Shape, Size, nominal
from cliffless.plan.views import View

_CONTIGUOUS_BLOCK, _STRIDED_BLOCK = 4096, 64  # a strided block's lines stay in L1 while its rows reuse them
_STAGED_ROWS, _STAGED_COLUMNS = 32, 128  # two cache lines of each column, and half of L1 in all
_LONGEST_REPEAT = 8
_MOST_STAGED = 4  # operands, since each takes a block of the stack


class Axis(NamedTuple):
    size: Dim
    strides: Shape  # of the output, then of each operand


def _is_flat(stride: Dim) -> bool:
    low, high = sizes.bounds(stride)
    return low >= 0 and high <= 1


def _merged_axes(views: Sequence[View]) -> list[Axis]:
    """The axes in the output's memory order, with neighbours merged where every view allows it."""
    axes = [Axis(size, tuple(view.strides[i] for view in views)) for i, size in enumerate(views[0].shape) if size != 1]
    merged: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: -abs(nominal(axis.strides[0]))):
        if merged and merged[-1].strides == tuple(stride * axis.size for stride in axis.strides):
            merged[-1] = Axis(merged[-1].size * axis.size, axis.strides)
        else:
            merged.append(axis)
    return merged


def _loop_nest(views: Sequence[View], lanes: int) -> tuple[list[Axis], Axis, Axis]:
    """(outer axes, the axis of rows, the vectorised axis)."""
    unit = Axis(1, (1,) * len(views))
    axes = _merged_axes(views) or [unit]
    short = isinstance(axes[-1].size, int) and axes[-1].size < 4
    inner = axes.pop(-2 if short and len(axes) > 1 and nominal(axes[-2].size) >= lanes else -1)
    if not axes:
        return [], unit, inner
    strided = [index for index, stride in enumerate(inner.strides) if not _is_flat(stride)]
    reusing = [axis for axis in axes if any(axis.strides[index] == 1 for index in strided)]
    ample = [axis for axis in axes if nominal(axis.size * inner.size) >= 256]
    rows = (reusing or ample or [max(axes, key=lambda axis: nominal(axis.size))])[-1]
    return [axis for axis in axes if axis is not rows], rows, inner


def _lies_within(axis: Axis, rows: Axis) -> bool:
    """Whether a short axis, such as upsampling's, is best walked within each row, to write the output in one pass."""
    is_short = isinstance(axis.size, int) and axis.size <= _LONGEST_REPEAT
    return is_short and abs(nominal(axis.strides[0])) < abs(nominal(rows.strides[0]))


def load_operand(kernel: Kernel, pointer: Pointer, stride: Dim, lanes: int, count: Index | None) -> Register:
    step = kernel.size(stride)
    if lanes == 1 or isinstance(step, int) or not _is_flat(stride):
        return pointer.load_strided(lanes, step, count)
    result = Variable(pointer.load().splat(lanes))  # broadcast or not, as the run's sizes have it
    with kernel.when(step > 0):
        result.value = pointer.load(lanes, count)
    return result.value


def _worth_staging(view: View, across: Dim, along: Dim, rows: Axis, inner: Axis, lanes: int) -> bool:
    """Whether an operand runs along the rows, and both ways may be long enough to be transposed by squares."""
    if across != 1 or _is_flat(along) or view.dtype.itemsize > 4 or inner.strides[0] != 1 or lanes == 1:
        return False
    return all(isinstance(size, Size) or size >= least for size, least in ((rows.size, SIDE), (inner.size, 2 * SIDE)))


@algorithm("map", p.Map, writes_anywhere=True)
def elementwise(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Map)
    formula, output = task.primitive.formula, task.output
    views = [output, *(view.broadcast(output.shape) for view in task.inputs)]
    terms, work = formula.terms(), arithmetic.instructions(formula)
    by_lane = any(map(arithmetic.calls_library, terms))
    lanes = 1 if by_lane else min(task.target.lanes(term.dtype) for term in terms)
    outer, rows, inner = _loop_nest(views, lanes)
    operands = list(zip(views, rows.strides, inner.strides))
    staged = [index for index, operand in enumerate(operands) if _worth_staging(*operand, rows, inner, lanes)]
    del staged[_MOST_STAGED:]
    along_rows = [1 if index in staged else stride for index, stride in enumerate(inner.strides)]
    strided = not all(map(_is_flat, along_rows))

    transposes = any(across == 1 and not _is_flat(along) for across, along in zip(rows.strides, inner.strides))
    within = [] if transposes else [axis for axis in outer if _lies_within(axis, rows)]
    outer = [axis for axis in outer if not any(axis is other for other in within)]
    most = _STAGED_COLUMNS if staged else _STRIDED_BLOCK if transposes and rows.size != 1 else _CONTIGUOUS_BLOCK
    whole = isinstance(inner.size, int) and inner.size <= most and rows.size != 1
    width, column_blocks = (inner.size, 1) if whole else even_blocks(inner.size, most, min(4 * lanes, most))
    row_cycles = width * (work + len(views) * (8 if strided or staged else 3)) // (2 * lanes) + 4
    row_cycles *= sizes.product(axis.size for axis in within)
    height, row_blocks = even_blocks(rows.size, per_chunk(row_cycles), _STAGED_ROWS if staged else 1)
    blocks = sizes.product(axis.size for axis in outer) * column_blocks * row_blocks
    together = per_chunk(row_cycles * height + 40)

    kernel = task.kernel(*(["strided"] if strided else ["transposing"] if staged else []))
    bases = [kernel.pointer(view) for view in views]

    def apply(pointers: Sequence[Pointer], column: Index, wide: int, count: int | None = None) -> None:
        here = [pointer + column * kernel.size(stride) for pointer, stride in zip(pointers, along_rows)]
        operands = [
            load_operand(kernel, pointer, stride, wide, count) for pointer, stride in zip(here[1:], along_rows[1:])
        ]
        here[0].store_strided(arithmetic.compute(kernel, formula, operands, wide), kernel.size(inner.strides[0]), count)

    def row(pointers: Sequence[Pointer], start: Index, stop: Index) -> None:
        for wide in dict.fromkeys([lanes if strided or staged or by_lane else 4 * lanes, lanes]):
            end = start + (stop - start) // wide * wide
            if not isinstance(end, int) or end != start:
                with kernel.loop(start, end, wide) as column:
                    apply(pointers, column, wide)
            start = end
        if not isinstance(rest := stop - start, int):
            with kernel.loop(start, stop) as column:
                apply(pointers, column, 1)
        elif rest:
            apply(pointers, start, lanes, rest)

    def repeat(pointers: Sequence[Pointer], axes: Sequence[Axis], start: Index, stop: Index) -> None:
        if not axes:
            row(pointers, start, stop)
            return
        with kernel.loop(0, kernel.size(axes[0].size)) as index:
            moved = [pointer + index * kernel.size(stride) for pointer, stride in zip(pointers, axes[0].strides)]
            repeat(moved, axes[1:], start, stop)

    def rows_from(bases: Sequence[Pointer], index: Register) -> list[Pointer]:
        return [base + index * kernel.argument(stride) for base, stride in zip(bases, rows.strides)]

    def staged_rows(bases: Sequence[Pointer], first: Register, last: Register, start: Index, stop: Index) -> None:
        pitch = _STAGED_COLUMNS  # no block is wider
        blocks = {index: kernel.stack(views[index].dtype, _STAGED_ROWS * pitch) for index in staged}
        with kernel.loop(first, last, _STAGED_ROWS) as top:
            count, length = (last - top).at_most(_STAGED_ROWS), kernel.index(stop - start)
            for index, block in blocks.items():
                stride = kernel.size(inner.strides[index])
                stage_transposed(kernel, bases[index] + (top + stride * start), stride, count, length, block, pitch)
            with kernel.loop(0, count) as line:
                pointers = rows_from(bases, top + line)
                for index, block in blocks.items():
                    pointers[index] = block + (line * pitch - start)
                row(pointers, start, stop)

    with kernel.loop(*kernel.span(kernel.chunk, together, blocks)) as block:
        counts = [kernel.argument(count) for count in (*(axis.size for axis in outer), column_blocks, row_blocks)]
        *position, column_block, row_block = kernel.unravel(block, counts[1:])
        for index, axis in zip(position, outer):
            bases = [base + index * kernel.argument(stride) for base, stride in zip(bases, axis.strides)]
        start, stop = (0, nominal(width)) if whole else kernel.span(column_block, width, inner.size)
        if staged:
            staged_rows(bases, *kernel.span(row_block, height, rows.size), start, stop)
        else:
            with kernel.loop(*kernel.span(row_block, height, rows.size)) as index:
                repeat(rows_from(bases, index), within, start, stop)

    reason = "a copy that no neighbour could absorb" if not work else f"elementwise: {formula}"
    if by_lane:
        reason += " (the C library, one element at a time)"
    task.add(
        kernel,
        blocks if blocks == 0 else sizes.ceil_divide(blocks, together),
        reason,
        flops=output.count * work,
        slow=by_lane,
        in_place=views[1:],
    )
