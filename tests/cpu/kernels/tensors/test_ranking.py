import numpy as np
import pytest

from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.graph.evaluate import evaluate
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


@every_target
def test_locates_as_many_set_flags_as_there_is_room_for(target):
    b, random = Builder(), np.random.default_rng(0)
    node = fused_node(b, b.emit(p.Locate(), [tensor(WIDTH, dtype=bool)], (HEIGHT,), INT64))
    kernel = Compiled(node, "locate", target)
    for width, density in (1, 1), (15, 0.5), (64, 1), (999, 0.02):
        mask = random.random(width) < density
        for room in mask.sum() // 2, mask.sum(), mask.sum() + 3:
            kernel.check({WIDTH: width, HEIGHT: int(room)}, arrays=[mask])
