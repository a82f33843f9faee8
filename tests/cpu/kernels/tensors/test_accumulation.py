import numpy as np
import pytest

from cliffless.formats.layers.arithmetic import accumulate
from cliffless.graph.builder import Builder
from tests.building import BATCH, HEIGHT, WIDTH, fused_node, tensor
from tests.cpu.kernels.harness import Compiled, every_target

CASES = [
    ("add", np.int64, {}),
    ("add", np.float32, {"backwards": True}),
    ("add", np.float64, {"exclusive": True}),
    ("mul", np.int32, {"exclusive": True, "backwards": True}),
]


@pytest.mark.parametrize(("operation", "dtype", "options"), CASES)
@every_target
def test_running_results_match_numpy(target, operation, dtype, options):
    b = Builder()
    node = fused_node(b, accumulate(b, operation, tensor(BATCH, HEIGHT, WIDTH, dtype=dtype), 1, **options))
    kernel = Compiled(node, "accumulate", target)
    lanes = target.lanes(np.dtype(dtype))
    layouts = {1: "rows", 2: "narrow", lanes: "narrow", lanes + 1: "panels", 1100: "panels"}
    for width, layout in layouts.items():
        for height in 0, 1, 37:
            kernel.check({BATCH: 3, HEIGHT: height, WIDTH: width})
        (name,) = kernel.taken({BATCH: 3, HEIGHT: 37, WIDTH: width})
        assert name.endswith(layout)


@every_target
def test_tensors_with_gaps_go_through_copies(target):
    b = Builder()
    Compiled(fused_node(b, accumulate(b, "add", tensor(3, 9, 5), 1)), "accumulate", target, gap=1).check()
