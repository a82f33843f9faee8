"""Kernels that combine the elements of lines: reductions, softmax and normalisation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from cliffless.cuda.kernels import formulas
from cliffless.cuda.kernels.task import GpuTask, algorithm, store
from cliffless.cuda.kernels.writer import Kernel, Span, power_of_two
from cliffless.graph import formula, sizes
from cliffless.graph import primitives as p
from cliffless.graph.evaluate import reduction_identity
from cliffless.graph.formula import INT32, DType
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.choices import Alternative
from cliffless.plan.views import View

_PER_BLOCK = 1024
_LINES_SIDE_BY_SIDE = 32  # where neighbours in memory belong to different lines
_LEAST_STEPS_OF_A_PART = 16


class _Lines:
    """A block takes a few lines, and walks along them. With `parts`, it takes one part of each."""

    def __init__(self, task: GpuTask, axes: Sequence[int], dtype: DType):
        self._source = source = task.inputs[0]
        self.dtype = dtype
        kept = [axis for axis in range(len(source.shape)) if axis not in axes]
        self.count = sizes.product(source.shape[axis] for axis in kept)
        self.length = sizes.product(source.shape[axis] for axis in axes)
        self.lines = Span("line", "line_inside", kept)
        self.places = Span("place", "place_inside", sorted(axes))
        crosses_lines = any(source.strides[axis] == 1 and source.shape[axis] != 1 for axis in kept)
        widest = _PER_BLOCK // (power_of_two(nominal(self.count), 1, _LINES_SIDE_BY_SIDE) if crosses_lines else 1)
        least = 1 if isinstance(self.length, int) else min(widest, 256)
        self.width = power_of_two(nominal(self.length), least, widest)
        self._height = _PER_BLOCK // self.width
        self.blocks = sizes.ceil_divide(self.count, self._height)

    def begin(self, kernel: Kernel, parts: Dim | None = None) -> None:
        self._kernel = kernel
        length = kernel.aligned_size("length", self.length)
        self._walk = f"range(0, {length}, {self.width})"
        first = "block"
        if parts is not None:
            kernel.write(f"part = block % {kernel.size('parts', parts)}")
            self._walk = f"range(part * {self.width}, {length}, parts * {self.width})"
            first = "block // parts"
        kernel.write(f"""
            line = {first} * {self._height} + tl.arange(0, {self._height})[:, None]
            line_inside = line < {kernel.aligned_size("lines", self.count)}
            starts = {kernel.address("source", self._source, self.lines)}
        """)

    @contextmanager
    def walk(self) -> Iterator[None]:
        """A loop whose body finds a tile of the lines in `value`."""
        kernel = self._kernel
        with kernel.under(f"for first in {self._walk}"):
            offset = kernel.offset("source", self._source, self.places) or "place * 0"
            value = f"tl.load(starts + {offset}, line_inside & place_inside, 0)"
            kernel.write(f"""
                place = first + tl.arange(0, {self.width})[None, :]
                place_inside = place < length
                value = {formulas.converted(value, self._source.dtype, self.dtype)}
            """)
            yield

    def combine(self, name: str, operation: str, term: str = "value", dtype: DType | None = None) -> None:
        """Leaves in `name` each line's sum, min or max of a term in `value` and `place`."""
        kernel = self._kernel
        dtype = dtype or self.dtype
        tile = f"{name}_so_far"
        # Widened integers start from their own type's extreme, which is the result for an empty line.
        is_widened = term == "value" and operation != "sum" and dtype.kind != "f"
        identity = reduction_identity(operation, self._source.dtype if is_widened else dtype)
        kernel.write(f"{tile} = {formulas.literal(identity, dtype, f'({self._height}, {self.width})')}")
        with self.walk():
            combined = formulas.applied("add" if operation == "sum" else operation, dtype, tile, f"({term})")
            kernel.write(f"{tile} = tl.where(place_inside, {combined}, {tile})")
        kernel.write(f"{name} = tl.{operation}({tile}, 1, keep_dims=True)")
        if operation != "sum" and dtype.kind == "f":  # Triton's min and max pass over a NaN
            kernel.write(f"""
                {name}_nan = tl.sum(tl.where({tile} != {tile}, {tile}, 0.0), 1, keep_dims=True)
                {name} = tl.where({name}_nan != {name}_nan, {name}_nan, {name})
            """)


def _working_type(task: GpuTask) -> DType:
    """Narrow integers are widened, which changes no result that fits the output."""
    assert isinstance(task.primitive, p.Reduce)
    dtype = task.inputs[0].dtype
    if task.primitive.operation == "sum" and dtype.kind != "f":
        return np.dtype(np.int64)
    return formulas.computed_as(dtype) if dtype.kind == "f" or dtype.itemsize >= 4 else INT32


