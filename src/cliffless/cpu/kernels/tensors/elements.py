"""Gathers of single elements, each by an index of its own."""

from __future__ import annotations

from functools import partial

import numpy as np

from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.moving.picking import Picks, fill_elements, pick
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.tensors.indices import MOST_INDICES, checked_offsets
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim
from cliffless.plan.choices import Alternative
from cliffless.plan.views import View

_ELEMENT_CYCLES = 3


def _cost(task: CpuTask) -> Dim:
    moved = task.output.count * sum(view.dtype.itemsize for view in (task.output, *task.inputs))
    return costs.STEP_CYCLES + costs.overlapped(_ELEMENT_CYCLES * task.output.count, costs.traffic(moved, task.target))


@algorithm("gather_elements", p.GatherElements, _cost, writes_anywhere=True)
def gather_elements(task: CpuTask) -> None:
    """Indices that repeat along the inner axes, as exporters expand them, are read once and pick whole runs."""
    assert isinstance(task.primitive, p.GatherElements)
    source, indices = task.inputs
    axis, shape = task.primitive.axis, task.output.shape
    if not task.output.is_dense:
        task.copy(task.perform(task.primitive, task.inputs, View.new(shape, source.dtype)), task.output)
        return
    outer, inner = shape[:axis], shape[axis + 1 :]
    slab = source.shape[axis], sizes.product(inner)
    source = source.reshaped((sizes.product(outer), *slab)) or task.reshape(source, (*(outer or [1]), *slab))
    if all(size == 1 or stride == 0 for size, stride in zip(inner, indices.strides[axis + 1 :])):
        _gather(task, source, indices.sliced((), (*shape[: axis + 1], *[1] * len(inner))), by_runs=True)
        return
    column = source.sliced((), (*source.shape[:-1], 1))
    column_indices = indices.renamed((*shape[: axis + 1], *[1] * len(inner)))
    along_column = partial(_gather, source=column, indices=column_indices, by_runs=True)
    task.choose(
        Alternative("the inner axes hold one element", sizes.equal(slab[1], 1), along_column),
        Alternative("the inner axes hold several", 1, partial(_gather, source=source, indices=indices, by_runs=False)),
    )


def _gather(task: CpuTask, source: View, indices: View, by_runs: bool) -> None:
    """The source's axes are some for its slabs, the one that is indexed, and one for all the inner ones."""
    assert isinstance(task.primitive, p.GatherElements)
    *outer_shape, size, inner = source.shape
    outer, count = sizes.product(outer_shape), task.output.shape[task.primitive.axis]
    source = task.channels_last(source) if by_runs else source
    indices = task.dense(indices)
    # A row's indices all start from one place in the source, or from neighbouring places.
    rows, columns, run = (outer, count, inner) if by_runs else (outer * count, inner, 1)
    most = sizes.minimum(per_chunk(run // task.lanes + _ELEMENT_CYCLES), MOST_INDICES)
    width, blocks = even_blocks(columns, most)
    height, bands = even_blocks(rows, sizes.select(sizes.equal(blocks, 1), most // width, 1))
    itemsize = source.dtype.itemsize

    kernel = task.kernel("runs" if by_runs else "across")
    band, block = kernel.unravel(kernel.chunk, [kernel.argument(blocks)])
    top, bottom = kernel.span(band, height, rows)
    left, right = kernel.span(block, width, columns)
    first = top * kernel.argument(columns) + left
    length = right - left
    step = 0 if by_runs else kernel.size(source.strides[-1])
    stride = source.strides[-2] * (1 if run == 1 else itemsize)
    positions = kernel.pointer(indices) + first
    offsets = checked_offsets(kernel, positions, (bottom - top) * length, height * width, size, stride)
    with kernel.loop(0, bottom - top) as row:
        slab = top + row if by_runs else (top + row) // kernel.argument(count)
        start = kernel.pointer(source) + left * step
        for index, stride in zip(kernel.unravel(slab, [*map(kernel.argument, outer_shape[1:])]), source.strides):
            start += index * kernel.argument(stride)
        row_offsets = offsets + row * length
        results = kernel.pointer(task.output) + (first + row * length) * kernel.size(run)
        if run == 1:
            fill_elements(kernel, results, length, lambda column: start + column * step + row_offsets[column])
        else:
            run_bytes = kernel.size(run * itemsize)
            starts = results.as_type(np.uint8), start.as_type(np.uint8)
            pick(kernel, Picks(*starts, row_offsets, length, run_bytes, run_bytes, 1, 0, 0), run * itemsize, itemsize)
    task.add(kernel, bands * blocks, "elements copied by checked indices")
