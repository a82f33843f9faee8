"""Sums and extremes, and the places of extremes."""

from __future__ import annotations

from dataclasses import replace

from cliffless.cuda.kernels import formulas
from cliffless.cuda.kernels.lines import Fold, Lines
from cliffless.cuda.kernels.task import GpuTask, algorithm
from cliffless.graph import primitives as p
from cliffless.graph.formula import INT32, INT64
from cliffless.plan.choices import Alternative


def _operation(task: GpuTask) -> str:
    assert isinstance(task.primitive, p.Reduce)
    return task.primitive.operation


def _lines(task: GpuTask) -> Lines:
    """Narrow integers are widened, which changes no result that fits the output."""
    assert isinstance(task.primitive, p.Reduce)
    dtype = formulas.computed_as(task.inputs[0].dtype)
    if dtype.kind != "f":
        dtype = INT64 if _operation(task) == "sum" else dtype if dtype.itemsize >= 4 else INT32
    return Lines(task, task.primitive.axes, dtype)


def _reduce_whole_lines(task: GpuTask) -> None:
    lines = _lines(task)
    kernel = task.kernel(_operation(task))
    lines.begin(kernel)
    lines.fold(Fold("result", _operation(task), lines.dtype))
    task.store(kernel, "result", lines.dtype, lines.lines)
    task.add(kernel, lines.blocks, "each block reduces whole lines", flops=task.inputs[0].count)


def _reduce_in_parts(task: GpuTask) -> None:
    lines = _lines(task)
    fold = Fold("result", _operation(task), lines.dtype)
    kernel = task.kernel(fold.operation, "parts")
    lines.begin(kernel, in_parts=True)
    lines.fold(fold)
    partials = lines.store_part(fold)
    reason = "several blocks share each line"
    replace(task, output=partials).add(kernel, lines.blocks * lines.parts, reason, flops=task.inputs[0].count)

    kernel = task.kernel(fold.operation, "join")
    lines.begin(kernel)
    lines.join(fold, partials)
    task.store(kernel, "result", lines.dtype, lines.lines)
    task.add(kernel, lines.blocks, "joins the parts of each line")


@algorithm("reduce", p.Reduce, lambda task: _operation(task) in ("sum", "min", "max"))
def reduce(task: GpuTask) -> None:
    task.choose(
        Alternative("lines are few and long", _lines(task).are_few_and_long, _reduce_in_parts),
        Alternative("lines are many or short", 1, _reduce_whole_lines),
    )


@algorithm("reduce", p.Reduce, lambda task: _operation(task) in ("argmin", "argmax"))
def locate_extreme(task: GpuTask) -> None:
    lines = _lines(task)
    kernel = task.kernel(_operation(task))
    lines.begin(kernel)
    lines.fold(Fold("best", _operation(task).removeprefix("arg"), lines.dtype))
    lines.fold(Fold("result", "min", INT32, "tl.where((value == best) | (value != value), place, length)"))
    task.store(kernel, "result", INT32, lines.lines)
    task.add(kernel, lines.blocks, "finds each line's extreme, and then its first place", flops=task.inputs[0].count)
