"""Softmax and normalisation: a few folds of each line, and then a result for each element."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from cliffless.cuda.kernels import formulas
from cliffless.cuda.kernels.lines import Fold, Lines
from cliffless.cuda.kernels.task import GpuTask, algorithm
from cliffless.cuda.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph.formula import FLOAT32
from cliffless.plan.choices import Alternative
from cliffless.plan.views import View

_FLOPS_OF_AN_ELEMENT = 5


class _Recipe(NamedTuple):
    axis: int
    stages: Sequence[tuple[Fold, str]]  # each fold, and the statements that follow it
    result: str


def _finish(task: GpuTask, kernel: Kernel, lines: Lines, recipe: _Recipe) -> None:
    with lines.walk():
        kernel.write(f"result = {recipe.result}")
        task.store(kernel, "result", FLOAT32, lines.lines, lines.places)


def _in_whole_lines(task: GpuTask, recipe: _Recipe) -> None:
    lines = Lines(task, [recipe.axis], FLOAT32)
    kernel = task.kernel()
    lines.begin(kernel)
    for fold, statements in recipe.stages:
        lines.fold(fold)
        kernel.write(statements)
    _finish(task, kernel, lines, recipe)
    task.add(kernel, lines.blocks, "each block takes whole lines", flops=_FLOPS_OF_AN_ELEMENT * task.output.count)


def _in_parts(task: GpuTask, recipe: _Recipe) -> None:
    """Each fold is a launch, since the next needs the results of all its parts."""
    lines = Lines(task, [recipe.axis], FLOAT32)
    blocks = lines.blocks * lines.parts
    reason = "several blocks share each line"
    partials: list[View] = []

    def after_earlier_folds(name: str) -> Kernel:
        kernel = task.kernel(name)
        lines.begin(kernel, in_parts=True)
        for (fold, statements), results in zip(recipe.stages, partials):
            lines.join(fold, results)
            kernel.write(statements)
        return kernel

    for fold, _ in recipe.stages:
        kernel = after_earlier_folds(fold.name)
        lines.fold(fold)
        partials.append(lines.store_part(fold))
        replace(task, output=partials[-1]).add(kernel, blocks, reason)
    kernel = after_earlier_folds("parts")
    _finish(task, kernel, lines, recipe)
    task.add(kernel, blocks, reason, flops=_FLOPS_OF_AN_ELEMENT * task.output.count)


def _follow(task: GpuTask, recipe: _Recipe) -> None:
    few_and_long = Lines(task, [recipe.axis], FLOAT32).are_few_and_long
    task.choose(
        Alternative("lines are few and long", few_and_long, partial(_in_parts, recipe=recipe)),
        Alternative("lines are many or short", 1, partial(_in_whole_lines, recipe=recipe)),
    )


def _has_floats(task: GpuTask) -> bool:
    return formulas.computed_as(task.inputs[0].dtype) == FLOAT32


@algorithm("softmax", p.Softmax, _has_floats)
def softmax(task: GpuTask) -> None:
    assert isinstance(task.primitive, p.Softmax)
    stages = [(Fold("peak", "max", FLOAT32), "")]
    if task.primitive.logarithmic:
        # The peak's own 1 is kept out of the sum, or a likely class's tiny logarithm would round to 0.
        rest = Fold("rest", "sum", FLOAT32, "tl.where(value == peak, 0.0, tl.exp(value - peak))")
        stages.append((Fold("peaks", "sum", FLOAT32, "(value == peak).to(tl.float32)"), ""))
        stages.append((rest, "logarithm = libdevice.log1p(rest + (peaks - 1))"))
        result = "value - peak - logarithm"
    else:
        stages.append((Fold("total", "sum", FLOAT32, "tl.exp(value - peak)"), "scale = 1 / total"))
        result = "tl.exp(value - peak) * scale"
    _follow(task, _Recipe(task.primitive.axis, stages, result))


@algorithm("normalize", p.Normalize, _has_floats)
def normalize(task: GpuTask) -> None:
    assert isinstance(task.primitive, p.Normalize)
    stages = []
    deviation = "value"
    if task.primitive.centered:
        stages.append((Fold("total", "sum", FLOAT32), "mean = tl.div_rn(total, length.to(tl.float32))"))
        deviation = "(value - mean)"
    epsilon = formulas.literal(task.primitive.epsilon, FLOAT32)
    squares = Fold("squares", "sum", FLOAT32, f"{deviation} * {deviation}")
    stages.append((squares, f"scale = 1 / tl.sqrt_rn(squares / length.to(tl.float32) + {epsilon})"))
    _follow(task, _Recipe(task.primitive.axis, stages, f"{deviation} * scale"))
