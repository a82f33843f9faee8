"""Running sums and products, in the order of the axis, which is also how NumPy and ONNX Runtime round them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from cliffless.codegen.function import Variable
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.lines.job import around
from cliffless.cpu.kernels.loops import vectors
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim
from cliffless.plan.choices import Alternative
from cliffless.plan.views import View

_WIDEST_PANEL = 1024  # lines, whose running totals stay in L1
_STEP_CYCLES = 3  # each total waits for the one before


def _cost(task: CpuTask) -> Dim:
    assert isinstance(task.primitive, p.Accumulate)
    outer, count, inner = around(task.output, task.primitive.axis, task.primitive.axis)
    adding = outer * count * sizes.maximum(sizes.ceil_divide(inner, task.lanes), _STEP_CYCLES)
    moved = 2 * task.output.count * task.output.dtype.itemsize
    return costs.STEP_CYCLES + costs.overlapped(adding, costs.traffic(moved, task.target))


@algorithm("accumulate", p.Accumulate, _cost, writes_anywhere=True)
def accumulate(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Accumulate)
    shape = around(task.output, task.primitive.axis, task.primitive.axis)
    dense = task.output if task.output.is_dense else View.new(task.output.shape, task.output.dtype)
    source = task.reshape(task.dense(task.inputs[0]), shape)
    inner = shape[2]
    replace(task, inputs=[source], output=task.reshape(dense, shape)).choose(
        Alternative("contiguous lines", sizes.equal(inner, 1), partial(_in_registers, lanes=1)),
        Alternative(
            "a few lines side by side", sizes.at_most(inner, task.lanes), partial(_in_registers, lanes=task.lanes)
        ),
        Alternative("many lines side by side", 1, _by_panels),
    )
    if dense is not task.output:
        task.copy(dense, task.output)


class _Scan:
    """The parts that both kernels share. The task's tensors are dense, and (outer, count, inner)."""

    def __init__(self, task: CpuTask, layout: str):
        assert isinstance(task.primitive, p.Accumulate)
        self._task = task
        self._primitive = task.primitive
        self.kernel = task.kernel(task.primitive.operation, layout)

    def start(self, lanes: int) -> Register:
        zero = 0.0 if self._primitive.exclusive else -0.0  # which leaves a first element of -0 as it is
        return self.kernel.constant(zero if self._primitive.operation == "add" else 1, self._task.output.dtype, lanes)

    def rows(self, slab: Register, inner: Index) -> Iterator[Register]:
        """Emits a loop along a slab's axis, yielding each row's offset."""
        length = self.kernel.argument(self._task.output.shape[1])
        with self.kernel.loop(0, length) as step:
            yield (slab * length + (length - 1 - step if self._primitive.backwards else step)) * inner

    def advance(self, total: Register, offset: Register, real: Index | None) -> Register:
        """Writes one vector of results, and returns the totals that take it in."""
        new = (self.kernel.pointer(self._task.inputs[0]) + offset).load(total.lanes, real)
        grown = total + new if self._primitive.operation == "add" else total * new
        (self.kernel.pointer(self._task.output) + offset).store(total if self._primitive.exclusive else grown, real)
        return grown

    def finish(self, chunks: Dim) -> None:
        self._task.add(self.kernel, chunks, "one pass along the axis", flops=self._task.output.count)


def _in_registers(task: CpuTask, lanes: int) -> None:
    outer, count, inner = task.output.shape
    slabs, chunks = even_blocks(outer, per_chunk(_STEP_CYCLES * count))
    scan = _Scan(task, "rows" if lanes == 1 else "narrow")
    kernel = scan.kernel
    width = 1 if lanes == 1 else kernel.size(inner)
    with kernel.loop(*kernel.span(kernel.chunk, slabs, outer)) as slab:
        total = Variable(scan.start(lanes))
        for offset in scan.rows(slab, width):
            total.value = scan.advance(total.value, offset, width)
    scan.finish(chunks)


def _by_panels(task: CpuTask) -> None:
    """A panel goes row by row, which reads memory in order."""
    outer, count, inner = task.output.shape
    lanes = task.lanes
    width, panels = even_blocks(inner, _WIDEST_PANEL, lanes)
    together, chunks = even_blocks(outer * panels, per_chunk(count * (width // lanes + _STEP_CYCLES)))
    scan = _Scan(task, "panels")
    kernel = scan.kernel
    totals = kernel.stack(task.output.dtype, _WIDEST_PANEL)
    with kernel.loop(*kernel.span(kernel.chunk, together, outer * panels)) as number:
        slab, panel = kernel.unravel(number, [kernel.argument(panels)])
        left, right = kernel.span(panel, width, inner)
        with kernel.loop(0, right - left, lanes) as column:
            (totals + column).store(scan.start(lanes))
        for offset in scan.rows(slab, kernel.argument(inner)):
            for column, real in vectors(kernel, right - left, lanes):
                total = (totals + column).load(lanes)
                (totals + column).store(scan.advance(total, offset + left + column, real))
    scan.finish(chunks)
