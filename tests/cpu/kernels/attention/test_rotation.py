import numpy as np
import pytest

from cliffless.graph import primitives as p
from cliffless.graph.evaluate import evaluate
from cliffless.graph.model import Node
from tests.building import BATCH, tensor
from tests.cpu.kernels.attention.test_kernel import DEPTH, OTHER, QUERIES
from tests.cpu.kernels.harness import Compiled, every_target

LAYOUTS = {"halves": {}, "interleaved": {"interleaved": True}, "by feature": {"by_feature": True}}


@every_target
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_share_of_any_depth_is_turned(target, layout):
    x = tensor(BATCH, 2, QUERIES, DEPTH)
    tables = [tensor(1, 1, QUERIES, OTHER * (2 if layout == "by feature" else 1)) for _ in range(2)]
    node = Node(p.Rotate(OTHER, **LAYOUTS[layout]), (x, *tables), (tensor(*x.shape),))
    kernel = Compiled(node, "rotate", target, gap=3)
    for shape in [(1, 1, 2, 1), (2, 3, 64, 32), (1, 5, 45, 17), (1, 2, 7, 0), (3, 400, 20, 3)]:
        kernel.check(dict(zip((BATCH, QUERIES, DEPTH, OTHER), shape)))


def test_a_quarter_turn_takes_the_first_member_of_a_pair_to_the_second():
    x, cosines, sines = np.float32([[1, 2, 3, 4, 5]]), np.zeros((1, 2), np.float32), np.ones((1, 2), np.float32)
    for interleaved, expected in [(False, [-3, -4, 1, 2, 5]), (True, [-2, 1, -4, 3, 5])]:
        assert evaluate(p.Rotate(2, interleaved), [x, cosines, sines], x.shape, x.dtype, int).tolist() == [expected]
