"""Scatter: rows written into a copy of a matrix, or combined with its rows, by checked indices."""

from __future__ import annotations

from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index
from cliffless.cpu.kernels import arithmetic, costs
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.loops import widths
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.tensors.indices import OUT_OF_RANGE
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import formula, sizes
from cliffless.graph import primitives as p
from cliffless.graph.sizes import Dim
from cliffless.plan.views import View

_NARROWEST_SHARE = 256  # of the columns, below which threads would only contend for cache lines
_ROW_CYCLES = 4  # to check an index and start on its row


def _cost(task: CpuTask) -> Dim:
    _, indices, rows = task.inputs
    updating = _ROW_CYCLES * indices.count + costs.traffic(2 * rows.count * rows.dtype.itemsize, task.target)
    return costs.copying(task.output) + costs.STEP_CYCLES + updating


@algorithm("scatter", p.Scatter, _cost)
def scatter(task: CpuTask) -> None:
    """Threads share out the columns, so that rows with one index are always applied in their order."""
    assert isinstance(task.primitive, p.Scatter)
    operation = task.primitive.operation
    matrix, indices, rows = task.inputs
    indices = task.dense(indices)
    rows = task.channels_last(rows)
    output = task.copy(_compact(matrix), task.output)
    size, columns = output.shape
    widest = sizes.maximum(per_chunk(indices.count) * task.lanes, _NARROWEST_SHARE)
    width, chunks = even_blocks(columns, widest, 4 * task.lanes)

    kernel = task.kernel(*([operation] if operation else []))
    is_narrow = isinstance(columns, int) and columns <= _NARROWEST_SHARE
    first, last = (0, sizes.nominal(columns)) if is_narrow else kernel.span(kernel.chunk, width, columns)
    with kernel.loop(0, kernel.argument(indices.count)) as row:
        index = kernel.pointer(indices)[row]
        with kernel.when(~index.within(kernel.argument(size))):
            kernel.fail(index, OUT_OF_RANGE, size)
        source = kernel.pointer(rows) + row * kernel.size(rows.strides[0]) + first
        destination = kernel.pointer(output) + index * kernel.size(output.strides[0]) + first
        _update_row(kernel, operation, source, destination, last - first)
    task.add(kernel, chunks, "rows written in order, by checked indices", flops=rows.count if operation else 0)


def _compact(matrix: View) -> View:
    """A constant that is one number all over, such as the zeros under a histogram, is stored as that number."""
    known = matrix.array
    if known is None or not known.size or any(stride and size > 1 for stride, size in zip(known.strides, known.shape)):
        return matrix
    return View.of_constant(known[:1, :1]).broadcast(matrix.shape)


def _update_row(kernel: Kernel, operation: str | None, source: Pointer, destination: Pointer, count: Index) -> None:
    """Takes no masks, since the next row may overlap a masked store, and would have to wait for it."""
    dtype = destination.dtype
    lanes = kernel.target.lanes(dtype)
    for low, high, wide in widths(count, sorted({lanes, min(lanes, 4), 1}, reverse=True)):
        with kernel.loop(low, high, wide) as column:
            new = (source + column).load(wide)
            if operation:
                combined = formula.apply(operation, formula.operand(0, dtype), formula.operand(1, dtype))
                new = arithmetic.compute(kernel, combined, [(destination + column).load(wide), new], wide)
            (destination + column).store(new)
