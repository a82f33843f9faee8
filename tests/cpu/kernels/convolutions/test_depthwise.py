import pytest

from cliffless.graph.builder import Builder
from tests.building import BATCH, HEIGHT, WIDTH, fused_node, tensor, weights, window
from tests.cpu.kernels.harness import Compiled, every_target

CASES = {
    "3x3": (35, 1, window(3)),
    "strided": (16, 1, window(3, 2, 1, 0, 2)),
    "5x5 dilated": (3, 1, window(5, 1, 2)),
    "wide window": (8, 1, window((1, 11))),
    "wide window, barely padded": (8, 1, window((2, 12), 1, 1, (1, 2), (1, 12))),
    "multiplier 2": (9, 2, window(3)),
    "multiplier 3": (4, 3, window(3)),
    "multiplier 16": (2, 16, window(3)),
    "padding known at run time": (8, 1, window(3, 2, 1, (HEIGHT % 2, WIDTH % 2), 2)),
}


@pytest.mark.parametrize(("channels", "multiplier", "moves"), CASES.values(), ids=CASES)
@every_target
def test_matches_numpy_at_any_image_size(target, channels, multiplier, moves):
    b, outputs = Builder(), channels * multiplier
    x = b.convolve(tensor(BATCH, HEIGHT, WIDTH, channels), weights(*moves.size, 1, outputs), moves, channels)
    kernel = Compiled(fused_node(b, b.clip(b.add(x, weights(outputs)), 0, 6)), "depthwise", target, gap=1)
    for shape in [(1, 1, 1), (2, 5, 7), (1, 2, 8), (1, 3, 9), (1, 3, 15), (1, 30, 29), (1, 2, 1100)]:
        kernel.check(dict(zip((BATCH, HEIGHT, WIDTH), shape)))


@pytest.mark.parametrize(("group", "groups"), [(2, 9), (4, 5)])
@every_target
def test_narrow_groups_share_a_vector(target, group, groups):
    b, channels = Builder(), group * groups
    x = b.convolve(tensor(BATCH, HEIGHT, WIDTH, channels), weights(3, 3, group, channels), window(3, (1, 2)), groups)
    kernel = Compiled(fused_node(b, x), "grouped", target, gap=1)
    for shape in [(1, 1, 1), (2, 5, 31)]:
        kernel.check(dict(zip((BATCH, HEIGHT, WIDTH), shape)))
