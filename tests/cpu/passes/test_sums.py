import numpy as np
import pytest

from cliffless.cpu.passes.sums import fuse_terms_into_sums
from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.passes.fusion import fuse_maps
from tests.building import BATCH, HEIGHT, WIDTH, tensor
from tests.cpu.kernels.harness import Compiled, every_target

AXES = BATCH, HEIGHT, WIDTH


def fused(builder, *outputs):
    return fuse_terms_into_sums(fuse_maps(builder.finish([], list(outputs)))).nodes


@pytest.mark.parametrize("axes", [(2,), (1,), (0, 2), (0, 1, 2)])
@every_target
def test_each_layout_takes_the_term_once_and_only_of_real_elements(target, axes):
    b = Builder()
    x = tensor(*AXES)
    (node,) = fused(b, b.reduce("sum", b.add(b.multiply(x, x), 1), axes))
    kernel = Compiled(node, "reduce", target)
    for shape in [
        (1, 1, 1),
        (3, 1, 5),
        (3, 5, 77),
        (200, 3, 2),
        (2, 300, 90),
        (1, 2, 70_001),
        (1, 40_000, 2),
        (2, 0, 3),
    ]:
        kernel.check(dict(zip(AXES, shape)))


def test_terms_that_are_needed_elsewhere_stay_a_tensor():
    b = Builder()
    x = tensor(*AXES)
    squares = b.multiply(x, x)
    assert [type(node.primitive) for node in fused(b, b.reduce("sum", squares, [2]), squares)] == [p.Map, p.Reduce]


@pytest.mark.parametrize(
    "terms",
    [
        pytest.param(lambda b: b.multiply(tensor(*AXES), tensor(*AXES)), id="two tensors"),
        pytest.param(lambda b: b.cast(tensor(*AXES, dtype=np.uint8), np.float32), id="another type"),
        pytest.param(lambda b: b.map("exp", tensor(*AXES, dtype=np.float64)), id="a call of the C library"),
    ],
)
def test_other_maps_stay_steps_of_their_own(terms):
    b = Builder()
    assert len(fused(b, b.reduce("sum", terms(b), [2]))) == 2
