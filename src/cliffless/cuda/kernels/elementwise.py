"""Maps and copies, and the tensors that are made of sizes alone."""

from __future__ import annotations

from dataclasses import replace

from cliffless.cuda.kernels import formulas
from cliffless.cuda.kernels.task import GpuTask, algorithm, store
from cliffless.cuda.kernels.writer import Kernel, Span
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import INT32, INT64
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.choices import Alternative
from cliffless.plan.views import View

_PER_BLOCK = 1024
_SIDE = 32  # of a tile that is transposed
_MOST_SIZES = 64  # that one kernel writes


def _contiguous_axis(view: View) -> int | None:
    return next((axis for axis, size in enumerate(view.shape) if size != 1 and view.strides[axis] == 1), None)


def _in_output_order(task: GpuTask) -> GpuTask:
    """With the axes in the order in which the output lies, so that stores are contiguous."""
    output = task.output
    order = sorted(range(len(output.shape)), key=lambda axis: -abs(nominal(output.strides[axis])))
    inputs = [view.broadcast(output.shape).transposed(order) for view in task.inputs]
    return replace(task, inputs=inputs, output=output.transposed(order))


def _compute(task: GpuTask, kernel: Kernel, *spans: Span) -> None:
    assert isinstance(task.primitive, p.Map)
    formula = task.primitive.formula
    operands = [(kernel.load(f"input{number}", view, *spans), view.dtype) for number, view in enumerate(task.inputs)]
    store(kernel, task.output, formulas.compute(kernel, formula, operands), formula.dtype, *spans)


def _flops(task: GpuTask) -> Dim:
    assert isinstance(task.primitive, p.Map)
    return task.output.count * sum(1 for term in task.primitive.formula.terms() if term.arguments)


def _in_runs(task: GpuTask) -> None:
    kernel = task.kernel()
    span, blocks = task.each_element(kernel, _PER_BLOCK)
    _compute(task, kernel, span)
    task.add(kernel, blocks, "one pass over the elements", flops=_flops(task))


def _in_tiles(task: GpuTask, read: int, written: int) -> None:
    """Each tile is contiguous along one axis in an input, and along the other in the output."""
    shape = task.output.shape
    others = [axis for axis in range(len(shape)) if axis not in (read, written)]
    down, across = (sizes.ceil_divide(shape[axis], _SIDE) for axis in (read, written))
    kernel = task.kernel("transposing")
    kernel.write(f"""
        across = {kernel.size("tiles_across", across)}
        down = {kernel.size("tiles_down", down)}
        column = block % across * {_SIDE} + tl.arange(0, {_SIDE})[None, :]
        row = block // across % down * {_SIDE} + tl.arange(0, {_SIDE})[:, None]
        plane = block // across // down
        column_inside = column < {kernel.aligned_size("columns", shape[written])}
        row_inside = row < {kernel.aligned_size("rows", shape[read])}
    """)
    rows = Span("row", "row_inside", [read])
    _compute(task, kernel, Span("plane", None, others), rows, Span("column", "column_inside", [written]))
    blocks = sizes.product([down, across, *(shape[axis] for axis in others)])
    task.add(kernel, blocks, f"transposes in tiles of {_SIDE}x{_SIDE}", flops=_flops(task))


@algorithm("map", p.Map)
def map_elements(task: GpuTask) -> None:
    task = _in_output_order(task)
    shape = task.output.shape
    written = _contiguous_axis(task.output)
    full = [view for view in task.inputs if all(size == 1 or step != 0 for size, step in zip(shape, view.strides))]
    read = next((axis for axis in map(_contiguous_axis, full) if axis not in (None, written)), None)
    if read is None or written is None:
        _in_runs(task)
        return
    fills_tiles = sizes.at_most(_SIDE // 2, sizes.minimum(shape[read], shape[written]))
    task.choose(
        Alternative("both contiguous axes are long", fills_tiles, lambda side: _in_tiles(side, read, written)),
        Alternative("a contiguous axis is short", 1, _in_runs),
    )


@algorithm("iota", p.Iota)
def iota(task: GpuTask) -> None:
    kernel = task.kernel()
    span, blocks = task.each_element(kernel, _PER_BLOCK)
    task.store(kernel, span.counter, INT32, span)
    task.add(kernel, blocks, "counts up to a size")


@algorithm("sizes", p.SizeTensor, lambda task: nominal(task.output.count) <= _MOST_SIZES)
def size_tensor(task: GpuTask) -> None:
    assert isinstance(task.primitive, p.SizeTensor)
    kernel = task.kernel()
    span, blocks = task.each_element(kernel, _MOST_SIZES)
    kernel.write(f"values = {formulas.literal(0, INT64, f'({_MOST_SIZES},)')}")
    for position, element in enumerate(task.primitive.elements):
        kernel.write(f"values = tl.where(element == {position}, {kernel.wide('size', element)}, values)")
    task.store(kernel, "values", INT64, span)
    task.add(kernel, blocks, "writes sizes into a tensor", warps=1)
