import numpy as np
import pytest

from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.graph.formula import INT64
from tests.building import BATCH, HEIGHT, WIDTH, fused_node, tensor
from tests.cpu.kernels.harness import Compiled, every_target


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@every_target
def test_ranks_any_count_with_ties_going_to_the_first(target, dtype):
    b = Builder()
    node = fused_node(b, b.emit(p.Rank(), [tensor(BATCH, WIDTH, dtype=dtype)], (BATCH, HEIGHT), INT64))
    kernel = Compiled(node, "rank", target, gap=1)
    for width, count in (1, 1), (2, 2), (9, 1), (9, 4), (300, 37), (300, 300):
        x = np.random.default_rng(width).integers(0, 20, (50, width)) * 13
        x[0].sort()
        found = kernel.run([x.astype(dtype)], {BATCH: 50, WIDTH: width, HEIGHT: count}, 3, at_end=True)
        np.testing.assert_array_equal(found, np.argsort(-x, kind="stable")[:, :count])
