"""What the products share that read a fed matrix where it lies, since packing it would take longer than using it.

Their kernels take every size as an argument and have no epilogue, so all the layers of a model share them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from cliffless.codegen.registers import Register
from cliffless.cpu.kernels import arithmetic, costs
from cliffless.cpu.kernels.chunks import per_chunk
from cliffless.cpu.kernels.epilogue import Matrix
from cliffless.cpu.kernels.products.packing import matrix_at
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim, Shape
from cliffless.plan.choices import Alternative
from cliffless.plan.views import View

MATRIX_CYCLES = 60  # to find one matrix of a batch and enter its loops


class Problem(NamedTuple):
    """A product's sizes. Samples that share one matrix count as its rows."""

    batch: Shape
    rows: Dim
    depth: Dim
    columns: Dim

    @staticmethod
    def of(task: CpuTask) -> Problem:
        right = task.inputs[1]
        *batch, rows, columns = task.output.shape
        if len(right.shape) == 2:
            return Problem((), sizes.product((*batch, rows)), right.shape[-2], columns)
        return Problem(tuple(batch), rows, right.shape[-2], columns)

    @property
    def matrices(self) -> Dim:
        return sizes.product(self.batch)


class Operands(NamedTuple):
    """Each has the whole batch's axes, and then a matrix."""

    left: View
    right: View
    sums: View


Multiply = Callable[[CpuTask, Operands], None]


def is_fed(task: CpuTask) -> bool:
    return len(task.inputs) == 2 and task.inputs[1].buffer.constant is None


def _lines(task: CpuTask, by_columns: bool) -> View:
    """The right operand, with the axis last that a kernel reads along."""
    return task.inputs[1].flipped() if by_columns else task.inputs[1]


def is_contiguous(lines: View) -> Dim:
    """That may show only in the run: a transposed matrix of one row is contiguous both ways."""
    return sizes.maximum(sizes.equal(lines.strides[-1], 1), sizes.equal(lines.shape[-1], 1))


def multiply(task: CpuTask, emit: Multiply, *, by_columns: bool) -> None:
    """`emit` gets a right operand whose columns, or else whose rows, are contiguous."""
    lines = _lines(task, by_columns)

    def in_place(side: CpuTask) -> None:
        _with_epilogue(side, task.inputs[1], emit)

    def after_turning(side: CpuTask) -> None:
        turned = side.copy(lines)
        _with_epilogue(side, turned.flipped() if by_columns else turned, emit)

    way = "columns" if by_columns else "rows"
    task.choose(
        Alternative(f"the matrix is stored by {way}", is_contiguous(lines), in_place),
        Alternative(f"the matrix is not stored by {way}", 1, after_turning),
    )


def _with_epilogue(task: CpuTask, right: View, emit: Multiply) -> None:
    """Has `emit` write the sums, and applies the epilogue in a step of its own."""
    batch, rows, depth, columns = Problem.of(task)
    left = task.inputs[0]
    left = left.broadcast((*batch, rows, depth)) if batch else task.reshape(left, (rows, depth))
    has_epilogue = task.epilogue.operation != "operand"
    sums = View.new(task.output.shape, left.dtype) if has_epilogue else task.output
    right = right.broadcast((*batch, depth, columns))
    emit(task, Operands(left, right, task.reshape(sums, (*batch, rows, columns))))
    if has_epilogue:
        task.perform(p.Map(task.epilogue), [sums, *task.operands], task.output)


def total_cycles(task: CpuTask, cycles_of_a_matrix: Dim, *, by_columns: bool) -> Dim:
    """With the memory traffic, the epilogue, and the copy of a right operand that lies the other way."""
    left, right = task.inputs
    item = left.dtype.itemsize
    memory = costs.traffic((left.count + right.count + task.output.count) * item, task.target)
    total = costs.overlapped(Problem.of(task).matrices * (cycles_of_a_matrix + MATRIX_CYCLES), memory)
    turning = costs.copying(right) + costs.traffic(right.count * item, task.target)
    total += sizes.select(is_contiguous(_lines(task, by_columns)), 0, turning)
    if work := arithmetic.instructions(task.epilogue):
        total += costs.STEP_CYCLES + costs.times(task.output.count, (work + 4) / task.lanes)
    return total


def gathering_cycles(task: CpuTask) -> Dim:
    """To copy a left operand whose rows are not known to be contiguous."""
    left = task.inputs[0]
    return 0 if left.strides[-1] == 1 else costs.copying(left)


def with_contiguous_rows(task: CpuTask, emit: Callable[[CpuTask], None]) -> None:
    """Copies the left operand first, but only in the runs that need it."""
    left, right = task.inputs

    def after_copying(side: CpuTask) -> None:
        emit(replace(side, inputs=[side.copy(left), right]))

    task.choose(
        Alternative("the left operand is stored by rows", is_contiguous(left), emit),
        Alternative("the left operand is not stored by rows", 1, after_copying),
    )


def blocks_of_chunk(kernel: Kernel, batch: Shape, counts: Shape, together: Dim) -> Iterator[list[Register]]:
    """Emits the loop over a chunk's blocks, and yields a position in the batch followed by one in each of `counts`."""
    axes = (*batch, *counts)
    with kernel.loop(*kernel.span(kernel.chunk, together, sizes.product(axes))) as block:
        yield kernel.unravel(block, [kernel.argument(size) for size in axes[1:]])


def chunk_count(blocks: Dim, cycles_each: Dim) -> tuple[Dim, Dim]:
    """The blocks of a chunk, and the chunks."""
    together = per_chunk(cycles_each + MATRIX_CYCLES)
    return together, sizes.ceil_divide(blocks, together)


def matrix(kernel: Kernel, view: View, position: list[Register]) -> Matrix:
    return Matrix(matrix_at(kernel, view, position), kernel.argument(view.strides[-2]))
