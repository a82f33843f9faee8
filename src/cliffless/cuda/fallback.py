"""Runs on the CPU what has no GPU kernel, between copies of its inputs and of its output."""

from __future__ import annotations

from dataclasses import replace

from cliffless.cpu.backend import CpuBackend
from cliffless.cuda import launcher
from cliffless.graph import primitives as p
from cliffless.graph.sizes import Dim
from cliffless.plan.steps import Hint, Step
from cliffless.plan.task import Task
from cliffless.plan.views import View


def _copy(task: Task, host: CpuBackend, direction: launcher.Direction, source: View, destination: View) -> None:
    size: Dim = source.count * source.dtype.itemsize
    name = f"copy_to_{direction.name.lower()}"
    reason = "a step on the CPU needs it" if direction == launcher.Direction.CPU else "a step on the CPU made it"
    code = launcher.copier(host.target, direction)
    task.steps.append(Step(code, [destination, source, size], 1, name, reason, destination, slow=True))


def _on_host(view: View) -> View:
    """New memory for the view's elements."""
    twin = View.new(view.shape, view.dtype)
    twin.buffer.on_host = True
    return twin


def _downloaded(task: Task, host: CpuBackend, view: View) -> View:
    if view.buffer.constant is not None:
        return replace(view, buffer=replace(view.buffer, on_host=True))
    twin = _on_host(view)
    _copy(task, host, launcher.Direction.CPU, task.dense(view), twin)
    return twin


def run_on_cpu(task: Task, host: CpuBackend) -> None:
    inputs = [_downloaded(task, host, view) for view in (*task.inputs, *task.operands)]
    result = _on_host(task.output)
    on_cpu = host.task(p.Fused(task.primitive, len(task.inputs), task.epilogue), inputs, result)
    on_cpu.emit()
    types = " and ".join(dict.fromkeys(view.dtype.name for view in task.inputs or [task.output]))
    reason = f"on the CPU, since the GPU has no kernel for this {type(task.primitive).__name__} of {types}"
    for step in on_cpu.steps:
        for view in (*step.views, *(each.view for each in step.arguments if isinstance(each, Hint))):
            view.buffer.on_host = True  # which includes the task's scratch and packed weights
        task.steps.append(replace(step, slow=True, reason=f"{reason}: {step.reason}"))
    uploaded = task.output if task.output.is_dense else View.new(result.shape, result.dtype)
    _copy(task, host, launcher.Direction.GPU, result, uploaded)
    if uploaded is not task.output:
        task.copy(uploaded, task.output)
