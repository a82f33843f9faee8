import pytest

from cliffless.graph.builder import Builder
from tests.building import HEIGHT, WIDTH, tensor, window
from tests.passes.checking import agrees


@pytest.mark.parametrize("side", [1, 4, 20])
def test_wide_max_pools_of_one_image_cascade(side):
    b, x = Builder(), tensor(1, HEIGHT, WIDTH, 5)
    pyramid = b.concat([b.pool("max", x, window(size)) for size in (13, 9, 5)], 3)
    steps = agrees(b.finish([x], [pyramid]), {HEIGHT: side, WIDTH: side + 1}).program.steps
    assert [step["kernel"] for step in steps] == ["pool_f32_max_5x1", "pool_f32_max_1x5"] * 3
