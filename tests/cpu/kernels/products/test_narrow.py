import pytest

from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from tests.building import BATCH, HEIGHT, WIDTH, fused_node, tensor, weights, window
from tests.cpu.kernels.harness import Compiled, every_target

DEPTH = sizes.symbol("depth", 512)


def is_narrow(kernel):
    return kernel.steps[-1].kernel.rsplit("_", 1)[1].count("x") == 2


@pytest.mark.parametrize("columns", [1, 2, 3])
@every_target
def test_a_few_columns_are_summed_along_the_depth(target, columns):
    b = Builder()
    product = b.add(b.matmul(tensor(BATCH, HEIGHT, DEPTH), tensor(BATCH, DEPTH, columns)), weights(columns))
    node = fused_node(b, b.map("max", b.add(product, tensor(*product.shape)), 0))
    kernel = Compiled(node, "matmul", target, gap=3)
    assert is_narrow(kernel) or 2 * columns > target.vector_bytes // 4
    for shape in [(1, 1, 0), (2, 3, 1), (1, 7, 16), (1, 15, 37), (2, 400, 9)]:
        kernel.check(dict(zip((BATCH, HEIGHT, DEPTH), shape)))


@pytest.mark.parametrize(
    ("outputs", "groups", "moves"), [(1, 1, window(3)), (2, 1, window(3, 2, 2)), (3, 3, window((1, 5)))]
)
@every_target
def test_a_convolution_to_a_few_channels_is_too(target, outputs, groups, moves):
    b = Builder()
    x = b.convolve(tensor(BATCH, HEIGHT, WIDTH, 99), weights(*moves.size, 99 // groups, outputs), moves, groups)
    kernel = Compiled(fused_node(b, b.map("tanh", b.multiply(x, 0.01))), "direct", target, gap=1)
    assert is_narrow(kernel)
    for shape in [(1, 1, 1), (2, 5, 23)]:
        kernel.check(dict(zip((BATCH, HEIGHT, WIDTH), shape)), tolerance=1e-6)
