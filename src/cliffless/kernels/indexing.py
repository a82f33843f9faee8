"""Kernels that work with positions: gather, weighted gather, and counting. Every index from data is checked."""

from __future__ import annotations

import numpy as np

from cliffless.codegen.function import Variable
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.kernels.task import Task, algorithm
from cliffless.kernels.views import View
from cliffless.kernels.writer import even_blocks, per_chunk


@algorithm("resample", p.Resample)
@algorithm("gather", p.Gather)
def gather(task: Task) -> None:
    assert isinstance(task.primitive, p.Gather | p.Resample)
    axis, weighted = task.primitive.axis, isinstance(task.primitive, p.Resample)
    source, indices, *weights = task.inputs
    outer, size, inner = sizes.product(source.shape[:axis]), source.shape[axis], sizes.product(source.shape[axis + 1 :])
    count, taps = indices.shape if weighted else (indices.count, 1)
    output = task.output.reshaped((outer * count, inner))
    if output is None or (inner != 1 and output.strides[1] != 1):
        task.copy(task.perform(task.primitive, task.inputs, View.new(task.output.shape, source.dtype)), task.output)
        return
    source, lanes = task.channels_last(task.reshape(source, (outer, size, inner))), task.lanes
    indices, weights = task.dense(indices), [task.dense(view) for view in weights]
    row_cycles = (inner // lanes + 3) * taps
    together, blocks = even_blocks(count, per_chunk(row_cycles))
    slabs, groups = even_blocks(outer, per_chunk(row_cycles * together))

    kernel = task.kernel()
    group, block = kernel.unravel(kernel.chunk, [kernel.argument(blocks)])
    first, last = kernel.span(block, together, count)
    positions, limit = kernel.pointer(indices), kernel.argument(size)
    tap_count, length = kernel.size(taps), kernel.size(inner)
    with kernel.loop(first * tap_count, last * tap_count) as entry:
        index = positions[entry]
        with kernel.when(~(index + limit).within(2 * limit)):
            kernel.fail(index, "index {} is out of range for an axis of {}", size)
    with kernel.loop(*kernel.span(group, slabs, outer)) as slab, kernel.loop(first, last) as row:
        start = kernel.pointer(source) + slab * kernel.argument(source.strides[0])
        destination = kernel.pointer(output) + (slab * kernel.argument(count) + row) * kernel.size(output.strides[0])
        whole = length // lanes * lanes
        for low, high, wide in (0, whole, lanes), (whole, length, 1):
            with kernel.loop(low, high, wide) as column:
                total = Variable(kernel.constant(0, source.dtype, wide))
                with kernel.loop(0, tap_count) as tap:
                    entry = row * tap_count + tap
                    # Clamped as well as checked, since another thread may be writing to the caller's array.
                    index = positions[entry]
                    index = (index < 0).select(index + limit, index).at_least(0).at_most(limit - 1)
                    vector = (start + (index * kernel.size(source.strides[1]) + column)).load(wide)
                    total.value = (
                        vector.multiply_add(kernel.pointer(weights[0])[entry], total.value) if weighted else vector
                    )
                (destination + column).store(total.value)
    reason = "a weighted sum of rows" if weighted else "rows copied by checked indices"
    task.add(kernel, groups * blocks, reason, flops=2 * taps * output.count if weighted else 0)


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
