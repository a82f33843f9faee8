"""Gathers of slices, and of weighted sums of slices."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.loops import row_vectors
from cliffless.cpu.kernels.moving.picking import Picks, pick
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.tensors.indices import MOST_INDICES, checked_offsets
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim
from cliffless.plan.views import View

_MOST_UNROLLED_TAPS = 4
_RUN_CYCLES = 3  # to find a run and start on it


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
        is_whole = output.is_dense or axis == len(source.shape) - 1
        self.pieces = 1 if is_whole else sizes.product(source.shape[axis + 1 : -1])
        self.run = inner if is_whole else source.shape[-1]
        self.pitch = self.run if is_whole else task.rows(output).strides[0]
        has_spaced_slabs = is_whole and not output.is_dense  # each slab is then one pixel
        self.slab_pitch = task.rows(output).strides[0] if has_spaced_slabs else count * self.pieces * self.pitch
        row_cycles = (inner // task.lanes + _RUN_CYCLES) * taps
        self._together, self._blocks = even_blocks(count, sizes.minimum(per_chunk(row_cycles), MOST_INDICES))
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


@algorithm("gather", p.Gather, _cost)
def gather(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Gather)
    table, indices = task.inputs
    is_last_axis = task.primitive.axis == len(table.shape) - 1
    if is_last_axis and len(indices.shape) != 1 and not task.output.is_dense:  # the gaps would not lie between slabs
        task.copy(task.perform(task.primitive, task.inputs, View.new(task.output.shape, table.dtype)), task.output)
        return
    slices = _Slices(task, task.primitive.axis, indices.count, taps=1)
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
        total = Variable(self.kernel.constant(0, start.dtype, lanes))

        def add(tap: Index) -> None:
            total.value = (start + self.offsets[tap]).load(lanes, count).multiply_add(self.weights[tap], total.value)

        if isinstance(self.taps, int) and self.taps <= _MOST_UNROLLED_TAPS:
            for number in range(self.taps):
                add(number)
        else:
            with self.kernel.loop(0, self.taps) as tap:
                add(tap)
        return total.value


@algorithm("resample", p.Resample, _cost)
def resample(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Resample)
    count, taps = task.inputs[1].shape
    slices = _Slices(task, task.primitive.axis, count, taps)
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
        for column, lanes, real in row_vectors(kernel, 0, run, task.lanes, source.dtype.itemsize):
            (results + column).store(blend.load(source + column, lanes, real), real)
    task.add(kernel, slices.chunks, "a weighted sum of rows", flops=2 * taps * task.output.count)
