"""A product as dot products, with vectors along the depth. That suits few rows or few columns, and a long depth.

Rows of the left operand and columns of the right one are both *lines*. The side with more lines is read once, a few
lines at a time, and the other side is read again for each few.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Register, split
from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.loops import overlapping, vectors, widths
from cliffless.cpu.kernels.products import fed
from cliffless.cpu.kernels.products.fed import Operands, Problem
from cliffless.cpu.kernels.products.packing import matrix_at
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim

_LINES = 4  # of the longer side, in a tile
_SUM_CYCLES = 7  # to add up a vector's lanes and store that
_SHALLOW_LANES = 8


class _Side(NamedTuple):
    start: Pointer
    stride: Register  # between lines
    sum_stride: Register  # between the sums of neighbouring lines


def _lane_sums(parts: Sequence[Register]) -> Register:
    """The sum of each of four vectors' lanes, side by side. Shuffles are cheap while they keep within four lanes."""
    lanes = parts[0].lanes

    def folded(first: Register, second: Register, order: Sequence[int]) -> Register:
        picks = [block + lane for block in range(0, lanes, _LINES) for lane in order]
        return first.shuffle(picks, second) + first.shuffle([pick + 2 for pick in picks], second)

    pairs = [folded(parts[start], parts[start + 1], (0, lanes, 1, lanes + 1)) for start in (0, 2)]
    total = folded(pairs[0], pairs[1], (0, 1, lanes, lanes + 1))
    while total.lanes > _LINES:
        total = operator.add(*split(total, 2))
    return total


def _shallow_lines(kernel: Kernel, many: _Side, lines: Register, few: Pointer, depth: Register, sums: Pointer) -> None:
    """Many lines by one, whose sums lie side by side. A line fits a short vector, so the other side stays in one."""
    factor = few.load(_SHALLOW_LANES, depth)
    with overlapping(kernel, lines, _LINES) as first:
        starts = [many.start + (first + line) * many.stride for line in range(_LINES)]
        (sums + first).store(_lane_sums([start.load(_SHALLOW_LANES, depth) * factor for start in starts]))


def _tile(kernel: Kernel, many: _Side, real: Register, few: _Side, count: int, depth: Register, sums: Pointer) -> None:
    """The `real` first lines of `many` by `count` lines of `few`. Spare lines repeat the last real one."""
    lanes = max(kernel.target.lanes(sums.dtype), _LINES)
    many_lines = [many.start + (real - 1).at_most(line) * many.stride for line in range(_LINES)]
    few_lines = [few.start + few.stride * line for line in range(count)]
    totals = [[Variable(kernel.constant(0, sums.dtype, lanes)) for _ in many_lines] for _ in few_lines]
    for first, present in vectors(kernel, depth, lanes):
        loaded = [(line + first).load(lanes, present) for line in many_lines]
        for line, own in zip(few_lines, totals):
            factor = (line + first).load(lanes, present)
            for total, vector in zip(own, loaded):
                total.value = vector.multiply_add(factor, total.value)
    finished = [_lane_sums([total.value for total in own]) for own in totals]
    for is_contiguous in kernel.either(many.sum_stride.equals(1) & (real >= _LINES)):
        for number, vector in enumerate(finished):
            place = sums + few.sum_stride * number
            if is_contiguous:
                place.store(vector)
            else:
                place.store_strided(vector, many.sum_stride, real)


def _multiply(task: CpuTask, operands: Operands) -> None:
    batch, rows, depth, columns = problem = Problem.of(task)
    left, right, sums = operands
    is_tall = sizes.less(columns, rows)
    longer, shorter = sizes.maximum(rows, columns), sizes.minimum(rows, columns)
    length, blocks = even_blocks(longer, per_chunk(_cycles(task, 1, shorter, depth)), _LINES)
    together, chunks = fed.chunk_count(problem.matrices * blocks, _cycles(task, length, shorter, depth))

    kernel = task.kernel()

    def side(takes_rows: Dim, position: list[Register]) -> _Side:
        first_row, first_column = (matrix_at(kernel, view, position) for view in (left, right))
        start = first_row.only_if(kernel.argument(takes_rows) > 0, first_column)
        stride = sizes.select(takes_rows, left.strides[-2], right.strides[-1])
        sum_stride = sizes.select(takes_rows, sums.strides[-2], 1)
        return _Side(start, kernel.argument(stride), kernel.argument(sum_stride))

    for *position, block in fed.blocks_of_chunk(kernel, batch, (blocks,), together):
        many = side(is_tall, position)
        few = side(1 - is_tall, position)
        corner = matrix_at(kernel, sums, position)
        first, last = kernel.span(block, length, longer)
        is_shallow = (kernel.argument(_is_shallow(longer, shorter, depth)) > 0) & many.sum_stride.equals(1)
        with kernel.when(is_shallow):
            top = first.at_most(last - _LINES)  # a last block of fewer lines repeats some sums of the one before
            lines = many._replace(start=many.start + top * many.stride)
            _shallow_lines(kernel, lines, last - top, few.start, kernel.argument(depth), corner + top)
        with kernel.loop(first, is_shallow.select(first, last), _LINES) as line:
            here = many._replace(start=many.start + line * many.stride)
            for start, stop, count in widths(kernel.argument(shorter), (_few_lines(task), 1)):
                with kernel.loop(start, stop, count) as other:
                    there = few._replace(start=few.start + other * few.stride)
                    place = corner + (line * many.sum_stride + other * few.sum_stride)
                    _tile(kernel, here, last - line, there, count, kernel.argument(depth), place)
    reason = "dot products of the rows and the columns where they lie"
    task.add(kernel, chunks, reason, flops=2 * depth * task.output.count)


def _is_shallow(longer: Dim, shorter: Dim, depth: Dim) -> Dim:
    return sizes.equal(shorter, 1) * sizes.at_most(depth, _SHALLOW_LANES) * sizes.at_most(_LINES, longer)


def _few_lines(task: CpuTask) -> int:
    """Of the shorter side, in a tile whose sums take half of the registers."""
    return task.target.registers // 2 // _LINES


def _cycles(task: CpuTask, longer: Dim, shorter: Dim, depth: Dim) -> Dim:
    tiles, alone = shorter // _few_lines(task), shorter % _few_lines(task)
    step = costs.times(longer * sizes.ceil_divide(depth, task.lanes) * (3 * tiles * _few_lines(task) + 4 * alone), 0.25)
    return step + longer * shorter * sizes.select(_is_shallow(longer, shorter, depth), 2, _SUM_CYCLES)


def _cost(task: CpuTask) -> Dim | None:
    if not fed.is_fed(task):
        return None
    _, rows, depth, columns = Problem.of(task)
    longer = sizes.round_up(sizes.maximum(rows, columns), _LINES)
    shorter = sizes.minimum(rows, columns)
    cycles = _cycles(task, longer, shorter, depth)
    # Lines that L1 cannot hold are fetched again for each tile.
    spills = sizes.less(task.target.l1_bytes, (shorter + _LINES) * depth * task.inputs[0].dtype.itemsize)
    cycles += spills * costs.times(cycles, 0.7)
    gathering = sizes.select(fed.is_contiguous(task.inputs[0]), 0, fed.gathering_cycles(task))
    return fed.total_cycles(task, cycles, by_columns=True) + gathering


@algorithm("dots", p.MatMul, _cost, suits="a fed matrix, few rows or few columns, and a long depth")
def dots(task: CpuTask) -> None:
    fed.with_contiguous_rows(task, partial(fed.multiply, emit=_multiply, by_columns=True))
