"""Matrix products."""

from __future__ import annotations

from collections.abc import Callable

from cliffless.cuda.kernels import tiles
from cliffless.cuda.kernels.task import GpuTask, algorithm
from cliffless.cuda.kernels.writer import Kernel, Span
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.plan.views import View


@algorithm("matmul", p.MatMul, tiles.takes_floats)
def matmul(task: GpuTask) -> None:
    multiply_matrices(task, *task.inputs)


def multiply_matrices(task: GpuTask, left: View, right: View) -> None:
    """Where `right` is a plain matrix, the rows of all batches form one matrix."""
    shape = task.output.shape
    last = len(shape) - 1
    depth = left.shape[-1]
    batch_axes = len(right.shape) - 2
    left = left.broadcast((*shape[:-1], depth))
    right = tiles.packed(task, right).broadcast((*shape[:batch_axes], *right.shape[-2:]))
    batches = Span("batch", None, range(batch_axes))
    rows = Span("row", "row_inside", range(batch_axes, last))
    step_depth = tiles.step_depth(task, depth)

    def prepare(kernel: Kernel) -> Callable[[], None]:
        kernel.write(f"""
            left_rows = {kernel.address("lefts", left, batches, rows)}
            right_columns = {kernel.address("rights", right, batches, Span("column", None, [batch_axes + 1]))}
        """)

        def load_factors() -> None:
            lefts = "left_rows + " + kernel.times("level[None, :]", "left_step", left.strides[-1])
            rights = "right_columns + " + kernel.times("level[:, None]", "right_step", right.strides[-2])
            kernel.write(f"""
                level = step * {step_depth} + tl.arange(0, {step_depth})
                level_inside = level < {kernel.aligned_size("depth", depth)}
                left = {tiles.factor(task, lefts, "row_inside & level_inside[None, :]", left.dtype)}
                right = {tiles.factor(task, rights, "level_inside[:, None] & column_inside", right.dtype)}
            """)

        return load_factors

    product = tiles.Product(
        batches=sizes.product(shape[:batch_axes]),
        rows=sizes.product(shape[batch_axes:last]),
        columns=shape[last],
        steps=sizes.ceil_divide(depth, step_depth),
        flops=2 * depth * task.output.count,
        variant="",
        reason="a matrix product",
        prepare=prepare,
        output_spans=(batches, rows, Span("column", "column_inside", [last])),
    )
    tiles.multiply(task, product)
