"""Kernels that walk lines where they lie: as rows, or as columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels.chunks import even_blocks, even_chunks, per_chunk
from cliffless.cpu.kernels.lines.job import Job
from cliffless.cpu.kernels.lines.walkers import Columns, Row, Walker
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim
from cliffless.plan.views import View

LINE_CYCLES = 20  # to start on a line or a panel, and to finish its totals
_FEWEST_STEPS = 4  # of a panel that takes several rows at once, to pay for combining them


@dataclass(frozen=True)
class Parts:
    """How each line is cut up."""

    length: Dim
    count: Dim


class Visit(NamedTuple):
    """The body of a kernel's loop over lines."""

    walker: Walker
    place: Callable[[View], Pointer]  # where the totals of these lines lie in an (outer, parts, inner) view


# Emits loops over a part of each line, yields their body, and adds the step.
Layout = Callable[[CpuTask, Job, Parts], Iterator[Visit]]


def panel_width(task: CpuTask, job: Job) -> int:
    """A plain reduction needs more vectors to hide the latency of their chains."""
    return (4 if job.operation else 2) * task.target.lanes(job.dtype)


def new_kernel(task: CpuTask, job: Job, layout: str) -> Kernel:
    return replace(task, inputs=[job.source]).kernel(*filter(None, [job.name, layout]))


def whole_lines(task: CpuTask, job: Job, layout: Layout) -> None:
    """One step that makes all the passes over a line while it is in cache."""
    for walker, place in layout(task, job, Parts(job.source.shape[1], 1)):
        if (totals := job.recipe(walker)) is not None:
            walker.store_totals(place(job.output), totals)


def _placer(kernel: Kernel, slab: Register, column: Index, index: Register) -> Callable[[View], Pointer]:
    def place(view: View) -> Pointer:
        slab_stride, stride = map(kernel.argument, view.strides[:2])
        return kernel.pointer(view) + (slab * slab_stride + index * stride + column)

    return place


def rows(task: CpuTask, job: Job, parts: Parts) -> Iterator[Visit]:
    """For an `inner` of 1."""
    outer, count, _ = job.source.shape
    cycles = parts.length * job.work // task.target.lanes(job.dtype) + LINE_CYCLES
    together, groups = even_chunks(outer, cycles)

    kernel = new_kernel(task, job, "rows")
    group, part = kernel.unravel(kernel.chunk, [kernel.argument(parts.count)])
    start, stop = kernel.span(part, parts.length, count)
    with kernel.loop(*kernel.span(group, together, outer)) as row:
        elements = _placer(kernel, row, 0, start)
        walker = Row(kernel, job, elements(job.source), elements(job.output), start, stop - start)
        yield Visit(walker, _placer(kernel, row, 0, part))
    reason = "vectors run along the axis"
    replace(task, output=job.output).add(kernel, groups * parts.count, reason, flops=job.source.count * job.work)


def columns(task: CpuTask, job: Job, parts: Parts) -> Iterator[Visit]:
    outer, count, inner = job.source.shape
    width = panel_width(task, job)
    panel_count = sizes.ceil_divide(inner, width)
    cycles = parts.length * sizes.minimum(inner, width) * job.work // task.target.lanes(job.dtype) + LINE_CYCLES
    panels_together, blocks = even_blocks(panel_count, per_chunk(cycles))
    slabs_together, groups = even_blocks(outer, per_chunk(cycles * panel_count))

    kernel = new_kernel(task, job, "columns")
    group, part, block = kernel.unravel(kernel.chunk, [kernel.argument(parts.count), kernel.argument(blocks)])
    start, stop = kernel.span(part, parts.length, count)
    length = stop - start
    lines = kernel.argument(inner)
    pitch = kernel.argument(job.source.strides[1])
    doublings = _doublings(lines, pitch, length, width)
    first_panel, last_panel = kernel.span(block, panels_together, panel_count)
    with kernel.loop(*kernel.span(group, slabs_together, outer)) as slab, kernel.loop(first_panel, last_panel) as panel:
        column = panel * width
        elements = _placer(kernel, slab, column, start)
        source, results = elements(job.source), elements(job.output)
        real = (lines - column).at_most(width)
        walker = Columns(kernel, job, source, results, start, length, width, pitch, real, doublings)
        yield Visit(walker, _placer(kernel, slab, column, part))
    chunks = groups * parts.count * blocks
    replace(task, output=job.output).add(
        kernel, chunks, "vectors run across the axis", flops=job.source.count * job.work
    )


def _doublings(lines: Register, pitch: Register, length: Register, width: int) -> Register:
    """The logarithm of how many rows of a slab go into one load."""
    most_rows = (width // lines.at_least(1)).at_most(length // _FEWEST_STEPS)
    doublings = lines.like(0)
    for power in range(1, width.bit_length()):
        doublings += (most_rows >= 1 << power).to(lines.dtype)
    return pitch.equals(lines).select(doublings, 0)
