"""A convolution of one tap, with no stride, padding or groups, is a matrix product."""

from __future__ import annotations

from dataclasses import replace

from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.convolutions.gemm import ImplicitGemm
from cliffless.cpu.kernels.products.matmul import matrix_product
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.graph import primitives as p
from cliffless.graph.sizes import Dim


def _cost(task: CpuTask) -> Dim | None:
    assert isinstance(task.primitive, p.Convolution)
    if not task.primitive.is_pointwise:
        return None
    gemm = ImplicitGemm.of(task)
    copied = [view for view in (task.inputs[0], task.output) if not view.as_rows()]
    multiplying = costs.overlapped(gemm.cycles(gemm.pixels), costs.streaming_weights(gemm.weight_bytes, task.target))
    return multiplying + sum(map(costs.copying, copied), 0)


@algorithm("pointwise", p.Convolution, _cost)
def pointwise(task: CpuTask) -> None:
    image, weights, *zeros = task.inputs
    matrix_product(replace(task, inputs=[image, task.reshape(weights, weights.shape[-2:]), *zeros]))
