import numpy as np

from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.graph.evaluate import evaluate
from cliffless.graph.formula import INT64
from tests.building import HEIGHT, WIDTH, fused_node, tensor
from tests.cpu.kernels.harness import Compiled, every_target


@every_target
def test_suppression_keeps_what_a_plain_search_keeps(target):
    b, random = Builder(), np.random.default_rng(0)
    inputs = [tensor(2, WIDTH, 4), tensor(2, 3, WIDTH), tensor(), tensor()]
    kernel = Compiled(fused_node(b, b.emit(p.Suppress(), inputs, (2, 3, HEIGHT), INT64)), "suppress", target)
    for count, most, overlap, least in (
        (1, 1, 0.5, -1),
        (9, 9, 0, 2),
        (400, 70, 0.3, 1),
        (400, 400, 0.1, 8),
        (5, 2, 1, 9),
    ):
        lows = random.integers(0, 30, (2, count, 2))
        boxes = np.concatenate([lows, lows + random.integers(0, 9, lows.shape)], -1)
        arrays = [np.float32(each) for each in (boxes, random.integers(0, 10, (2, 3, count)), overlap, least)]
        found = kernel.run(arrays, {WIDTH: count, HEIGHT: most}, 3, at_end=True)
        np.testing.assert_array_equal(found, evaluate(p.Suppress(), arrays, (2, 3, most), INT64, int))
