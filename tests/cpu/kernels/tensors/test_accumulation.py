import numpy as np
import pytest

from cliffless.formats.layers.arithmetic import accumulate
from cliffless.graph.builder import Builder
from tests.building import BATCH, HEIGHT, WIDTH, fused_node, tensor
from tests.cpu.kernels.harness import Compiled, every_target


@pytest.mark.parametrize(
    ("operation", "inner", "dtype"), [("add", (), np.int64), ("add", (WIDTH,), np.float32), ("mul", (11,), np.int32)]
)
@every_target
def test_running_results_match_numpy(target, operation, inner, dtype):
    b = Builder()
    node = fused_node(b, accumulate(b, operation, tensor(BATCH, HEIGHT, *inner, dtype=dtype), 1))
    kernel = Compiled(node, "accumulate", target, gap=len(inner))
    for height, width in (0, 3), (1, 1), (9, 37), (900, 130):
        kernel.check({BATCH: 3, HEIGHT: height, WIDTH: width})
