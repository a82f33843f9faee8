from dataclasses import replace

import numpy as np
import pytest

from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from tests.building import BATCH, HEIGHT, WIDTH, fused_node, tensor, weights, window
from tests.cpu.kernels.harness import Compiled, every_target

DEPTH = sizes.symbol("depth")


@every_target
def test_every_tile_is_right_across_its_edges(target):
    for rows, vectors in target.tiles:
        columns = 2 * vectors * target.vector_bytes // 4 + 3
        b = Builder()
        product = b.add(b.matmul(tensor(HEIGHT, 13), weights(13, columns)), weights(columns))
        node = fused_node(b, b.map("max", b.add(product, tensor(HEIGHT, columns)), 0))
        kernel = Compiled(node, "matmul", replace(target, tiles=((rows, vectors),)), gap=3)
        for height in [*range(3 * rows + 2), 49, 700]:
            kernel.check({HEIGHT: height})


@every_target
def test_every_size_may_be_dynamic_and_batches_broadcast(target):
    b, other = Builder(), sizes.symbol("other", 1)
    kernel = Compiled(
        fused_node(b, b.matmul(tensor(BATCH, 2, HEIGHT, DEPTH), tensor(other, 1, DEPTH, WIDTH))), "matmul", target
    )
    assert [step.kernel.split("_")[0] for step in kernel.steps] == ["pack", "matmul"]
    for shape in [(1, 1, 1, 1, 1), (3, 1, 7, 5, 17), (1, 2, 9, 0, 3), (2, 2, 13, 33, 64), (1, 1, 2, 4, 131)]:
        kernel.check(dict(zip((BATCH, other, HEIGHT, DEPTH, WIDTH), shape)))


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64, np.uint8])
@every_target
def test_other_number_types(target, dtype):
    b = Builder()
    Compiled(fused_node(b, b.matmul(tensor(7, 5, dtype=dtype), tensor(5, 11, dtype=dtype))), "matmul", target).check()


@every_target
def test_a_pointwise_convolution_takes_a_long_epilogue_and_operands_by_row(target):
    b = Builder()
    x = b.convolve(tensor(BATCH, HEIGHT, WIDTH, 6), weights(1, 1, 6, 27), window(1))
    x = b.multiply(b.multiply(x, b.map("sigmoid", x)), tensor(BATCH, HEIGHT, WIDTH, 1))
    Compiled(fused_node(b, x), "pointwise", target).check({BATCH: 2, HEIGHT: 5, WIDTH: 7}, tolerance=1e-6)


@every_target
def test_a_deep_product_goes_in_slices(target):
    b = Builder()
    node = fused_node(
        b, b.add(b.add(b.matmul(tensor(HEIGHT, 4099), weights(4099, 67)), weights(67)), tensor(HEIGHT, 67))
    )
    kernel = Compiled(node, "matmul", target)
    for height in (1, 13, 100):
        kernel.check({HEIGHT: height})