def _reduce_whole_lines(task: GpuTask, lines: _Lines, operation: str) -> None:
    kernel = task.kernel(operation)
    lines.begin(kernel)
    lines.combine("result", operation)
    task.store(kernel, "result", lines.dtype, lines.lines)
    task.add(kernel, lines.blocks, "each block reduces whole lines", flops=task.inputs[0].count)


def _reduce_in_parts(task: GpuTask, lines: _Lines, operation: str, parts: Dim) -> None:
    """A second launch combines the parts, in a fixed order."""
    partials = View.new((*task.output.shape, parts), lines.dtype)
    rank = len(task.output.shape)
    kernel = task.kernel(operation, "parts")
    lines.begin(kernel, parts)
    lines.combine("result", operation)
    store(kernel, partials, "result", lines.dtype, lines.lines, Span("part", None, [rank]))
    reason = "several blocks share each line"
    replace(task, output=partials).add(kernel, lines.blocks * parts, reason, flops=task.inputs[0].count)
    rest = replace(task, inputs=[partials])
    _reduce_whole_lines(rest, _Lines(rest, [rank], lines.dtype), operation)


def _is_one_of(task: GpuTask, *operations: str) -> bool:
    assert isinstance(task.primitive, p.Reduce)
    return task.primitive.operation in operations


@algorithm("reduce", p.Reduce, lambda task: _is_one_of(task, "sum", "min", "max"))
def reduce(task: GpuTask) -> None:
    assert isinstance(task.primitive, p.Reduce)
    operation = task.primitive.operation
    lines = _Lines(task, task.primitive.axes, _working_type(task))
    spare_processors = 2 * task.architecture.processors // lines.blocks
    parts = sizes.minimum(spare_processors, lines.length // (_LEAST_STEPS_OF_A_PART * lines.width))
    in_parts = sizes.less(1, parts)
    task.choose(
        Alternative("lines are few and long", in_parts, lambda side: _reduce_in_parts(side, lines, operation, parts)),
        Alternative("lines are many or short", 1, lambda side: _reduce_whole_lines(side, lines, operation)),
    )


@algorithm("reduce", p.Reduce, lambda task: _is_one_of(task, "argmin", "argmax"))
def locate_extreme(task: GpuTask) -> None:
    assert isinstance(task.primitive, p.Reduce)
    lines = _Lines(task, task.primitive.axes, _working_type(task))
    kernel = task.kernel(task.primitive.operation)
    lines.begin(kernel)
    lines.combine("best", task.primitive.operation.removeprefix("arg"))
    lines.combine("result", "min", "tl.where((value == best) | (value != value), place, length)", INT32)
    task.store(kernel, "result", INT32, lines.lines)
    task.add(kernel, lines.blocks, "finds each line's extreme, and then its first place", flops=task.inputs[0].count)


def _has_floats(task: GpuTask) -> bool:
    return formulas.computed_as(task.inputs[0].dtype) == formula.FLOAT32


@algorithm("softmax", p.Softmax, _has_floats)
def softmax(task: GpuTask) -> None:
    assert isinstance(task.primitive, p.Softmax)
    lines = _Lines(task, [task.primitive.axis], formula.FLOAT32)
    kernel = task.kernel()
    lines.begin(kernel)
    lines.combine("peak", "max")
    lines.combine("total", "sum", "tl.exp(value - peak)")
    with lines.walk():
        result = "value - peak - libdevice.log(total)" if task.primitive.logarithmic else "tl.exp(value - peak) / total"
        kernel.write(f"result = {result}")
        task.store(kernel, "result", lines.dtype, lines.lines, lines.places)
    task.add(kernel, lines.blocks, "each block takes whole lines", flops=5 * task.output.count)


@algorithm("normalize", p.Normalize, _has_floats)
def normalize(task: GpuTask) -> None:
    assert isinstance(task.primitive, p.Normalize)
    lines = _Lines(task, [task.primitive.axis], formula.FLOAT32)
    kernel = task.kernel()
    lines.begin(kernel)
    deviation = "value"
    if task.primitive.centered:
        lines.combine("total", "sum")
        kernel.write("mean = tl.div_rn(total, length.to(tl.float32))")
        deviation = "(value - mean)"
    lines.combine("squares", "sum", f"{deviation} * {deviation}")
    epsilon = formulas.literal(task.primitive.epsilon, lines.dtype)
    kernel.write(f"scale = 1 / tl.sqrt_rn(squares / length.to(tl.float32) + {epsilon})")
    with lines.walk():
        kernel.write(f"result = {deviation} * scale")
        task.store(kernel, "result", lines.dtype, lines.lines, lines.places)
    task.add(kernel, lines.blocks, "each block takes whole lines", flops=5 * task.output.count)
