from dataclasses import replace

import numpy as np
import pytest

from cliffless.cpu.kernels.products.tiles import paired_tile
from cliffless.cpu.targets import AVX2, AVX512
from cliffless.graph.builder import Builder
from cliffless.graph.formula import FLOAT32
from cliffless.graph.recorder import constant
from tests.building import BATCH, HEIGHT, WIDTH, fused_node, tensor, weights, window
from tests.cpu.kernels.harness import Compiled, on_host

TARGET = on_host(AVX512)


def is_paired(kernel):
    return kernel.steps[-1].kernel.endswith("x2")


@pytest.mark.parametrize(("depth", "columns"), [(16, 16), (17, 11), (29, 24), (38, 18), (83, 40), (96, 33)])
def test_a_product_is_right_across_its_tiles_edges(depth, columns):
    b = Builder()
    product = b.add(b.matmul(tensor(HEIGHT, depth), weights(depth, columns)), weights(columns))
    node = fused_node(b, b.map("max", b.add(product, tensor(*product.shape)), 0))
    kernel = Compiled(node, "matmul", TARGET, gap=3)
    assert is_paired(kernel)
    for height in [*range(13), 19, 130]:
        kernel.check({HEIGHT: height})


@pytest.mark.parametrize(
    ("channels", "outputs", "groups", "moves"),
    [(3, 16, 1, window(3, 2)), (4, 24, 1, window(3)), (10, 32, 2, window(3, 1, 2)), (1, 16, 1, window(7))],
)
def test_a_convolutions_runs_may_be_odd(channels, outputs, groups, moves):
    b = Builder()
    filters = weights(*moves.size, channels // groups, outputs)
    x = b.convolve(tensor(BATCH, HEIGHT, WIDTH, channels), filters, moves, groups)
    kernel = Compiled(fused_node(b, b.add(x, weights(outputs))), "direct", TARGET, gap=1)
    assert is_paired(kernel)
    for shape in [(1, 1, 1), (2, 5, 23)]:
        kernel.check(dict(zip((BATCH, HEIGHT, WIDTH), shape)))


@pytest.mark.parametrize(("channels", "outputs"), [(96, 24), (14, 16), (130, 37)])
def test_winograds_products_are_paired_too(channels, outputs):
    b = Builder()
    x = b.convolve(tensor(1, HEIGHT, WIDTH, channels), weights(3, 3, channels, outputs), window(3))
    kernel = Compiled(fused_node(b, b.add(x, weights(outputs))), "winograd4", TARGET, gap=1)
    assert is_paired(kernel)
    for shape in [(1, 1), (9, 31)]:
        kernel.check(dict(zip((HEIGHT, WIDTH), shape)), tolerance=1e-5)


def test_an_infinity_at_the_end_of_an_odd_depth_stays_one():
    ones = np.ones((17, 16), np.float32)
    b = Builder()
    kernel = Compiled(fused_node(b, b.matmul(tensor(20, 17), constant(ones))), "matmul", TARGET)
    rows = np.ones((20, 17), np.float32)
    rows[3, -1] = np.inf
    assert is_paired(kernel)
    kernel.check(arrays=[rows, ones])


def test_a_fed_matrix_is_not_paired():
    b = Builder()
    assert not is_paired(Compiled(fused_node(b, b.matmul(tensor(200, 64), tensor(64, 24))), "matmul", TARGET))


@pytest.mark.parametrize(
    ("target", "columns", "depth", "expected"),
    [
        pytest.param(AVX512, 16, 32, True, id="bound by broadcasts"),
        pytest.param(replace(AVX512, halves_vectors=True), 16, 32, False, id="bound by multiplications"),
        pytest.param(replace(AVX512, halves_vectors=True), 24, 96, True, id="half a vector empty"),
        pytest.param(AVX512, 24, 8, False, id="too shallow to pay for adding the sums"),
        pytest.param(AVX512, 32, 96, False, id="whole vectors"),
        pytest.param(AVX2, 12, 96, False, id="narrower vectors"),
    ],
)
def test_tiles_are_paired_only_where_that_saves_time(target, columns, depth, expected):
    assert (paired_tile(target, FLOAT32, columns, depth, 1) is not None) == expected
