import pytest

from cliffless.graph.builder import Builder
from tests.building import HEIGHT, WIDTH, kernels_of, tensor, weights, window
from tests.passes.checking import agrees


@pytest.mark.parametrize(("fill", "copies"), [(0, False), (1, True)])
def test_only_a_border_of_zeros_becomes_a_convolutions_padding(fill, copies):
    b, x = Builder(), tensor(1, HEIGHT, WIDTH, 3)
    y = b.convolve(b.pad(x, [0, 1, 0, 0], [0, 2, 1, 0], fill), weights(3, 3, 3, 4), window(3, 2))
    assert ("map" in kernels_of(agrees(b.finish([x], [y])))) == copies


@pytest.mark.parametrize("side", [1, 4, 20])
def test_wide_max_pools_of_one_image_cascade(side):
    b, x = Builder(), tensor(1, HEIGHT, WIDTH, 5)
    pyramid = b.concat([b.pool("max", x, window(size)) for size in (13, 9, 5)], 3)
    steps = agrees(b.finish([x], [pyramid]), {HEIGHT: side, WIDTH: side + 1}).program.steps
    assert [step["kernel"] for step in steps] == ["pool_f32_max_5x1", "pool_f32_max_1x5"] * 3
