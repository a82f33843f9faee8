"""Products of a few rows with a matrix that is not constant. Packing it would take longer than using it."""

from __future__ import annotations

from cliffless.cpu.kernels.chunks import shared_blocks
from cliffless.cpu.kernels.epilogue import Epilogue, Sum
from cliffless.cpu.kernels.loops import vectors, widths
from cliffless.cpu.kernels.products.matmul import matrix_product
from cliffless.cpu.kernels.products.packing import matrix_at
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import nominal
from cliffless.plan.views import View

_MOST_ROWS = 4
_DEPTH_STEP = 4  # rows of the matrix that are read side by side
_FEWEST_COLUMNS = 64


def _applies(task: CpuTask, contiguous_axis: int) -> bool:
    _, right, *zeros = task.inputs
    *batch, rows, _ = task.output.shape
    is_few = isinstance(rows, int) and rows <= _MOST_ROWS and nominal(right.shape[-1]) >= _FEWEST_COLUMNS
    # Samples that share one matrix pay for its packing together.
    is_used_once = right.shape[:-2] == tuple(batch) or sizes.product(batch) == 1
    is_fed = right.buffer.constant is None and not zeros
    return is_few and is_used_once and is_fed and right.strides[contiguous_axis] == 1


@algorithm("swapped", p.MatMul, lambda task: 0 if _applies(task, -2) else None)
def swapped(task: CpuTask) -> None:
    """A transposed matrix becomes the left operand of a narrow product, which gives the transposed result."""
    left, right = task.inputs
    output = task.output.flipped()
    batch = output.shape[:-2]
    inputs = [task.reshape(right.flipped(), (*batch, *right.flipped().shape[-2:])), left.flipped()]
    sums = View.new(output.shape, output.dtype)
    matrix_product(task.subtask(task.primitive, inputs, sums))
    task.perform(p.Map(task.epilogue), [sums.flipped(), *task.operands], task.output)


@algorithm("streaming", p.MatMul, lambda task: 0 if _applies(task, -1) else None)
def streaming(task: CpuTask) -> None:
    """The matrix is read where it lies, row by row, into sums that stay in L1."""
    *batch, rows, columns = task.output.shape
    depth = task.inputs[0].shape[-1]
    left = task.inputs[0].broadcast((*batch, rows, depth))
    dtype = left.dtype
    lanes = task.lanes
    right = task.reshape(task.inputs[1], (*batch, depth, columns))
    width, blocks = shared_blocks(columns, task.target.l1_bytes // (2 * nominal(rows) * dtype.itemsize), 2 * lanes)

    kernel = task.kernel(rows)
    matrix, block = kernel.unravel(kernel.chunk, [kernel.argument(blocks)])
    position = kernel.unravel(matrix, [kernel.argument(size) for size in batch[1:]])
    first, last = kernel.span(block, width, columns)
    memory = kernel.scratch(rows * width, dtype)
    factors = matrix_at(kernel, left, position)
    source = matrix_at(kernel, right, position) + first
    sums = [memory + kernel.argument(width) * row for row in range(nominal(rows))]
    row_stride, depth_stride = map(kernel.size, left.strides[-2:])
    epilogue = Epilogue.of(task, kernel).at(matrix * nominal(rows), first)

    for column, real in vectors(kernel, last - first, lanes):
        for line in sums:
            (line + column).store(epilogue.at(0, column).initial(dtype, lanes, 0, real))
    for start, stop, count in widths(kernel.size(depth), (_DEPTH_STEP, 1)):
        with kernel.loop(start, stop, count) as top:
            lines = [source + (top + step) * kernel.size(right.strides[-2]) for step in range(count)]
            scales = [
                [factors[(top + step) * depth_stride + row_stride * row] for step in range(count)]
                for row in range(len(sums))
            ]
            for column, real in vectors(kernel, last - first, lanes):
                loaded = [(line + column).load(lanes, real) for line in lines]
                for line, own in zip(sums, scales):
                    total = (line + column).load(lanes)
                    for vector, scale in zip(loaded, own):
                        total = vector.multiply_add(scale, total)
                    (line + column).store(total)
    for column, real in vectors(kernel, last - first, lanes):
        epilogue.at(0, column).store([Sum((line + column).load(lanes), row, 0, real) for row, line in enumerate(sums)])
    reason = "a few rows times a matrix that is read where it lies"
    task.add(kernel, sizes.product(batch) * blocks, reason, flops=2 * depth * task.output.count, in_place=task.operands)
