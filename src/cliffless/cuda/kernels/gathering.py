"""Gathers: of slices, of weighted sums of slices, and of single elements."""

from __future__ import annotations

from cliffless.cuda.kernels import formulas
from cliffless.cuda.kernels.task import GpuTask, algorithm
from cliffless.cuda.kernels.writer import Kernel, Span, loaded
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.plan.steps import Fault
from cliffless.plan.views import View

_PER_BLOCK = 512


def _split_elements(task: GpuTask, kernel: Kernel, axis: int, picked_axes: int) -> None:
    """Tells each element's place before the picked axes, among them, and after them."""
    shape = task.output.shape
    inner = kernel.aligned_size("inner_count", sizes.product(shape[axis + picked_axes :]))
    picks = kernel.size("pick_count", sizes.product(shape[axis : axis + picked_axes]))
    kernel.write(f"""
        inner = element % {inner}
        pick = element // {inner} % {picks}
        outer = element // {inner} // {picks}
    """)


def _slices(kernel: Kernel, source: View, axis: int) -> str:
    """Where each element would come from, if its index were 0."""
    spans = Span("outer", None, range(axis)), Span("inner", None, range(axis + 1, len(source.shape)))
    return kernel.address("source", source, *spans)


def _pick(kernel: Kernel, source: View, axis: int, index: str) -> str:
    """The elements at `index` from `start`. An index that is out of range reads nothing, and fails the run."""
    size = kernel.size("size", source.shape[axis])
    fault = kernel.wide("fault", Fault("index {} is out of range for an axis of {}", (source.shape[axis],)))
    kernel.write(f"""
        index = {index} + tl.zeros(element.shape, tl.int64)
        in_range = (index >= -{size}) & (index < {size})
        stray = inside & (in_range == 0)
        is_first = tl.load(report + element * 0, stray, 1) == 0
        tl.store(report + 1 + element * 0, index, is_first)
        tl.store(report + element * 0, {fault}, is_first)
        place = tl.where(index < 0, index + {size}, index).to(tl.int32)
    """)
    return loaded(f"start + {kernel.times('place', 'stride', source.strides[axis])}", "inside & in_range", source.dtype)


@algorithm("gather", p.Gather)
def gather(task: GpuTask) -> None:
    assert isinstance(task.primitive, p.Gather)
    axis = task.primitive.axis
    source, indices = task.inputs
    kernel = task.kernel()
    span, blocks = task.each_element(kernel, _PER_BLOCK)
    _split_elements(task, kernel, axis, len(indices.shape))
    kernel.write(f"start = {_slices(kernel, source, axis)}")
    index = kernel.load("indices", indices, Span("pick", "inside", range(len(indices.shape))))
    task.store(kernel, _pick(kernel, source, axis, index), source.dtype, span)
    task.add(kernel, blocks, "rows copied by checked indices")


@algorithm("gather_elements", p.GatherElements)
def gather_elements(task: GpuTask) -> None:
    assert isinstance(task.primitive, p.GatherElements)
    axis = task.primitive.axis
    source, indices = task.inputs
    kernel = task.kernel()
    span, blocks = task.each_element(kernel, _PER_BLOCK)
    _split_elements(task, kernel, axis, 1)
    kernel.write(f"start = {_slices(kernel, source, axis)}")
    task.store(kernel, _pick(kernel, source, axis, kernel.load("indices", indices, span)), source.dtype, span)
    task.add(kernel, blocks, "elements copied by checked indices")


@algorithm("resample", p.Resample)
def resample(task: GpuTask) -> None:
    assert isinstance(task.primitive, p.Resample)
    axis = task.primitive.axis
    source, indices, weights = task.inputs
    dtype = formulas.computed_as(source.dtype)
    taps = indices.shape[1]
    kernel = task.kernel()
    span, blocks = task.each_element(kernel, _PER_BLOCK)
    _split_elements(task, kernel, axis, 1)
    kernel.write(f"start = {_slices(kernel, source, axis)}")
    kernel.write(f"total = tl.zeros(element.shape, {formulas.type_of(dtype)})")
    with kernel.under(f"for tap in range({kernel.size('taps', taps)})"):
        entry = Span("pick", "inside", [0]), Span("tap", None, [1])
        value = _pick(kernel, source, axis, kernel.load("indices", indices, *entry))
        weight = formulas.converted(kernel.load("weights", weights, *entry), weights.dtype, dtype)
        kernel.write(f"total += {formulas.converted(value, source.dtype, dtype)} * {weight}")
    task.store(kernel, "total", dtype, span)
    task.add(kernel, blocks, "a weighted sum of rows", flops=2 * taps * task.output.count)
