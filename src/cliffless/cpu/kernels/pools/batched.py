"""Pools many tiny images as one, whose channels are those of them all."""

from __future__ import annotations

from dataclasses import replace

from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.pools.channels import TRANSPOSING, pool, pooling_cycles, total_type
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.graph import primitives as p
from cliffless.graph.sizes import Dim
from cliffless.plan.views import View


def _joined(images: View) -> tuple[View, View]:
    """A new image with the samples side by side in its channels, and the same memory in the shape of `images`."""
    batch, *sides, channels = images.shape
    memory = View.new((*sides, batch, channels), images.dtype)
    image = View.new((1, *sides, batch * channels), images.dtype)
    return replace(image, buffer=memory.buffer), memory.transposed((len(sides), *range(len(sides)), len(sides) + 1))


def _results(task: CpuTask) -> View:
    return replace(task.output, dtype=total_type(task))


def _cost(task: CpuTask) -> Dim | None:
    (images,) = task.inputs
    if images.shape[0] == 1:
        return None
    whole = task.subtask(task.primitive, [_joined(images)[0]], _joined(_results(task))[0])
    return pooling_cycles(whole) + costs.times(costs.copying(images) + costs.copying(task.output), TRANSPOSING)


@algorithm("batched", p.Pool, _cost, writes_anywhere=True, suits="many tiny images of few channels")
def batched(task: CpuTask) -> None:
    (images,) = task.inputs
    image, as_images = _joined(images)
    result, as_results = _joined(_results(task))
    task.copy(images, as_images)
    pool(task.subtask(task.primitive, [image], result))
    task.perform(p.Map(task.epilogue), [as_results, *task.operands], task.output)
