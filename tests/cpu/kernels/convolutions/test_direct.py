import numpy as np
import pytest

from cliffless.graph.builder import Builder
from cliffless.graph.recorder import constant
from cliffless.plan.views import View
from tests.building import BATCH, HEIGHT, WIDTH, fused_node, kernels_of, tensor, weights, window
from tests.cpu.kernels.harness import Compiled, every_target
from tests.passes.checking import agrees

CASES = {
    "first layer": (3, 32, 1, window(3, 2)),
    "one channel": (1, 5, 1, window(5)),
    "uneven padding": (9, 19, 1, window((3, 2), (2, 1), 1, (1, 0), (0, 3))),
    "dilated": (6, 8, 1, window(3, 1, (2, 3))),
    "dilated past the image": (5, 8, 1, window(3, (1, 2), (36, 12))),
    "deep enough to go in slices": (601, 20, 1, window((3, 2), 4, 1, 1)),
    "grouped": (12, 30, 3, window(3)),
    "strided pointwise": (20, 24, 1, window(1, 2)),
    "padding wider than the window": (5, 4, 1, window(1, 3, 1, 4)),
}


@pytest.mark.parametrize(("channels", "outputs", "groups", "moves"), CASES.values(), ids=CASES)
@every_target
def test_matches_numpy_at_any_image_size(target, channels, outputs, groups, moves):
    b = Builder()
    x = b.convolve(
        tensor(BATCH, HEIGHT, WIDTH, channels), weights(*moves.size, channels // groups, outputs), moves, groups
    )
    kernel = Compiled(
        fused_node(b, b.add(b.add(x, weights(outputs)), tensor(*x.shape))), "direct", target, gap=channels % 2
    )
    for shape in [(1, 2, 1), (2, 7, 5), (1, 40, 61), (0, 4, 4)]:
        kernel.check(dict(zip((BATCH, HEIGHT, WIDTH), shape)))


@every_target
def test_reads_a_planar_image_without_a_copying_step(target):
    b = Builder()
    node = fused_node(b, b.convolve(tensor(1, HEIGHT, WIDTH, 3), weights(7, 7, 3, 16), window(7, 2)))
    planar = View.new((1, 3, HEIGHT, WIDTH), np.dtype(np.float32)).transposed((0, 2, 3, 1))
    kernel = Compiled(node, "direct", target, views=[planar, View.of_constant(node.inputs[1].constant)])
    assert len(kernel.steps) == 1
    for side in (1, 16, 37):
        kernel.check({HEIGHT: side, WIDTH: side})


@every_target
def test_a_long_signal_goes_in_strips_with_weights_from_an_input(target):
    b = Builder()
    kernel = Compiled(
        fused_node(b, b.convolve(tensor(2, WIDTH, 64), tensor(5, 64, 3), window((5,), 2))), "direct", target
    )
    kernel.check({WIDTH: 9001})


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["interleaved", "planar"])
@every_target
def test_a_picture_is_converted_on_its_way_in_and_padded_afterwards(target, order):
    b, shape = Builder(), (BATCH, HEIGHT, WIDTH, 3)
    picture = tensor(*(shape[axis] for axis in order), dtype=np.uint8)
    offsets = b.transpose(b.reshape(constant([1, 2, 4], np.float32), (1, 1, 1, 3)), order)
    scaled = b.transpose(b.divide(b.subtract(b.cast(picture, np.float32), offsets), 8), np.argsort(order))
    graph = b.finish([picture], [b.convolve(scaled, weights(3, 3, 3, 16), window(3, 2))])
    assert kernels_of(agrees(graph, {BATCH: 2, WIDTH: 37}, target=target)) == ["converting"]
