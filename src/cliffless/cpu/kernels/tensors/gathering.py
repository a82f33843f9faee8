"""Gathers of slices, and of weighted sums of slices."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels import arithmetic, costs
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk, per_chunk_among
from cliffless.cpu.kernels.loops import row_vectors
from cliffless.cpu.kernels.moving.picking import Picks, pick
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.tensors.indices import MOST_INDICES, checked_offsets
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim
from cliffless.plan.choices import Alternative
from cliffless.plan.views import View

_MOST_UNROLLED_TAPS = 4
_RUN_CYCLES = 3  # to find a run and start on it


def _as_runs(task: CpuTask, axis: int, count: Dim) -> View | None:
    """The output as slabs of slices, if each slice is contiguous in it."""
    shape = task.inputs[0].shape
    runs = task.output.reshaped((sizes.product(shape[:axis]), count, sizes.product(shape[axis + 1 :])))
    return runs if runs and (runs.shape[2] == 1 or runs.strides[2] == 1) else None


class _Slices:
    """The source as slabs of slices, and the part of the output that a chunk makes of them."""

    def __init__(self, task: CpuTask, axis: int, count: Dim, taps: Dim):
        source, output = task.inputs[0], task.output
        outer = sizes.product(source.shape[:axis])
        inner = sizes.product(source.shape[axis + 1 :])
        self.source = task.channels_last(task.reshape(source, (outer, source.shape[axis], inner)))
        self._indices = task.dense(task.inputs[1])
        self._count = count
        self._taps = taps
        # A slice is one run in the output, or else several pixels with gaps between them.
        if runs := _as_runs(task, axis, count):
            self.pieces: Dim = 1
            self.run = inner
            self.slab_pitch, self.pitch, _ = runs.strides
        else:
            self.pieces = sizes.product(source.shape[axis + 1 : -1])
            self.run = source.shape[-1]
            self.pitch = task.rows(output).strides[0]
            self.slab_pitch = count * self.pieces * self.pitch
        row_cycles = (inner // task.lanes + _RUN_CYCLES) * taps
        most_rows = sizes.minimum(per_chunk_among(count, row_cycles), MOST_INDICES)
        self._together, self._blocks = even_blocks(count, most_rows)
        self._slabs, groups = even_blocks(outer, per_chunk(row_cycles * self._together))
        self.chunks = groups * self._blocks

    def spans(self, kernel: Kernel) -> tuple[tuple[Register, Register], tuple[Register, Register]]:
        """This chunk's slabs, and its rows in each."""
        group, block = kernel.unravel(kernel.chunk, [kernel.argument(self._blocks)])
        return kernel.span(group, self._slabs, self.source.shape[0]), kernel.span(block, self._together, self._count)

    def offsets(self, kernel: Kernel, first: Register, rows: Index, unit: int) -> Pointer:
        """Where the slices for some rows start in a slab. An element counts as `unit`."""
        taps = kernel.size(self._taps)
        indices = kernel.pointer(self._indices) + first * taps
        room, size, stride = self._together * self._taps, self.source.shape[1], self.source.strides[1] * unit
        return checked_offsets(kernel, indices, rows * taps, room, size, stride)


def _cost(task: CpuTask) -> Dim:
    assert isinstance(task.primitive, p.Gather | p.Resample)
    source, indices = task.inputs[:2]
    runs = sizes.product(source.shape[: task.primitive.axis]) * indices.count
    elements = runs * sizes.product(source.shape[task.primitive.axis + 1 :]) + task.output.count
    return costs.STEP_CYCLES + _RUN_CYCLES * runs + costs.traffic(elements * source.dtype.itemsize, task.target)


@algorithm("resample", p.Resample, _cost, writes_anywhere=True)
@algorithm("gather", p.Gather, _cost, writes_anywhere=True)
def gather(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Gather | p.Resample)
    axis, longest = task.primitive.axis, task.primitive.copies_up_to
    size = task.inputs[0].shape[axis]
    is_copy = sizes.equal(size, task.output.shape[axis]) * sizes.at_most(size, longest) if longest else 0
    task.choose(
        Alternative("the axis keeps its length", is_copy, _copy),
        Alternative("the axis changes its length", 1, _by_indices),
    )


def _copy(task: CpuTask) -> None:
    task.copy(task.inputs[0].renamed(task.output.shape), task.output)


