"""Reductions. The order of each sum is fixed by its length alone, and long sums go by blocks to stay accurate."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from cliffless.codegen.function import Function, Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register, join, least, split
from cliffless.cpu.kernels.arithmetic import extreme
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.loops import lane_counts, panels
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.evaluate import reduction_identity
from cliffless.graph.formula import DType
from cliffless.graph.sizes import nominal
from cliffless.plan.views import View

_BLOCK = 256
_SHORTEST_SEARCHED_ROW = 64
_SHORTEST_ROW = 8  # shorter rows fill no vector
_CHAINS = 4  # independent vectors of partial results
_COMBINE: dict[str, Callable[[Register, Register], Register]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "min": partial(extreme, "min"),
    "max": partial(extreme, "max"),
}


def _fold(
    code: Function,
    operation: str,
    start: Register,
    first: Index,
    last: Index,
    step: int,
    term: Callable[[Register], Register],
) -> Register:
    combine, total = _COMBINE[operation], Variable(start)
    with code.loop(first, last, step * _BLOCK) as block:
        part = Variable(start.like(reduction_identity(operation, start.dtype)))
        with code.loop(block, least(block + step * _BLOCK, last), step) as index:
            part.value = combine(part.value, term(index))
        total.value = combine(total.value, part.value)
    return total.value


def reduce_row(
    code: Function, operation: str, dtype: DType, count: Index, term: Callable[[Register, int], Register]
) -> Register:
    """Combines `term(index, lanes)` over a row of `count` elements into one number."""
    lanes = code.target.lanes(dtype)
    total = code.constant(reduction_identity(operation, dtype), dtype, _CHAINS * lanes)
    start: Index = 0
    for wide in (_CHAINS * lanes, lanes, 1):
        while total.lanes > wide:
            total = _COMBINE[operation](*split(total, 2))
        stop = count // wide * wide
        if not isinstance(stop, int) or stop != start:
            total = _fold(code, operation, total, start, stop, wide, partial(lambda n, index: term(index, n), wide))
        start = stop
    return total


def _search(code: Function, operation: str, count: Index, term: Callable[[Index], Register]) -> Register:
    """For each lane, the index of the first extreme, or of the first NaN."""
    best = Variable(term(0))
    where = Variable(code.constant(0, np.int64, best.value.lanes))
    with code.loop(1, count) as index:
        new, old = term(index), best.value
        better = old.equals(old) & ~(new <= old if operation == "argmax" else new >= old)
        best.value, where.value = better.select(new, old), better.select(index, where.value)
    return where.value


@algorithm("reduce", p.Reduce, writes_anywhere=True)
def reduce(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Reduce)
    operation, axes, (source,) = task.primitive.operation, task.primitive.axes, task.inputs
    # Only neighbouring axes are reduced together, so any others go first.
    gaps = [index + 1 for index, (a, b) in enumerate(itertools.pairwise(axes)) if b != a + 1]
    if gaps:
        axes, later = axes[: gaps[0]], axes[gaps[0] :]
        shape = [1 if axis in later else size for axis, size in enumerate(source.shape)]
        source = task.perform(p.Reduce(operation, later), [source], View.new(shape, task.output.dtype))
    parts = source.shape[: axes[0]], source.shape[axes[0] : axes[-1] + 1], source.shape[axes[-1] + 1 :]
    outer, count, inner = map(sizes.product, parts)
    output = task.output.reshaped((outer, inner))
    if output is None:
        result = View.new(task.output.shape, task.output.dtype)
        task.copy(task.perform(p.Reduce(operation, axes), [source], result), task.output)
        return
    source = task.reshape(source, (outer, count, inner))
    is_short = isinstance(count, int) and count < _SHORTEST_ROW
    is_short = is_short or (operation not in _COMBINE and nominal(count) < _SHORTEST_SEARCHED_ROW)
    if inner == 1 and is_short:  # these keep a row in each lane
        _across_columns(task, operation, source.transposed((2, 1, 0)), output.transposed((1, 0)).with_unit_axis(1))
    elif inner == 1:
        _along_rows(task, operation, source, output)
    else:
        if operation in _COMBINE and nominal(count) > _BLOCK:
            # All columns of a block of rows go together, so memory is read once, and threads can share few columns.
            partial_results = View.new((outer, sizes.ceil_divide(count, _BLOCK), inner), output.dtype)
            source = _across_columns(task, operation, source, partial_results, _BLOCK)
        _across_columns(task, operation, source, output.with_unit_axis(1))


def _first_position(
    code: Function, wanted: Register, count: Register, term: Callable[[Register, int], Register]
) -> Register:
    """Where a row's extreme first stands. If the row holds a NaN, that is its extreme."""

    def position(index: Register, lanes: int) -> Register:
        x = term(index, lanes)
        return (x.equals(wanted) | ~x.equals(x)).select(code.vector(range(lanes), np.int64) + index, count - 1)

    return reduce_row(code, "min", np.dtype(np.int64), count, position)


