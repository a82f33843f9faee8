"""Reductions. The order of each sum is fixed by its length alone, and long sums go by blocks to stay accurate."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from cliffless.codegen.function import Function, Variable
from cliffless.codegen.registers import Index, Register, join, least, split
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.evaluate import reduction_identity
from cliffless.graph.formula import DType
from cliffless.graph.sizes import nominal
from cliffless.kernels.arithmetic import extreme
from cliffless.kernels.task import Task, algorithm
from cliffless.kernels.tiles import lane_counts, panels
from cliffless.kernels.views import View
from cliffless.kernels.writer import even_blocks, per_chunk

_BLOCK = 256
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
def reduce(task: Task) -> None:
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
    dtype = (output if operation in _COMBINE else source).dtype
    source, lanes = task.reshape(source, (outer, count, inner)), task.target.lanes(dtype)
    along_rows = inner == 1 and operation in _COMBINE
    if inner == 1 and not along_rows:  # a search keeps a row in each lane
        source, output, outer, inner = source.transposed((2, 1, 0)), output.transposed((1, 0)), 1, outer

    kernel = replace(task, inputs=[source]).kernel(operation, "rows" if along_rows else "columns")
    base, destination, length = kernel.pointer(source), kernel.pointer(output), kernel.argument(count)
    outer_stride, stride, inner_stride = map(kernel.size, source.strides)
    if along_rows:
        together, chunks = even_blocks(outer, per_chunk(count // lanes + 20))
        with kernel.loop(*kernel.span(kernel.chunk, together, outer)) as row:
            start = base + row * outer_stride
            total = reduce_row(
                kernel, operation, dtype, length, lambda i, n: (start + i * stride).load_strided(n, stride).to(dtype)
            )
            destination[row * kernel.size(output.strides[0])] = total
    else:
        group = _CHAINS if operation in _COMBINE and nominal(inner) >= _CHAINS * lanes else 1
        width, output_stride = group * lanes, kernel.size(output.strides[1])
        together, blocks = even_blocks(sizes.ceil_divide(inner, width), per_chunk(count * group + 20))
        chunks = outer * blocks
        row, block = kernel.unravel(kernel.chunk, [kernel.argument(blocks)])
        first, last = kernel.span(block, together, sizes.ceil_divide(inner, width))
        for panel, real in panels(kernel, first, last, kernel.size(inner), width):
            start, counts = base + (row * outer_stride + panel * width * inner_stride), lane_counts(real, group, lanes)

            def term(index: Index) -> Register:
                here = [start + (index * stride + inner_stride * (v * lanes)) for v in range(len(counts))]  # noqa: B023
                loaded = [pointer.load_strided(lanes, inner_stride, n) for pointer, n in zip(here, counts)]  # noqa: B023
                return join((loaded * group)[:group]).to(dtype)

            if operation in _COMBINE:
                nothing = kernel.constant(reduction_identity(operation, dtype), dtype, width)
                total = _fold(kernel, operation, nothing, 0, length, 1, term)
            else:
                total = _search(kernel, operation, length, term)
            place = destination + (row * kernel.size(output.strides[0]) + panel * width * output_stride)
            place.store_strided(total, output_stride, real)
    reason = "vectors run along the reduced axis" if along_rows else "vectors run across the reduced axis"
    task.add(kernel, chunks, reason, flops=source.count)
