"""Puts the right-hand side of a product into panels: at compile time, or by a step if it is not constant."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register, join, least
from cliffless.cpu.kernels.chunks import per_chunk
from cliffless.cpu.kernels.loops import lane_counts, panels
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.transposing import transposed
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import sizes
from cliffless.graph.formula import Array
from cliffless.plan.views import View


def pack_array(matrices: Array, width: int) -> Array:
    """(..., depth, columns) as (..., panels, depth, width), filled up with zeros."""
    *batch, depth, columns = matrices.shape
    count = -(-columns // width)
    if columns % width:
        matrices = np.pad(matrices, [(0, 0)] * (matrices.ndim - 1) + [(0, count * width - columns)])
    return matrices.reshape(*batch, depth, count, width).swapaxes(-2, -3)


def pack(task: CpuTask, matrices: View, width: int) -> View:
    """`pack_array` for a view."""
    if (array := matrices.array) is not None:
        return task.constant(pack_array(array, width))
    *batch, depth, columns = matrices.shape
    count = sizes.ceil_divide(columns, width)
    packed = View.new((*batch, count, depth, width), matrices.dtype)
    task = replace(task, algorithm="pack", output=packed)
    kernel = task.kernel(width)
    together = per_chunk(depth * width)
    groups = sizes.ceil_divide(count, together)
    matrix, group = kernel.unravel(kernel.chunk, [kernel.argument(groups)])
    source = matrix_at(kernel, matrices, kernel.unravel(matrix, [kernel.argument(size) for size in batch[1:]]))
    destination = kernel.pointer(packed) + matrix * kernel.argument(count * depth * width)
    pack_panels(kernel, matrices, source, destination, width, *kernel.span(group, together, count))
    task.add(kernel, sizes.product(batch) * groups, "this operand is not constant, so every run packs it")
    return packed


def pack_columns(task: CpuTask, matrices: View) -> View:
    """(..., depth, columns) as (..., 1, columns, depth), the one panel of a narrow product."""
    columns = matrices.flipped().with_unit_axis(len(matrices.shape) - 2)
    return task.dense(columns) if (array := columns.array) is None else task.constant(array)


def matrix_at(kernel: Kernel, matrices: View, position: Sequence[Register]) -> Pointer:
    """The first element of the matrix at a position in the batch axes."""
    pointer = kernel.pointer(matrices)
    for index, stride in zip(position, matrices.strides[:-2]):
        pointer += index * kernel.argument(stride)
    return pointer


def pack_panels(
    kernel: Kernel, layout: View, source: Pointer, destination: Pointer, width: int, first: Index, last: Index
) -> None:
    """Emits the packing of some panels of the matrix at `source`. Lanes past its columns hold anything."""
    depth, columns = map(kernel.size, layout.shape[-2:])
    row_stride, column_stride = map(kernel.size, layout.strides[-2:])
    packing = _Packing(kernel, source, destination, width, depth, columns, row_stride, column_stride)
    if layout.strides[-2] == 1 and layout.strides[-1] != 1:
        packing.by_columns(first, last)
    else:
        packing.by_rows(first, last)


class _Packing(NamedTuple):
    kernel: Kernel
    source: Pointer
    destination: Pointer
    width: int
    depth: Index
    columns: Index
    row_stride: Index
    column_stride: Index

    def by_columns(self, first: Index, last: Index) -> None:
        """For a transposed matrix: squares of it are turned in registers."""
        kernel, source, destination, width, depth, columns, _, column_stride = self
        lanes = kernel.target.lanes(source.dtype)
        whole = depth // lanes * lanes
        with kernel.loop(first, last) as panel, kernel.loop(0, width, lanes) as lane:
            lines = [source + (panel * width + lane + i).at_most(columns - 1) * column_stride for i in range(lanes)]
            place = destination + (panel * depth * width + lane)
            with kernel.loop(0, whole, lanes) as row:
                for i, vector in enumerate(transposed([(line + row).load(lanes) for line in lines])):
                    (place + (row + i) * width).store(vector)
            with kernel.loop(whole, depth) as row:
                (place + row * width).store(join([line[row] for line in lines]))

    def by_rows(self, first: Index, last: Index) -> None:
        kernel, source, destination, width, depth, columns, row_stride, column_stride = self
        lanes = kernel.target.lanes(source.dtype)
        for panel, real in panels(kernel, first, last, columns, width):
            with kernel.loop(0, depth) as row:
                for number, present in enumerate(lane_counts(real, width // lanes, lanes)):
                    # A strided load reads an element even for no lanes: the one before its start, which must be real.
                    column = panel * width + least(number * lanes, real)
                    start = source + (row * row_stride + column * column_stride)
                    place = destination + ((panel * depth + row) * width + number * lanes)
                    place.store(start.load_strided(lanes, column_stride, present))
