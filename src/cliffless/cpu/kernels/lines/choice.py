"""Chooses how a job's lines meet the vectors, by the sizes of each run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.lines.job import Job
from cliffless.cpu.kernels.lines.layouts import columns, panel_width, rows, whole_lines
from cliffless.cpu.kernels.lines.long import in_parts
from cliffless.cpu.kernels.lines.short import LARGEST_SLAB, side_by_side, slabs_together
from cliffless.cpu.kernels.lines.wide import MOST_ROWS, row_by_row, row_by_row_in_parts
from cliffless.cpu.kernels.task import CpuTask
from cliffless.graph import formula, sizes
from cliffless.graph import primitives as p
from cliffless.graph.sizes import Dim
from cliffless.plan.choices import Alternative

_LONGEST_PANEL = 65_536  # elements that one thread takes alone, and that stay in L2 between passes
_AMPLE_SLABS = 16  # to keep the threads busy
_SHORT_ROW_VECTORS = 2  # a row of fewer spends its time on combining lanes


def cycles(task: CpuTask, work: int) -> Dim:
    """Of a task that takes `work` instructions for each vector of its input. Every layout keeps most lanes busy."""
    source = task.inputs[0]
    moved = source.count * source.dtype.itemsize + task.output.count * task.output.dtype.itemsize
    arithmetic = costs.times(source.count, work / (2 * task.lanes))
    return costs.STEP_CYCLES + arithmetic + costs.traffic(moved, task.target)


def walk(
    task: CpuTask,
    job: Job,
    *,
    by_rows: Callable[[CpuTask], None] | None = None,
    finish: Callable[[CpuTask], None] = lambda _: None,
) -> None:
    """Adds the job's steps, and then those of `finish`. If it is given, `by_rows` does both for ordinary rows."""
    outer, count, inner = job.source.shape
    lanes = task.target.lanes(job.dtype)
    width = panel_width(task, job)
    has_rows = sizes.equal(job.source.strides[1], 1) * sizes.equal(inner, 1)

    is_copy = sizes.equal(count, 1) if job.operation and job.source.is_dense else 0
    is_small = sizes.less(count * inner, sizes.select(has_rows, _SHORT_ROW_VECTORS * lanes, LARGEST_SLAB))
    are_many = sizes.at_most(slabs_together(task, job), outer)
    is_short = int(job.source.is_dense) * sizes.less(inner, lanes) * is_small * are_many
    lacks_chunks = sizes.maximum(sizes.less(outer, _AMPLE_SLABS), sizes.less(width, inner))
    is_long = sizes.less(_LONGEST_PANEL, count * sizes.minimum(inner, width)) * lacks_chunks
    # Going down one panel after another reads memory across the grain, which only more work would hide.
    is_wide = sizes.less(width, inner) if job.operation else 0

    def finished(emit: Callable[[CpuTask, Job], None]) -> Callable[[CpuTask], None]:
        def both(side: CpuTask) -> None:
            emit(side, job)
            finish(side)

        return both

    task.choose(
        Alternative("lines of one element", is_copy, finished(_copy)),
        Alternative("many short lines", is_short, finished(side_by_side)),
        Alternative("many wide rows", is_wide * sizes.less(MOST_ROWS, count), finished(row_by_row_in_parts)),
        Alternative("wide rows", is_wide, finished(row_by_row)),
        Alternative("very long lines", is_long, finished(partial(in_parts, layout=rows if has_rows == 1 else columns))),
        Alternative("contiguous lines", has_rows, by_rows or finished(partial(whole_lines, layout=rows))),
        Alternative("lines side by side", 1, finished(partial(whole_lines, layout=columns))),
    )


def _copy(task: CpuTask, job: Job) -> None:
    source, output = (replace(view, shape=(job.output.count,), strides=(1,)) for view in (job.source, job.output))
    term = formula.operand(0, source.dtype) if job.term is None else job.term
    task.perform(p.Map(formula.cast(term, output.dtype)), [source], output)
