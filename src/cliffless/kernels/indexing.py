"""Kernels that work with positions: gather, weighted gather, scatter, counting. Every index from data is checked."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.graph import formula, sizes
from cliffless.graph import primitives as p
from cliffless.graph.formula import INT64
from cliffless.kernels import arithmetic
from cliffless.kernels.loops import widths
from cliffless.kernels.task import Task, algorithm
from cliffless.kernels.views import View
from cliffless.kernels.writer import Kernel, even_blocks, per_chunk

_MOST_INDICES = 1024  # of a gather's chunk, so that their offsets stay in L1
_MOST_UNROLLED_TAPS = 4
_NARROWEST_SHARE = 256  # of a scatter's columns, below which threads would only contend for cache lines


def _each(kernel: Kernel, start: Index, stop: Index, step: int) -> AbstractContextManager[Index]:
    """A loop, unless it is known to make one trip."""
    once = isinstance(start, int) and isinstance(stop, int) and start < stop <= start + step
    return nullcontext(start) if once else kernel.loop(start, stop, step)


@algorithm("resample", p.Resample)
@algorithm("gather", p.Gather)
def gather(task: Task) -> None:
    assert isinstance(task.primitive, p.Gather | p.Resample)
    axis, weighted = task.primitive.axis, isinstance(task.primitive, p.Resample)
    source, indices, *weights = task.inputs
    outer, size, inner = sizes.product(source.shape[:axis]), source.shape[axis], sizes.product(source.shape[axis + 1 :])
    count, taps = indices.shape if weighted else (indices.count, 1)
    # The slice that an index picks is one run in the output, or else several pixels with gaps between them.
    pieces, length = (
        (1, inner) if task.output.is_dense else (sizes.product(source.shape[axis + 1 : -1]), source.shape[-1])
    )
    if axis == len(source.shape) - 1 and not task.output.is_dense:
        task.copy(task.perform(task.primitive, task.inputs, View.new(task.output.shape, source.dtype)), task.output)
        return
    output_stride = length if task.output.is_dense else task.rows(task.output).strides[0]
    source, lanes = task.channels_last(task.reshape(source, (outer, size, inner))), task.lanes
    indices, weights = task.dense(indices), [task.dense(view) for view in weights]
    row_cycles = (inner // lanes + 3) * taps
    together, blocks = even_blocks(count, sizes.minimum(per_chunk(row_cycles), _MOST_INDICES))
    slabs, groups = even_blocks(outer, per_chunk(row_cycles * together))

    kernel = task.kernel()
    group, block = kernel.unravel(kernel.chunk, [kernel.argument(blocks)])
    first, last = kernel.span(block, together, count)
    positions, limit = kernel.pointer(indices), kernel.argument(size)
    tap_count, run = kernel.size(taps), kernel.size(length)
    # Each index is read once, since another thread may be writing to the caller's array.
    offsets = kernel.scratch(together * taps, INT64) + -first * tap_count
    with kernel.loop(first * tap_count, last * tap_count) as entry:
        index = positions[entry]
        with kernel.when(~(index + limit).within(2 * limit)):
            kernel.fail(index, "index {} is out of range for an axis of {}", size)
        offsets[entry] = (index + (limit & (index >> 63))) * kernel.size(source.strides[1])
    factors = [kernel.pointer(view) for view in weights]

    def picked(start: Pointer, row: Register, wide: int, real: int | None) -> Register:
        if not weighted:
            return (start + offsets[row]).load(wide, real)
        total = Variable(kernel.constant(0, source.dtype, wide))

        def add(entry: Register) -> None:
            total.value = (start + offsets[entry]).load(wide, real).multiply_add(factors[0][entry], total.value)

        if isinstance(taps, int) and taps <= _MOST_UNROLLED_TAPS:
            for tap in range(taps):
                add(row * taps + tap)
        else:
            with kernel.loop(row * tap_count, (row + 1) * tap_count) as entry:
                add(entry)
        return total.value

    with kernel.loop(*kernel.span(group, slabs, outer)) as slab:
        start = kernel.pointer(source) + slab * kernel.argument(source.strides[0])
        piece_count, pixel_stride = kernel.size(pieces), kernel.size(output_stride)
        results = kernel.pointer(task.output) + slab * kernel.argument(count) * piece_count * pixel_stride
        with kernel.loop(first, last) as row, _each(kernel, 0, piece_count, 1) as piece:
            destination = results + (row * piece_count + piece) * pixel_stride
            for low, high, step in widths(run, (4 * lanes, lanes, 1)):
                # A known remainder is one partial vector.
                real = high - low if isinstance(high, int) and isinstance(low, int) and step == 1 else None
                wide = step if real in (None, 1) else lanes
                with _each(kernel, low, high, wide) as column:
                    (destination + column).store(picked(start + run * piece + column, row, wide, real), real)
    reason = "a weighted sum of rows" if weighted else "rows copied by checked indices"
    task.add(kernel, groups * blocks, reason, flops=2 * taps * task.output.count if weighted else 0)


@algorithm("scatter", p.Scatter)
def scatter(task: Task) -> None:
    """Threads share out the columns, so that rows with one index are always applied in their order."""
    assert isinstance(task.primitive, p.Scatter)
    (matrix, indices, rows), output, operation = task.inputs, task.output, task.primitive.operation
    indices, rows, (size, columns), lanes = task.dense(indices), task.channels_last(rows), output.shape, task.lanes
    task.copy(matrix, output)
    most = sizes.maximum(per_chunk(indices.count) * lanes, _NARROWEST_SHARE)
    width, chunks = even_blocks(columns, most, 4 * lanes)

    kernel = task.kernel(*([operation] if operation else []))
    narrow = isinstance(columns, int) and columns <= _NARROWEST_SHARE
    first, last = (0, sizes.nominal(columns)) if narrow else kernel.span(kernel.chunk, width, columns)
    with kernel.loop(0, kernel.argument(indices.count)) as row:
        index = kernel.pointer(indices)[row]
        with kernel.when(~index.within(kernel.argument(size))):
            kernel.fail(index, "index {} is out of range for an axis of {}", size)
        source = kernel.pointer(rows) + row * kernel.size(rows.strides[0]) + first
        destination = kernel.pointer(output) + index * kernel.size(output.strides[0]) + first
        for low, high, wide in widths(last - first, (lanes, 1)):
            with kernel.loop(low, high, wide) as column:
                new = (source + column).load(wide)
                if operation:
                    combined = formula.apply(operation, *(formula.operand(i, output.dtype) for i in (0, 1)))
                    new = arithmetic.compute(kernel, combined, [(destination + column).load(wide), new], wide)
                (destination + column).store(new)
    task.add(kernel, chunks, "rows written in order, by checked indices", flops=rows.count if operation else 0)


@algorithm("iota", p.Iota)
def iota(task: Task) -> None:
    kernel = task.kernel()
    with kernel.loop(0, kernel.argument(task.output.count)) as index:
        kernel.pointer(task.output)[index] = index
    task.add(kernel, 1, "counts up to a size")


@algorithm("sizes", p.SizeTensor, writes_anywhere=True)
def size_tensor(task: Task) -> None:
    assert isinstance(task.primitive, p.SizeTensor)
    kernel, output = task.kernel(), task.output
    for position, element in zip(np.ndindex(*map(sizes.nominal, output.shape)), task.primitive.elements):
        offset = sum((index * stride for index, stride in zip(position, output.strides)), 0)
        kernel.pointer(output)[kernel.size(offset)] = kernel.argument(element).to(output.dtype)
    task.add(kernel, 1, "writes sizes into a tensor")
