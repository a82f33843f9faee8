"""Pools many tiny images as one, whose channels are those of them all."""

from __future__ import annotations

from dataclasses import replace

from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.pools.channels import MOST_TOGETHER, TRANSPOSING, pool, pooling_cycles, total_type
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim
from cliffless.plan.views import View


def _joined(images: View, lanes: int) -> tuple[View, View]:
    """A new image with the samples side by side in its channels, and the same memory in the shape of `images`.

    The channels are filled up to whole groups of vectors. Whatever the spare ones hold is pooled, and never read.
    """
    batch, *sides, channels = images.shape
    image = View.new((1, *sides, sizes.round_up(batch * channels, MOST_TOGETHER * lanes)), images.dtype)
    return image, replace(image, shape=images.shape, strides=(channels, *image.strides[1:]))


def _results(task: CpuTask) -> View:
    return replace(task.output, dtype=total_type(task))


def _cost(task: CpuTask) -> Dim | None:
    (images,) = task.inputs
    if images.shape[0] == 1 or sizes.bounds(images.shape[-1])[0] >= task.lanes:
        return None
    whole = task.subtask(task.primitive, [_joined(images, task.lanes)[0]], _joined(_results(task), task.lanes)[0])
    return pooling_cycles(whole) + costs.times(costs.copying(images) + costs.copying(task.output), TRANSPOSING)


@algorithm("batched", p.Pool, _cost, writes_anywhere=True, suits="many tiny images of few channels")
def batched(task: CpuTask) -> None:
    (images,) = task.inputs
    image, as_images = _joined(images, task.lanes)
    result, as_results = _joined(_results(task), task.lanes)
    task.copy(images, as_images)
    pool(task.subtask(task.primitive, [image], result))
    task.perform(p.Map(task.epilogue), [as_results, *task.operands], task.output)
