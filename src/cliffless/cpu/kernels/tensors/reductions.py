"""Reductions: sums, products, extremes and the positions of extremes, along any axes."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from cliffless.codegen.function import Function, Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register, join, least
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.loops import lane_counts, panels
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.tensors.folding import BLOCK, CHAINS, COMBINE, fold, reduce_row
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.evaluate import reduction_identity
from cliffless.graph.formula import DType
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.views import View

_SHORTEST_SEARCHED_ROW = 64
_SHORTEST_ROW = 8  # shorter rows fill no vector


@algorithm("reduce", p.Reduce, writes_anywhere=True)
def reduce(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Reduce)
    operation = task.primitive.operation
    source, axes = _reduce_distant_axes(task, operation, task.primitive.axes)
    outer = sizes.product(source.shape[: axes[0]])
    count = sizes.product(source.shape[axes[0] : axes[-1] + 1])
    inner = sizes.product(source.shape[axes[-1] + 1 :])
    output = task.output.reshaped((outer, inner))
    if output is None:
        result = View.new(task.output.shape, task.output.dtype)
        task.copy(task.perform(p.Reduce(operation, axes), [source], result), task.output)
        return
    source = task.reshape(source, (outer, count, inner))
    if inner == 1 and _is_short(operation, count):  # each lane takes a row
        _across_columns(task, operation, source.transposed((2, 1, 0)), output.transposed((1, 0)).with_unit_axis(1))
    elif inner == 1:
        _along_rows(task, operation, source, output)
    else:
        if operation in COMBINE and nominal(count) > BLOCK:
            # All columns of a block of rows go together, so memory is read once, and threads can share few columns.
            partial_results = View.new((outer, sizes.ceil_divide(count, BLOCK), inner), output.dtype)
            source = _across_columns(task, operation, source, partial_results, BLOCK)
        _across_columns(task, operation, source, output.with_unit_axis(1))


def _reduce_distant_axes(task: CpuTask, operation: str, axes: tuple[int, ...]) -> tuple[View, tuple[int, ...]]:
    """Only neighbouring axes are reduced together, so any others go first. Returns the result and the axes left."""
    (source,) = task.inputs
    gaps = [index + 1 for index, (axis, following) in enumerate(itertools.pairwise(axes)) if following != axis + 1]
    if not gaps:
        return source, axes
    neighbours, distant = axes[: gaps[0]], axes[gaps[0] :]
    shape = [1 if axis in distant else size for axis, size in enumerate(source.shape)]
    return task.perform(p.Reduce(operation, distant), [source], View.new(shape, task.output.dtype)), neighbours


def _is_short(operation: str, count: Dim) -> bool:
    if operation not in COMBINE:
        return nominal(count) < _SHORTEST_SEARCHED_ROW
    return isinstance(count, int) and count < _SHORTEST_ROW


def _working_type(operation: str, source: View, output: View) -> DType:
    """A search compares the source's elements. Other reductions work in the type of their result."""
    return output.dtype if operation in COMBINE else source.dtype


def _along_rows(task: CpuTask, operation: str, source: View, output: View) -> None:
    """Reduces (outer, count, 1) to (outer, 1)."""
    outer, count, _ = source.shape
    dtype = _working_type(operation, source, output)
    together, chunks = even_blocks(outer, per_chunk(count // task.target.lanes(dtype) + 20))

    kernel = replace(task, inputs=[source]).kernel(operation, "rows")
    outer_stride, stride = map(kernel.size, source.strides[:2])
    with kernel.loop(*kernel.span(kernel.chunk, together, outer)) as row:
        start = kernel.pointer(source) + row * outer_stride
        length = kernel.argument(count)

        def term(index: Register, lanes: int) -> Register:
            return (start + index * stride).load_strided(lanes, stride).to(dtype)

        total = reduce_row(kernel, operation.removeprefix("arg"), dtype, length, term)
        if operation not in COMBINE:
            total = _first_position(kernel, total, length, term)
        kernel.pointer(output)[row * kernel.size(output.strides[0])] = total
    task.add(kernel, chunks, "vectors run along the reduced axis", flops=source.count)


def _first_position(
    code: Function, wanted: Register, count: Register, term: Callable[[Register, int], Register]
) -> Register:
    """Where a row's extreme first stands. If the row holds a NaN, that is its extreme."""

    def position(index: Register, lanes: int) -> Register:
        x = term(index, lanes)
        return (x.equals(wanted) | ~x.equals(x)).select(code.vector(range(lanes), np.int64) + index, count - 1)

    return reduce_row(code, "min", np.dtype(np.int64), count, position)


def _across_columns(task: CpuTask, operation: str, source: View, output: View, run: int | None = None) -> View:
    """Reduces (outer, count, inner) to (outer, runs, inner), where a run is all of `count` unless it is given."""
    outer, count, inner = source.shape
    runs = output.shape[1]
    dtype = _working_type(operation, source, output)
    lanes = task.target.lanes(dtype)
    group = CHAINS if operation in COMBINE and nominal(inner) >= CHAINS * lanes else 1
    width = group * lanes
    panel_count = sizes.ceil_divide(inner, width)
    together, blocks = even_blocks(panel_count, per_chunk((run or count) * group + 20))

    task = replace(task, inputs=[source], output=output if run else task.output)
    kernel = task.kernel(operation, "columns")
    row, part, block = kernel.unravel(kernel.chunk, [kernel.argument(runs), kernel.argument(blocks)])
    first, last = kernel.span(part, run or count, count)
    output_stride = kernel.size(output.strides[2])
    outer_stride, stride, inner_stride = map(kernel.size, source.strides)
    base = kernel.pointer(source) + (row * outer_stride + first * stride)
    destination = kernel.pointer(output) + row * kernel.argument(output.strides[0])
    destination += part * kernel.argument(output.strides[1])
    for panel, real in panels(kernel, *kernel.span(block, together, panel_count), kernel.size(inner), width):
        term = partial(_columns, base + panel * width * inner_stride, stride, inner_stride, real, group, dtype)
        if operation in COMBINE:
            nothing = kernel.constant(reduction_identity(operation, dtype), dtype, width)
            total = fold(kernel, operation, nothing, 0, last - first, 1, term)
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


def _search(code: Function, operation: str, count: Index, term: Callable[[Index], Register]) -> Register:
    """For each lane, the index of the first extreme, or of the first NaN."""
    best = Variable(term(0))
    where = Variable(code.constant(0, np.int64, best.value.lanes))
    with code.loop(1, count) as index:
        new = term(index)
        old = best.value
        better = old.equals(old) & ~(new <= old if operation == "argmax" else new >= old)
        best.value, where.value = better.select(new, old), better.select(index, where.value)
    return where.value
