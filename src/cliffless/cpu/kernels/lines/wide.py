"""A plain reduction of wide rows reads them in order, and keeps a row of totals in L1."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.lines.job import Job, applied, plain_reduction
from cliffless.cpu.kernels.lines.layouts import LINE_CYCLES, columns, new_kernel, whole_lines
from cliffless.cpu.kernels.loops import vectors, widths
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.tensors.folding import COMBINE, identity
from cliffless.graph import sizes
from cliffless.plan.views import View

MOST_ROWS = 256  # of a part, which keeps its sums accurate and lets threads share a tall slab
_WIDEST_STRIP = 2048
_ROWS_TOGETHER = 4  # for each load and store of the totals


def row_by_row(task: CpuTask, job: Job) -> None:
    """Reduces each part of at most `MOST_ROWS` rows to one row of the output."""
    assert job.operation
    source = job.source
    outer, count, inner = source.shape
    part_count = job.output.shape[1]
    lanes = task.target.lanes(job.dtype)
    width, strips = even_blocks(inner, _WIDEST_STRIP, lanes)
    blocks = outer * part_count * strips
    together, chunks = even_blocks(blocks, per_chunk(sizes.minimum(count, MOST_ROWS) * width // lanes + LINE_CYCLES))

    kernel = new_kernel(task, job, "wide")
    totals = kernel.stack(job.dtype, _WIDEST_STRIP)
    slab_stride, pitch = map(kernel.argument, source.strides[:2])
    with kernel.loop(*kernel.span(kernel.chunk, together, blocks)) as block:
        slab, part, strip = kernel.unravel(block, [kernel.argument(part_count), kernel.argument(strips)])
        top, bottom = kernel.span(part, MOST_ROWS, count)
        left, right = kernel.span(strip, width, inner)
        corner = kernel.pointer(source) + (slab * slab_stride + top * pitch + left)
        with kernel.loop(0, right - left, lanes) as column:
            (totals + column).store(identity(kernel, job.operation, job.dtype, lanes))
        for first, last, height in widths(bottom - top, (_ROWS_TOGETHER, 1)):
            with kernel.loop(first, last, height) as row:
                rows = [corner + (row + below) * pitch for below in range(height)]
                for column, real in vectors(kernel, right - left, lanes):
                    terms = [applied(job.term, (each + column).load(lanes, real).to(job.dtype)) for each in rows]
                    (totals + column).store(reduce(COMBINE[job.operation], [*terms, (totals + column).load(lanes)]))
        results = kernel.pointer(job.output) + (
            (slab * kernel.argument(part_count) + part) * kernel.argument(inner) + left
        )
        for column, real in vectors(kernel, right - left, lanes):
            (results + column).store((totals + column).load(lanes), real)
    reason = "vectors run across the axis, and rows are read in order"
    replace(task, output=job.output).add(kernel, chunks, reason, flops=source.count)


def row_by_row_in_parts(task: CpuTask, job: Job) -> None:
    assert job.operation
    outer, count, inner = job.source.shape
    partial_totals = View.new((outer, sizes.ceil_divide(count, MOST_ROWS), inner), job.dtype)
    row_by_row(task, replace(job, output=partial_totals))
    whole_lines(task, plain_reduction(job.operation, partial_totals, job.output), columns)
