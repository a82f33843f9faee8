"""Kernels that work with positions: gather, weighted gather, scatter, counting. Every index from data is checked."""

from __future__ import annotations

import numpy as np

from cliffless.codegen.function import Variable
from cliffless.codegen.registers import Index, Register
from cliffless.graph import formula, sizes
from cliffless.graph import primitives as p
from cliffless.kernels import arithmetic
from cliffless.kernels.loops import widths
from cliffless.kernels.task import Task, algorithm
from cliffless.kernels.views import View
from cliffless.kernels.writer import even_blocks, per_chunk

_NARROWEST_SHARE = 256  # of a scatter's columns, below which threads would only contend for cache lines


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
    together, blocks = even_blocks(count, per_chunk(row_cycles))
    slabs, groups = even_blocks(outer, per_chunk(row_cycles * together))

    kernel = task.kernel()
    group, block = kernel.unravel(kernel.chunk, [kernel.argument(blocks)])
    first, last = kernel.span(block, together, count)
    positions, limit = kernel.pointer(indices), kernel.argument(size)
    tap_count, run = kernel.size(taps), kernel.size(length)
    with kernel.loop(first * tap_count, last * tap_count) as entry:
        index = positions[entry]
        with kernel.when(~(index + limit).within(2 * limit)):
            kernel.fail(index, "index {} is out of range for an axis of {}", size)
    with kernel.loop(*kernel.span(group, slabs, outer)) as slab, kernel.loop(first, last) as row:
        start = kernel.pointer(source) + slab * kernel.argument(source.strides[0])
        pixel = (slab * kernel.argument(count) + row) * kernel.size(pieces)

        def picked(tap: Index, offset: Register, wide: int, real: int | None) -> Register:
            # Clamped as well as checked, since another thread may be writing to the caller's array.
            index = positions[row * tap_count + tap]
            index = (index < 0).select(index + limit, index).at_least(0).at_most(limit - 1)
            return (start + (index * kernel.size(source.strides[1]) + offset)).load(wide, real)

        with kernel.loop(0, kernel.size(pieces)) as piece:
            destination = kernel.pointer(task.output) + (pixel + piece) * kernel.size(output_stride)
            for low, high, wide in widths(run, (4 * lanes, lanes, 1)):
                # A known remainder is one partial vector, since each pass looks its indices up again.
                real = high - low if isinstance(high, int) and isinstance(low, int) and wide == 1 else None
                wide = wide if real in (None, 1) else lanes
                with kernel.loop(low, high, wide) as column:
                    offset = piece * run + column
                    if weighted:
                        total = Variable(kernel.constant(0, source.dtype, wide))
                        with kernel.loop(0, tap_count) as tap:
                            weight = kernel.pointer(weights[0])[row * tap_count + tap]
                            total.value = picked(tap, offset, wide, real).multiply_add(weight, total.value)
                    (destination + column).store(total.value if weighted else picked(0, offset, wide, real), real)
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
