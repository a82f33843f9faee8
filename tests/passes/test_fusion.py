import numpy as np

from cliffless.graph.builder import Builder
from cliffless.passes.fusion import MOST_FUSED_MAPS
from tests.building import BATCH, HEIGHT, WIDTH, kernels_of, tensor, weights, window
from tests.passes.checking import agrees


def test_bias_a_five_operator_mish_and_a_residual_are_one_step():
    b, x = Builder(), tensor(BATCH, HEIGHT, WIDTH, 8)
    y = b.add(b.convolve(x, weights(1, 1, 8, 8), window(1)), weights(8))
    y = b.multiply(y, b.map("tanh", b.map("log", b.add(b.map("exp", y), 1))))
    compilation = agrees(b.finish([x], [b.add(x, y)]), {BATCH: 2})
    assert kernels_of(compilation) == ["pointwise"]
    assert "mish" in repr(compilation.graph.nodes[-1].primitive.epilogue)


def test_inner_values_with_other_readers_are_still_computed():
    b, x, flag = Builder(), tensor(4, 6), tensor(dtype=bool)
    product = b.matmul(x, weights(6, 6))
    shifted = b.add(product, 1)
    gated = b.map("abs", shifted)
    (chosen,) = b.branch(flag, lambda: [b.map("neg", shifted)], lambda: [x])
    agrees(b.finish([x, flag], [b.multiply(gated, 2), product, b.reduce("sum", gated, [0]), chosen]))


def test_a_residual_that_may_broadcast_is_right_whichever_side_is_one():
    b, x, other = Builder(), tensor(HEIGHT, 6), tensor(WIDTH, 6)
    graph = b.finish([x, other], [b.add(b.matmul(x, weights(6, 6)), other)])
    for height, width in [(1, 7), (7, 1), (7, 7)]:
        agrees(graph, {HEIGHT: height, WIDTH: width})


def test_a_very_long_chain_is_cut_into_bounded_kernels():
    b, x = Builder(), tensor(9)
    y = x
    for _ in range(10 * MOST_FUSED_MAPS):
        y = b.subtract(1, y)
    assert kernels_of(agrees(b.finish([x], [y]), arrays=[np.arange(9, dtype="f4")])) == ["map"] * 10


def test_nearest_upsampling_is_read_in_place_by_the_map_after_it():
    b, x, lateral = Builder(), tensor(1, HEIGHT, 3, 8), tensor(1, WIDTH, 6, 8)
    repeated = b.broadcast(b.reshape(x, (1, HEIGHT, 1, 3, 1, 8)), (1, HEIGHT, 2, 3, 2, 8))
    graph = b.finish([x, lateral], [b.add(b.reshape(repeated, (1, 2 * HEIGHT, 6, 8)), lateral)])
    for width in (10, 1):
        assert kernels_of(agrees(graph, {HEIGHT: 5, WIDTH: width})) == ["map"]


def test_maps_join_across_free_sizes_that_may_still_broadcast():
    b, x, y = Builder(), tensor(HEIGHT, 3), tensor(WIDTH, 3)
    graph = b.finish([x, y], [b.add(b.map("exp", x), y)])
    for rows in (1, 4):
        assert kernels_of(agrees(graph, {HEIGHT: rows, WIDTH: 4})) == ["map"]
