import pytest

from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from tests.building import BATCH, HEIGHT, WIDTH, kernels_of, tensor, weights, window
from tests.passes.checking import agrees

SIZES = {BATCH: 2, HEIGHT: 3, WIDTH: 5}


def upsampled(b, x):
    spread = b.broadcast(b.reshape(x, (BATCH, HEIGHT, 1, WIDTH, 1, 12)), (BATCH, HEIGHT, 2, WIDTH, 2, 12))
    return b.reshape(spread, (BATCH, 2 * HEIGHT, 2 * WIDTH, 12))


def interleaved(b, x):
    return b.convolve_transposed(x, weights(2, 2, 12, 12), window(2, 2, 1, 0, 0))


@pytest.mark.parametrize("enlarge", [upsampled, interleaved])
def test_a_narrowing_layer_runs_before_pixels_are_moved(enlarge):
    b, x = Builder(), tensor(BATCH, HEIGHT, WIDTH, 12)
    y = b.map("max", b.add(b.convolve(enlarge(b, x), weights(1, 1, 12, 3), window(1)), weights(3)), 0)
    assert kernels_of(agrees(b.finish([x], [y]), SIZES))[-2:] == ["matmul", "map"]


def test_a_layer_with_a_residual_stays_after_the_upsampling():
    b, x, other = Builder(), tensor(BATCH, HEIGHT, WIDTH, 12), tensor(BATCH, HEIGHT, WIDTH, 12)
    y = b.add(b.convolve(upsampled(b, x), weights(1, 1, 12, 12), window(1)), upsampled(b, other))
    assert kernels_of(agrees(b.finish([x, other], [y]), SIZES)) == ["map", "map", "pointwise"]


@pytest.mark.parametrize("axes", [(1, 2), (0, 2)])
@pytest.mark.parametrize(("finish", "summed"), [(None, 4), ("add", 4), ("max", 16)])
def test_pixels_are_summed_before_a_linear_layer_widens_them(finish, summed, axes):
    b, x = Builder(), tensor(BATCH, HEIGHT, WIDTH, 4)
    wide = b.convolve(x, weights(1, 1, 4, 16), window(1))
    wide = b.map(finish, wide, weights(16)) if finish else wide
    graph = agrees(b.finish([x], [b.multiply(wide, b.reduce("sum", wide, axes))]), SIZES).graph
    assert [node.inputs[0].shape[-1] for node in graph.nodes if isinstance(node.primitive, p.Reduce)] == [summed]
