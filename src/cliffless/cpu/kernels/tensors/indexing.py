"""Kernels that work with positions: gather, weighted gather, scatter, counting. Every index from data is checked."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register, split
from cliffless.cpu.kernels import arithmetic
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.loops import widths
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import formula, sizes
from cliffless.graph import primitives as p
from cliffless.graph.formula import INT64
from cliffless.graph.sizes import Dim
from cliffless.plan.views import View

_MOST_INDICES = 1024  # of a gather's chunk, so that their offsets stay in L1
_MOST_UNROLLED_TAPS = 4
_NARROWEST_SHARE = 256  # of a scatter's columns, below which threads would only contend for cache lines
_OUT_OF_RANGE = "index {} is out of range for an axis of {}"


def _checked_offsets(kernel: Kernel, indices: Pointer, count: Index, room: Dim, size: Dim, stride: Dim) -> Pointer:
    """The offsets of `count` indices into an axis, in scratch of `room`. An index out of range ends the chunk.

    The check is of the copy, since another thread may be writing to the caller's array.
    """
    offsets, limit, step = kernel.scratch(room, INT64), kernel.argument(size), kernel.size(stride)
    steps = (2 * kernel.target.lanes(INT64), 1) if not isinstance(count, int) or count > 1 else (1,)
    for low, high, wide in widths(count, steps):
        signs = Variable(kernel.constant(0, INT64, wide))
        with kernel.loop(low, high, wide) as entry:
            index = (indices + entry).load(wide)
            sign = index >> 63
            signs.value |= limit - 1 - (index ^ sign)  # negative unless -size <= index < size
            (offsets + entry).store((index + (sign & limit)) * step)
        merged = signs.value
        while merged.lanes > 1:
            merged = operator.or_(*split(merged, 2))
        with kernel.when(merged < 0):
            culprit = Variable(limit)
            with kernel.loop(low, high) as entry:
                index = indices[entry]
                culprit.value = (index + limit).within(2 * limit).select(culprit.value, index)
            kernel.fail(culprit.value, _OUT_OF_RANGE, size)
    return offsets


def _fill_elements(kernel: Kernel, destination: Pointer, count: Index, place: Callable[[Index], Pointer]) -> None:
    """destination[i] is the element at `place(i)`. Storing whole vectors keeps loads from waiting on stores."""
    for low, high, wide in widths(count, (kernel.target.lanes(destination.dtype), 1)):
        with kernel.loop(low, high, wide) as first:
            vector = kernel.constant(0, destination.dtype, wide)
            for lane in range(wide):
                vector = vector.with_lane(lane, place(first + lane).load())
            (destination + first).store(vector)


def _fill_run(kernel: Kernel, destination: Pointer, run: Index, load: Callable[..., Register]) -> None:
    """Stores `load(column, lanes, lanes in use)` over a contiguous run."""
    lanes = kernel.target.lanes(destination.dtype)
    for low, high, step in widths(run, (4 * lanes, lanes, 1)):
        # A known remainder is one partial vector.
        real = high - low if isinstance(high, int) and isinstance(low, int) and step == 1 else None
        wide = step if real in (None, 1) else lanes
        with kernel.loop(low, high, wide) as column:
            (destination + column).store(load(column, wide, real), real)


@algorithm("resample", p.Resample)
@algorithm("gather", p.Gather)
def gather(task: CpuTask) -> None:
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
    source = task.channels_last(task.reshape(source, (outer, size, inner)))
    indices, weights = task.dense(indices), [task.dense(view) for view in weights]
    row_cycles = (inner // task.lanes + 3) * taps
    together, blocks = even_blocks(count, sizes.minimum(per_chunk(row_cycles), _MOST_INDICES))
    slabs, groups = even_blocks(outer, per_chunk(row_cycles * together))

    kernel = task.kernel()
    group, block = kernel.unravel(kernel.chunk, [kernel.argument(blocks)])
    first, last = kernel.span(block, together, count)
    rows, tap_count, run = 1 if count == 1 else last - first, kernel.size(taps), kernel.size(length)
    positions = kernel.pointer(indices) + first * tap_count
    offsets = _checked_offsets(kernel, positions, rows * tap_count, together * taps, size, source.strides[1])
    factors = [kernel.pointer(view) + first * tap_count for view in weights]

    def picked(start: Pointer, row: Register, column: Register, wide: int, real: int | None) -> Register:
        start += column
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
        results = kernel.pointer(task.output) + (slab * kernel.argument(count) + first) * piece_count * pixel_stride
        if (inner, output_stride) == (1, 1) and not weighted:
            _fill_elements(kernel, results, rows, lambda row: start + offsets[row])
        else:
            with kernel.loop(0, rows) as row, kernel.loop(0, piece_count) as piece:
                destination = results + (row * piece_count + piece) * pixel_stride
                _fill_run(kernel, destination, run, partial(picked, start + run * piece, row))
    reason = "a weighted sum of rows" if weighted else "rows copied by checked indices"
    task.add(kernel, groups * blocks, reason, flops=2 * taps * task.output.count if weighted else 0)


@algorithm("gather_elements", p.GatherElements, writes_anywhere=True)
def gather_elements(task: CpuTask) -> None:
    """Indices that repeat along the inner axes, as exporters expand them, are read once and pick whole runs."""
    assert isinstance(task.primitive, p.GatherElements)
    axis, (source, indices), shape = task.primitive.axis, task.inputs, task.output.shape
    output = task.output if task.output.is_dense else View.new(shape, source.dtype)
    outer, count, inner = sizes.product(shape[:axis]), shape[axis], sizes.product(shape[axis + 1 :])
    size, run = source.shape[axis], sizes.product(())
    source = source.reshaped((outer, size, inner)) or task.reshape(source, (*(shape[:axis] or [1]), size, inner))
    if all(n == 1 or stride == 0 for n, stride in zip(shape[axis + 1 :], indices.strides[axis + 1 :])):
        indices = indices.sliced((), (*shape[: axis + 1], *[1] * len(shape[axis + 1 :])))
        source, run, inner = task.channels_last(source), inner, 1
    # A row's indices all start from one place in the source, or from neighbouring places.
    indices, (rows, columns) = task.dense(indices), (outer, count) if inner == 1 else (outer * count, inner)
    most = sizes.minimum(per_chunk(run // task.lanes + 3), _MOST_INDICES)
    width, blocks = even_blocks(columns, most)
    height, bands = even_blocks(rows, sizes.select(sizes.equal(blocks, 1), most // width, 1))

    kernel = task.kernel()
    band, block = kernel.unravel(kernel.chunk, [kernel.argument(blocks)])
    (top, bottom), (left, right) = kernel.span(band, height, rows), kernel.span(block, width, columns)
    first, length, run_length = top * kernel.argument(columns) + left, right - left, kernel.size(run)
    positions, step = kernel.pointer(indices) + first, 0 if inner == 1 else kernel.size(source.strides[-1])
    offsets = _checked_offsets(kernel, positions, (bottom - top) * length, height * width, size, source.strides[-2])
    with kernel.loop(0, bottom - top) as row:
        slab = top + row if inner == 1 else (top + row) // kernel.argument(count)
        start = kernel.pointer(source) + left * step
        for index, stride in zip(kernel.unravel(slab, [*map(kernel.argument, source.shape[1:-2])]), source.strides):
            start += index * kernel.argument(stride)
        own, results = offsets + row * length, kernel.pointer(output) + (first + row * length) * run_length
        if run == 1:
            _fill_elements(kernel, results, length, lambda column: start + column * step + own[column])
        else:
            with kernel.loop(0, length) as entry:
                picked = start + own[entry]
                destination = results + entry * run_length
                _fill_run(kernel, destination, run_length, lambda column, *lanes: (picked + column).load(*lanes))
    task.add(kernel, bands * blocks, "elements copied by checked indices")
    if output is not task.output:
        task.copy(output, task.output)


@algorithm("scatter", p.Scatter)
def scatter(task: CpuTask) -> None:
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
            kernel.fail(index, _OUT_OF_RANGE, size)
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
def iota(task: CpuTask) -> None:
    kernel = task.kernel()
    for low, high, wide in widths(kernel.argument(task.output.count), (2 * task.target.lanes(INT64), 1)):
        with kernel.loop(low, high, wide) as index:
            (kernel.pointer(task.output) + index).store(kernel.vector(range(wide), INT64) + index)
    task.add(kernel, 1, "counts up to a size")


@algorithm("sizes", p.SizeTensor, writes_anywhere=True)
def size_tensor(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.SizeTensor)
    kernel, output = task.kernel(), task.output
    for position, element in zip(np.ndindex(*map(sizes.nominal, output.shape)), task.primitive.elements):
        offset = sum((index * stride for index, stride in zip(position, output.strides)), 0)
        kernel.pointer(output)[kernel.size(offset)] = kernel.argument(element).to(output.dtype)
    task.add(kernel, 1, "writes sizes into a tensor")
