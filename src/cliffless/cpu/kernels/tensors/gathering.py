"""Gathers: of slices, of weighted sums of slices, and of single elements."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.loops import widths
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.tensors.indices import checked_offsets
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim
from cliffless.plan.views import View

_MOST_INDICES = 1024  # of a chunk, so that their offsets stay in L1
_MOST_UNROLLED_TAPS = 4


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


@dataclass(frozen=True)
class _Picks:
    """What each of a chunk's rows is made of: one slice of the source, or a weighted sum of `taps` slices."""

    kernel: Kernel
    offsets: Pointer
    weights: Pointer | None
    taps: Index

    def load(self, start: Pointer, row: Register, column: Register, lanes: int, real: int | None) -> Register:
        start += column
        weights = self.weights
        if weights is None:
            return (start + self.offsets[row]).load(lanes, real)
        total = Variable(self.kernel.constant(0, start.dtype, lanes))

        def add(entry: Register) -> None:
            total.value = (start + self.offsets[entry]).load(lanes, real).multiply_add(weights[entry], total.value)

        if isinstance(self.taps, int) and self.taps <= _MOST_UNROLLED_TAPS:
            for tap in range(self.taps):
                add(row * self.taps + tap)
        else:
            with self.kernel.loop(row * self.taps, (row + 1) * self.taps) as entry:
                add(entry)
        return total.value


@algorithm("resample", p.Resample)
@algorithm("gather", p.Gather)
def gather(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Gather | p.Resample)
    axis = task.primitive.axis
    source, indices, *weights = task.inputs
    if axis == len(source.shape) - 1 and not task.output.is_dense:
        task.copy(task.perform(task.primitive, task.inputs, View.new(task.output.shape, source.dtype)), task.output)
        return
    outer = sizes.product(source.shape[:axis])
    inner = sizes.product(source.shape[axis + 1 :])
    size = source.shape[axis]
    count, taps = indices.shape if weights else (indices.count, 1)
    # The slice that an index picks is one run in the output, or else several pixels with gaps between them.
    pieces = 1 if task.output.is_dense else sizes.product(source.shape[axis + 1 : -1])
    length = inner if task.output.is_dense else source.shape[-1]
    output_stride = length if task.output.is_dense else task.rows(task.output).strides[0]
    source = task.channels_last(task.reshape(source, (outer, size, inner)))
    indices = task.dense(indices)
    weights = [task.dense(view) for view in weights]
    row_cycles = (inner // task.lanes + 3) * taps
    together, blocks = even_blocks(count, sizes.minimum(per_chunk(row_cycles), _MOST_INDICES))
    slabs, groups = even_blocks(outer, per_chunk(row_cycles * together))

    kernel = task.kernel()
    group, block = kernel.unravel(kernel.chunk, [kernel.argument(blocks)])
    first, last = kernel.span(block, together, count)
    rows = 1 if count == 1 else last - first
    tap_count = kernel.size(taps)
    run = kernel.size(length)
    positions = kernel.pointer(indices) + first * tap_count
    offsets = checked_offsets(kernel, positions, rows * tap_count, together * taps, size, source.strides[1])
    picks = _Picks(kernel, offsets, kernel.pointer(weights[0]) + first * tap_count if weights else None, tap_count)
    with kernel.loop(*kernel.span(group, slabs, outer)) as slab:
        start = kernel.pointer(source) + slab * kernel.argument(source.strides[0])
        piece_count = kernel.size(pieces)
        pixel_stride = kernel.size(output_stride)
        results = kernel.pointer(task.output) + (slab * kernel.argument(count) + first) * piece_count * pixel_stride
        if (inner, output_stride) == (1, 1) and not weights:
            _fill_elements(kernel, results, rows, lambda row: start + offsets[row])
        else:
            with kernel.loop(0, rows) as row, kernel.loop(0, piece_count) as piece:
                destination = results + (row * piece_count + piece) * pixel_stride
                _fill_run(kernel, destination, run, partial(picks.load, start + run * piece, row))
    reason = "a weighted sum of rows" if weights else "rows copied by checked indices"
    task.add(kernel, groups * blocks, reason, flops=2 * taps * task.output.count if weights else 0)


@algorithm("gather_elements", p.GatherElements, writes_anywhere=True)
def gather_elements(task: CpuTask) -> None:
    """Indices that repeat along the inner axes, as exporters expand them, are read once and pick whole runs."""
    assert isinstance(task.primitive, p.GatherElements)
    axis = task.primitive.axis
    source, indices = task.inputs
    shape = task.output.shape
    output = task.output if task.output.is_dense else View.new(shape, source.dtype)
    outer = sizes.product(shape[:axis])
    inner = sizes.product(shape[axis + 1 :])
    count = shape[axis]
    size = source.shape[axis]
    source = source.reshaped((outer, size, inner)) or task.reshape(source, (*(shape[:axis] or [1]), size, inner))
    run: Dim = 1
    if all(length == 1 or stride == 0 for length, stride in zip(shape[axis + 1 :], indices.strides[axis + 1 :])):
        indices = indices.sliced((), (*shape[: axis + 1], *[1] * len(shape[axis + 1 :])))
        source = task.channels_last(source)
        run, inner = inner, 1
    indices = task.dense(indices)
    # A row's indices all start from one place in the source, or from neighbouring places.
    rows, columns = (outer, count) if inner == 1 else (outer * count, inner)
    most = sizes.minimum(per_chunk(run // task.lanes + 3), _MOST_INDICES)
    width, blocks = even_blocks(columns, most)
    height, bands = even_blocks(rows, sizes.select(sizes.equal(blocks, 1), most // width, 1))

    kernel = task.kernel()
    band, block = kernel.unravel(kernel.chunk, [kernel.argument(blocks)])
    top, bottom = kernel.span(band, height, rows)
    left, right = kernel.span(block, width, columns)
    first = top * kernel.argument(columns) + left
    length = right - left
    run_length = kernel.size(run)
    positions = kernel.pointer(indices) + first
    step = 0 if inner == 1 else kernel.size(source.strides[-1])
    offsets = checked_offsets(kernel, positions, (bottom - top) * length, height * width, size, source.strides[-2])
    with kernel.loop(0, bottom - top) as row:
        slab = top + row if inner == 1 else (top + row) // kernel.argument(count)
        start = kernel.pointer(source) + left * step
        for index, stride in zip(kernel.unravel(slab, [*map(kernel.argument, source.shape[1:-2])]), source.strides):
            start += index * kernel.argument(stride)
        row_offsets = offsets + row * length
        results = kernel.pointer(output) + (first + row * length) * run_length
        if run == 1:
            _fill_elements(kernel, results, length, lambda column: start + column * step + row_offsets[column])
        else:
            _fill_runs(kernel, results, start, row_offsets, length, run_length)
    task.add(kernel, bands * blocks, "elements copied by checked indices")
    if output is not task.output:
        task.copy(output, task.output)


def _fill_runs(kernel: Kernel, results: Pointer, start: Pointer, offsets: Pointer, count: Index, run: Index) -> None:
    """Copies a run from each of `count` offsets."""
    with kernel.loop(0, count) as entry:
        picked = start + offsets[entry]
        _fill_run(kernel, results + entry * run, run, lambda column, *lanes: (picked + column).load(*lanes))
