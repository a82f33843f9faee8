from dataclasses import replace

import pytest

from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.passes.chaining import task_of
from cliffless.cpu.targets import AVX2
from cliffless.graph.builder import Builder
from tests.building import fused_node, tensor, weights, window

MIB = 2**20


def prefetches(tensor_bytes, target):
    b = Builder()
    node = fused_node(b, b.convolve(tensor(1, tensor_bytes // 64, 1, 16), weights(1, 1, 16, 16), window(1)))
    task = task_of(node, lambda *fields: CpuTask.of(*fields, target=target))
    task.emit(next(algorithm for _, algorithm in task.candidates() if algorithm.name == "pointwise"))
    return "llvm.prefetch" in task.steps[0].code.text


@pytest.mark.parametrize(
    ("tensor_bytes", "unaided_bytes", "expected"),
    [(MIB // 2, 0, False), (4 * MIB, 0, True), (4 * MIB, 16 * MIB, False), (32 * MIB, 16 * MIB, True)],
)
def test_only_tensors_that_the_cpu_needs_help_with_are_prefetched(tensor_bytes, unaided_bytes, expected):
    assert prefetches(tensor_bytes, replace(AVX2, unaided_bytes=unaided_bytes)) == expected