def _along_rows(task: CpuTask, operation: str, source: View, output: View) -> None:
    (outer, count, _), dtype = source.shape, (output if operation in _COMBINE else source).dtype
    kernel = replace(task, inputs=[source]).kernel(operation, "rows")
    outer_stride, stride = map(kernel.size, source.strides[:2])
    together, chunks = even_blocks(outer, per_chunk(count // task.target.lanes(dtype) + 20))
    with kernel.loop(*kernel.span(kernel.chunk, together, outer)) as row:
        start, length = kernel.pointer(source) + row * outer_stride, kernel.argument(count)

        def term(index: Register, lanes: int) -> Register:
            return (start + index * stride).load_strided(lanes, stride).to(dtype)

        total = reduce_row(kernel, operation.removeprefix("arg"), dtype, length, term)
        if operation not in _COMBINE:
            total = _first_position(kernel, total, length, term)
        kernel.pointer(output)[row * kernel.size(output.strides[0])] = total
    task.add(kernel, chunks, "vectors run along the reduced axis", flops=source.count)


def _across_columns(task: CpuTask, operation: str, source: View, output: View, run: int | None = None) -> View:
    """Reduces (outer, count, inner) to (outer, runs, inner), where a run is all of `count` unless it is given."""
    (outer, count, inner), dtype = source.shape, (output if operation in _COMBINE else source).dtype
    lanes = task.target.lanes(dtype)
    task = replace(task, inputs=[source], output=output if run else task.output)
    group = _CHAINS if operation in _COMBINE and nominal(inner) >= _CHAINS * lanes else 1
    width, runs = group * lanes, output.shape[1]
    panel_count = sizes.ceil_divide(inner, width)
    together, blocks = even_blocks(panel_count, per_chunk((run or count) * group + 20))

    kernel = task.kernel(operation, "columns")
    row, part, block = kernel.unravel(kernel.chunk, [kernel.argument(runs), kernel.argument(blocks)])
    first, last = kernel.span(part, run or count, count)
    (outer_stride, stride, inner_stride), output_stride = (
        map(kernel.size, source.strides),
        kernel.size(output.strides[2]),
    )
    base = kernel.pointer(source) + (row * outer_stride + first * stride)
    destination = kernel.pointer(output) + row * kernel.argument(output.strides[0])
    destination += part * kernel.argument(output.strides[1])
    for panel, real in panels(kernel, *kernel.span(block, together, panel_count), kernel.size(inner), width):
        term = partial(_columns, base + panel * width * inner_stride, stride, inner_stride, real, group, dtype)
        if operation in _COMBINE:
            nothing = kernel.constant(reduction_identity(operation, dtype), dtype, width)
            total = _fold(kernel, operation, nothing, 0, last - first, 1, term)
        else:
            total = _search(kernel, operation, last - first, term)
        (destination + panel * width * output_stride).store_strided(total, output_stride, real)
    task.add(kernel, outer * runs * blocks, "vectors run across the reduced axis", flops=source.count)
    return output


def _columns(
    start: Pointer, stride: Index, inner_stride: Index, real: Index, group: int, dtype: DType, index: Index
) -> Register:
    """`group` vectors of one row, of which `real` lanes come from memory."""
    lanes = start.function.target.lanes(dtype)
    loaded = [
        (start + (index * stride + inner_stride * least(vector * lanes, real))).load_strided(lanes, inner_stride, count)
        for vector, count in enumerate(lane_counts(real, group, lanes))
    ]
    return join((loaded * group)[:group]).to(dtype)
