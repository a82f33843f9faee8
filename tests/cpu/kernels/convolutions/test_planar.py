import numpy as np
import pytest

from cliffless.cpu.targets import AVX2, host_target
from cliffless.graph.builder import Builder
from cliffless.plan.views import View
from tests.building import BATCH, HEIGHT, WIDTH, fused_node, kernels_of, tensor, weights, window
from tests.cpu.kernels.harness import Compiled, every_target, on_host
from tests.passes.checking import agrees

LAST, FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
CASES = {
    "one channel": (1, 1, 1, window(3)),
    "a tile of channels that overshoots": (3, 5, 1, window((1, 2), 1, 1, (1, 0), (0, 3))),
    "depthwise and strided": (3, 3, 3, window(5, 2)),
    "grouped, with a stride of three": (4, 6, 2, window((2, 3), 3, 1, 1)),
    "dilated past the image": (2, 1, 1, window(3, 1, (36, 40))),
    "padding wider than the window": (1, 2, 1, window(1, 1, 1, 20)),
}


@pytest.mark.parametrize(("channels", "outputs", "groups", "moves"), CASES.values(), ids=CASES)
@every_target
def test_matches_numpy_at_any_image_size(target, channels, outputs, groups, moves):
    b = Builder()
    filters = weights(*moves.size, channels // groups, outputs)
    x = b.convolve(tensor(BATCH, HEIGHT, WIDTH, channels), filters, moves, groups)
    kernel = Compiled(fused_node(b, b.add(b.add(x, weights(outputs)), tensor(*x.shape))), "planar", target)
    for shape in [(1, 2, 1), (2, 7, 16), (1, 3, 49), (1, 2, 547), (0, 4, 4)]:
        kernel.check(dict(zip((BATCH, HEIGHT, WIDTH), shape)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_long_signal_goes_in_strips_with_weights_from_an_input(dtype):
    b = Builder()
    x = b.convolve(tensor(2, WIDTH, 1, dtype=dtype), tensor(63, 1, 1, dtype=dtype), window((63,), 1, 3))
    kernel = Compiled(fused_node(b, x), "planar", host_target())
    for length in (1, 127, 128, 129, 9001):
        kernel.check({WIDTH: length})


def test_it_reads_no_pixel_between_the_lines_of_a_cropped_image():
    b = Builder()
    node = fused_node(b, b.convolve(tensor(1, HEIGHT, WIDTH, 1), weights(3, 3, 1, 1), window(3)))
    cropped = View.new((1, HEIGHT, WIDTH + 2, 1), np.dtype(np.float32)).sliced((0, 0, 1, 0), (1, HEIGHT, WIDTH, 1))
    kernel = Compiled(node, "planar", host_target(), views=[cropped, View.of_constant(node.inputs[1].constant)])
    kernel.check({HEIGHT: 3, WIDTH: 35})


@pytest.mark.parametrize(("size", "channels", "outputs", "groups"), [(1, 3, 2, 1), (3, 3, 2, 1), (1, 40, 40, 2)])
def test_a_lone_layer_of_few_channels_is_never_transposed(size, channels, outputs, groups):
    b, image = Builder(), tensor(BATCH, channels, HEIGHT, WIDTH)
    filters = weights(size, size, channels // groups, outputs)
    filtered = b.add(b.convolve(b.transpose(image, LAST), filters, window(size), groups), weights(outputs))
    graph = b.finish([image], [b.transpose(filtered, FIRST)])
    compilation = agrees(graph, {BATCH: 2, HEIGHT: 5, WIDTH: 70}, target=on_host(AVX2))
    assert kernels_of(compilation, (2, channels, 5, 70)) == ["planar"]


def test_a_run_takes_it_for_long_lines_alone():
    b = Builder()
    node = fused_node(b, b.convolve(tensor(BATCH, HEIGHT, WIDTH, 1), weights(3, 3, 1, 3), window(3)))
    kernel = Compiled(node, None, on_host(AVX2))
    for width, is_planar in (1, False), (300, True):
        symbols = {BATCH: 1, HEIGHT: 50, WIDTH: width}
        assert kernel.taken(symbols)[0].startswith("planar") == is_planar
        kernel.check(symbols)
