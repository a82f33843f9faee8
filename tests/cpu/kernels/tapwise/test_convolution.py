from dataclasses import replace

import numpy as np
import pytest

from cliffless.cpu.targets import AVX2, AVX512, host_target
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.recorder import constant
from cliffless.plan.views import View
from tests.building import BATCH, HEIGHT, WIDTH, compiled, fused_node, kernels_of, tensor, weights, window
from tests.cpu.kernels.harness import Compiled, every_target, on_host
from tests.cpu.kernels.weights.test_formats import CONVOLUTIONS, check_at_several_sizes, convolution, noise
from tests.cpu.planning import no_machine_code

CASES = {
    "two panels and a part": (7, 150, 1, window(3)),
    "uneven padding": (9, 19, 1, window((3, 2), (2, 1), 1, (1, 0), (0, 3))),
    "dilated past the image": (5, 64, 1, window(3, (1, 2), (36, 4))),
    "grouped": (12, 30, 3, window(3)),
    "padding wider than the window": (5, 4, 1, window(1, 3, 1, 4)),
}


def layer(channels, outputs, groups, moves):
    b = Builder()
    filters = weights(*moves.size, channels // groups, outputs)
    x = b.convolve(tensor(BATCH, HEIGHT, WIDTH, channels), filters, moves, groups)
    return fused_node(b, b.add(b.add(x, weights(outputs)), tensor(*x.shape)))


def shaped(*shape):
    return dict(zip((BATCH, HEIGHT, WIDTH), shape))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@every_target
def test_matches_numpy_at_any_image_size(target, case):
    kernel = Compiled(layer(*case), "tapwise", target, gap=case[0] % 2)
    for shape in [(1, 2, 1), (1, 3, 3), (2, 7, 5), (401, 2, 1), (1, 23, 41), (0, 4, 4)]:
        kernel.check(shaped(*shape))


@pytest.mark.parametrize("outputs", [16, 32, 64])
def test_every_height_of_tile(outputs):
    kernel = Compiled(layer(3, outputs, 1, window(3)), "tapwise", host_target())
    for batch in range(1, 23):
        kernel.check(shaped(batch, 1, 1))


def test_a_signal_with_weights_from_an_input():
    b = Builder()
    node = fused_node(b, b.convolve(tensor(2, WIDTH, 6), tensor(11, 6, 5), window((11,), 2, 3)))
    kernel = Compiled(node, "tapwise", host_target())
    for length in (1, 4, 901):
        kernel.check({WIDTH: length})


def test_a_planar_image_is_copied_first():
    node = layer(5, 8, 1, window(3))
    planar = View.new((BATCH, 5, HEIGHT, WIDTH), np.dtype(np.float32)).transposed((0, 2, 3, 1))
    others = [View.new(x.shape, x.dtype) if x.constant is None else View.of_constant(x.constant) for x in node.inputs]
    Compiled(node, "tapwise", host_target(), views=[planar, *others[1:]]).check(shaped(2, 3, 4))


@pytest.mark.parametrize("case", [*CONVOLUTIONS.values(), (8, 70, 1, window(3))], ids=[*CONVOLUTIONS, "whole words"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("features", [host_target().features, ()], ids=["host", "widened"])
def test_bytes_are_exact_though_their_padding_is_left_out(features, dtype, case):
    zero = tensor(dtype=dtype) if case[2] > 1 else None
    node = convolution(case, dtype, lambda shape: constant(noise(shape, np.uint8)), constant(128, np.uint8), zero)
    check_at_several_sizes(Compiled(node, "tapwise", replace(host_target(), features=features), gap=case[0] % 2))


def test_a_run_takes_it_for_few_pixels_and_winograd_for_many():
    kernel = Compiled(layer(64, 64, 1, window(3)), None, on_host(AVX2))
    for shape, name in [
        ((1, 2, 2), "tapwise"),
        ((50, 1, 1), "tapwise"),
        ((1, 1, 99), "tapwise"),
        ((1, 24, 24), "wino"),
    ]:
        (taken,) = kernel.taken(shaped(*shape))
        assert taken.startswith(name), shape
        kernel.check(shaped(*shape), tolerance=1e-5)


@pytest.mark.parametrize("target", [AVX2, AVX512], ids=["AVX2", "AVX-512"])
def test_layers_of_any_channels_and_windows_share_one_kernel(target):
    b = Builder()
    image = x = tensor(BATCH, sizes.symbol("height", 1), sizes.symbol("width", 1), 64)
    for outputs, moves in (128, window(3)), (64, window(5, 2)), (256, window(3, 1, 2)):
        x = b.convolve(x, weights(*moves.size, x.shape[-1], outputs), moves)
    with no_machine_code():
        compilation = compiled(b.finish([image], [x]), target)
    assert kernels_of(compilation) == ["tapwise"] * 3
    assert len([name for name in compilation.program.image.symbols if name.startswith("tapwise")]) == 1
