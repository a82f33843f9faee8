import numpy as np
import pytest

from cliffless.cpu.targets import AVX2
from cliffless.graph.builder import Builder
from tests.building import HEIGHT, WIDTH, fused_node, tensor, weights
from tests.cpu.kernels.harness import Compiled, every_target, on_host


@pytest.mark.parametrize("axis", [0, 1])
@every_target
def test_softmax_survives_large_and_masked_scores(target, axis):
    b = Builder()
    kernel = Compiled(fused_node(b, b.multiply(b.softmax(tensor(HEIGHT, WIDTH), axis), 2)), "softmax", target, gap=1)
    for shape in [(2, 2), (5, 37), (70, 200)]:
        scores = np.random.default_rng(0).normal(1000, 5, shape).astype(np.float32)
        scores[0, 0] = -np.inf
        kernel.check(dict(zip((HEIGHT, WIDTH), shape)), 1e-6, [scores])


@pytest.mark.parametrize("centered", [True, False])
@every_target
def test_normalize_with_its_scale_and_shift(target, centered):
    b = Builder()
    x = b.add(b.multiply(b.normalize(tensor(HEIGHT, 75), 1e-5, centered=centered), weights(75)), weights(75, seed=1))
    Compiled(fused_node(b, x), "normalize", target).check({HEIGHT: 130}, 1e-6)


@pytest.mark.parametrize("shape", [(70, 5, 1), (3, 50, 3), (2, 9, 40), (1, 70_000, 1)])
@every_target
def test_normalize_along_an_inner_axis(target, shape):
    b = Builder()
    node = fused_node(b, b.multiply(b.normalize(tensor(*shape), 1e-5, axis=1), weights(shape[2])))
    Compiled(node, "normalize", target).check(tolerance=2e-6)


@pytest.mark.parametrize(("dtype", "is_slow"), [(np.float32, False), (np.float64, True)])
def test_a_softmax_that_calls_the_c_library_says_so(dtype, is_slow):
    b = Builder()
    kernel = Compiled(fused_node(b, b.softmax(tensor(3, 50, dtype=dtype), 1)), "softmax", on_host(AVX2))
    assert [step.slow for step in kernel.steps] == [is_slow]
    kernel.check(tolerance=1e-6)
