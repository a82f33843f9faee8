import pytest

from cliffless.graph.builder import Builder
from tests.building import HEIGHT, WIDTH, kernels_of, tensor, weights, window
from tests.passes.checking import agrees


@pytest.mark.parametrize(("fill", "copies"), [(0, False), (1, True)])
def test_only_a_border_of_zeros_becomes_a_convolutions_padding(fill, copies):
    b, x = Builder(), tensor(1, HEIGHT, WIDTH, 3)
    y = b.convolve(b.pad(x, [0, 1, 0, 0], [0, 2, 1, 0], fill), weights(3, 3, 3, 4), window(3, 2))
    assert ("map" in kernels_of(agrees(b.finish([x], [y])))) == copies
