"""Puts the right-hand side of a product into panels: at compile time, or by a step if it is not constant."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cliffless.codegen.registers import least
from cliffless.graph import sizes
from cliffless.graph.formula import Array
from cliffless.kernels.task import Task
from cliffless.kernels.tiles import lane_counts, panels
from cliffless.kernels.views import View
from cliffless.kernels.writer import per_chunk


def pack_array(matrices: Array, width: int) -> Array:
    """(..., depth, columns) as (..., panels, depth, width), filled up with zeros."""
    *batch, depth, columns = matrices.shape
    count = -(-columns // width)
    if columns % width:
        matrices = np.pad(matrices, [(0, 0)] * (matrices.ndim - 1) + [(0, count * width - columns)])
    return matrices.reshape(*batch, depth, count, width).swapaxes(-2, -3)


def pack(task: Task, matrices: View, width: int) -> View:
    """`pack_array` for a view."""
    if (array := matrices.array) is not None:
        return task.constant(pack_array(array, width))
    *batch, depth, columns = matrices.shape
    count, lanes = sizes.ceil_divide(columns, width), task.target.lanes(matrices.dtype)
    packed = View.new((*batch, count, depth, width), matrices.dtype)
    task = replace(task, algorithm="pack", output=packed)
    kernel = task.kernel(width)
    together = per_chunk(depth * width)
    groups = sizes.ceil_divide(count, together)
    matrix, group = kernel.unravel(kernel.chunk, [kernel.argument(groups)])
    source, rows = kernel.pointer(matrices), kernel.argument(depth)
    for index, stride in zip(
        kernel.unravel(matrix, [kernel.argument(size) for size in batch[1:]]), matrices.strides[:-2]
    ):
        source += index * kernel.argument(stride)
    row_stride, column_stride = (kernel.size(stride) for stride in matrices.strides[-2:])
    for panel, real in panels(kernel, *kernel.span(group, together, count), kernel.size(columns), width):
        destination = kernel.pointer(packed) + (matrix * kernel.argument(count) + panel) * rows * width
        with kernel.loop(0, rows) as row:
            for vector, present in enumerate(lane_counts(real, width // lanes, lanes)):
                # A strided load reads an element even for no lanes: the one before its start, which must be real.
                column = panel * width + least(vector * lanes, real)
                start = source + (row * row_stride + column * column_stride)
                (destination + (row * width + vector * lanes)).store(start.load_strided(lanes, column_stride, present))
    task.add(kernel, sizes.product(batch) * groups, "this operand is not constant, so every run packs it")
    return packed
