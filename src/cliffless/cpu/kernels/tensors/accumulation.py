"""Running sums and products, in the order of the axis, which is also how NumPy and ONNX Runtime round them."""

from __future__ import annotations

from cliffless.codegen.function import Variable
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.loops import panels
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.plan.views import View


@algorithm("accumulate", p.Accumulate, writes_anywhere=True)
def accumulate(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Accumulate)
    adds = task.primitive.operation == "add"
    axis = task.primitive.axis
    shape = task.output.shape
    outer = sizes.product(shape[:axis])
    count = shape[axis]
    inner = sizes.product(shape[axis + 1 :])
    dense = task.output if task.output.is_dense else View.new(shape, task.output.dtype)
    source = task.dense(task.inputs[0])
    lanes = 1 if inner == 1 else task.lanes
    panel_count = sizes.ceil_divide(inner, lanes)
    together, blocks = even_blocks(panel_count, per_chunk(4 * count))
    slabs, groups = even_blocks(outer, per_chunk(4 * count * together))

    kernel = task.kernel(task.primitive.operation)
    group, block = kernel.unravel(kernel.chunk, [kernel.argument(blocks)])
    length = kernel.argument(count)
    stride = kernel.size(inner)
    with kernel.loop(*kernel.span(group, slabs, outer)) as slab:
        for panel, real in panels(kernel, *kernel.span(block, together, panel_count), stride, lanes):
            total = Variable(kernel.constant(-0.0 if adds else 1, source.dtype, lanes))
            with kernel.loop(0, length) as index:
                offset = (slab * length + index) * stride + panel * lanes
                new = (kernel.pointer(source) + offset).load(lanes, real)
                total.value = total.value + new if adds else total.value * new
                (kernel.pointer(dense) + offset).store(total.value, real)
    task.add(kernel, groups * blocks, "one pass along the axis", flops=source.count)
    if dense is not task.output:
        task.copy(dense, task.output)