def _by_indices(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Gather | p.Resample)
    axis = task.primitive.axis
    source, indices, *weights = task.inputs
    count, taps = indices.shape if weights else (indices.count, 1)
    has_pixels = axis < len(source.shape) - 1 and task.output.as_rows()
    if has_pixels or _as_runs(task, axis, count):
        (_blend_rows if weights else _pick_rows)(task, _Slices(task, axis, count, taps))
    else:
        dense = View.new(task.output.shape, task.output.dtype)
        _by_indices(replace(task, output=dense))
        task.copy(dense, task.output)


def _pick_rows(task: CpuTask, slices: _Slices) -> None:
    itemsize = task.output.dtype.itemsize

    kernel = task.kernel()
    (top, bottom), (first, last) = slices.spans(kernel)
    offsets = slices.offsets(kernel, first, last - first, itemsize)
    run, pitch = (kernel.argument(dim * itemsize) for dim in (slices.run, slices.pitch))
    row_bytes = pitch * kernel.size(slices.pieces)
    results_slab = kernel.argument(slices.slab_pitch * itemsize)
    source_slab = kernel.argument(slices.source.strides[0] * itemsize)
    results = kernel.pointer(task.output).as_type(np.uint8) + (top * results_slab + first * row_bytes)
    source = kernel.pointer(slices.source).as_type(np.uint8) + top * source_slab
    if slices.pieces == 1:
        picks = Picks(results, source, offsets, last - first, run, pitch, bottom - top, results_slab, source_slab)
        pick(kernel, picks, slices.run * itemsize, itemsize)
    else:  # a slice's pixels take the place of slabs
        with kernel.loop(0, bottom - top) as slab, kernel.loop(0, last - first) as row:
            starts = results + (slab * results_slab + row * row_bytes), source + slab * source_slab
            picks = Picks(*starts, offsets + row, 1, run, pitch, kernel.size(slices.pieces), pitch, run)
            pick(kernel, picks, slices.run * itemsize, itemsize)
    task.add(kernel, slices.chunks, "rows copied by checked indices")


@dataclass(frozen=True)
class _Blend:
    """A row that is a weighted sum of `taps` slices."""

    kernel: Kernel
    offsets: Pointer
    weights: Pointer
    taps: Index

    def load(self, start: Pointer, lanes: int, count: Index | None) -> Register:
        dtype = self.weights.dtype
        total = Variable(self.kernel.constant(0, dtype, lanes))

        def add(tap: Index) -> None:
            vector = arithmetic.convert((start + self.offsets[tap]).load(lanes, count), dtype)
            total.value = vector.multiply_add(self.weights[tap], total.value)

        if isinstance(self.taps, int) and self.taps <= _MOST_UNROLLED_TAPS:
            for number in range(self.taps):
                add(number)
        else:
            with self.kernel.loop(0, self.taps) as tap:
                add(tap)
        return total.value


def _blend_rows(task: CpuTask, slices: _Slices) -> None:
    taps = task.inputs[1].shape[1]
    weights = task.dense(task.inputs[2])

    kernel = task.kernel()
    slabs, (first, last) = slices.spans(kernel)
    offsets = slices.offsets(kernel, first, last - first, 1)
    tap_count, run, pieces, pitch = map(kernel.size, (taps, slices.run, slices.pieces, slices.pitch))
    slab_pitch = kernel.argument(slices.slab_pitch)
    with kernel.loop(*slabs) as slab, kernel.loop(first, last) as row, kernel.loop(0, pieces) as piece:
        row_weights = kernel.pointer(weights) + row * tap_count
        blend = _Blend(kernel, offsets + (row - first) * tap_count, row_weights, tap_count)
        source = kernel.pointer(slices.source) + (slab * kernel.argument(slices.source.strides[0]) + piece * run)
        results = kernel.pointer(task.output) + (slab * slab_pitch + (row * pieces + piece) * pitch)
        narrowest = min(source.dtype.itemsize, results.dtype.itemsize)
        for column, lanes, real in row_vectors(kernel, 0, run, task.lanes, narrowest):
            (results + column).store(arithmetic.convert(blend.load(source + column, lanes, real), results.dtype), real)
    task.add(kernel, slices.chunks, "a weighted sum of rows", flops=2 * taps * task.output.count)
