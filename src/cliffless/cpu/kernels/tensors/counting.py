"""Tensors that are made of sizes alone: a count up to one, or a list of them."""

from __future__ import annotations

import numpy as np

from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.loops import widths
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import INT64
from cliffless.graph.sizes import Dim


def _cost(task: CpuTask) -> Dim:
    return costs.STEP_CYCLES + costs.traffic(task.output.count * task.output.dtype.itemsize, task.target)


@algorithm("iota", p.Iota, _cost)
def iota(task: CpuTask) -> None:
    kernel = task.kernel()
    for low, high, wide in widths(kernel.argument(task.output.count), (2 * task.target.lanes(INT64), 1)):
        with kernel.loop(low, high, wide) as index:
            (kernel.pointer(task.output) + index).store(kernel.vector(range(wide), INT64) + index)
    task.add(kernel, 1, "counts up to a size")


@algorithm("sizes", p.SizeTensor, _cost, writes_anywhere=True)
def size_tensor(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.SizeTensor)
    output = task.output
    kernel = task.kernel()
    for position, element in zip(np.ndindex(*map(sizes.nominal, output.shape)), task.primitive.elements):
        offset = sum((index * stride for index, stride in zip(position, output.strides)), 0)
        kernel.pointer(output)[kernel.size(offset)] = kernel.argument(element).to(output.dtype)
    task.add(kernel, 1, "writes sizes into a tensor")
