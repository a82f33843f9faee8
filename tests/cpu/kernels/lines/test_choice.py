import numpy as np
import pytest

from cliffless.cpu.targets import AVX2
from cliffless.graph.builder import Builder
from cliffless.plan.views import View
from tests.building import BATCH, HEIGHT, WIDTH, fused_node, tensor
from tests.cpu.kernels.harness import Compiled, every_target, on_host

AXES = BATCH, HEIGHT, WIDTH
RECIPES = {
    "sum": (lambda b, x: b.reduce("sum", x, [1]), np.float32, 0),
    "argmax": (lambda b, x: b.reduce("argmax", x, [1]), np.float32, 0),
    "argmin of bytes": (lambda b, x: b.reduce("argmin", x, [1]), np.int8, 0),
    "max of int64": (lambda b, x: b.reduce("max", x, [1]), np.int64, 0),
    "softmax": (lambda b, x: b.softmax(x, 1), np.float32, 2e-6),
    "log softmax": (lambda b, x: b.softmax(x, 1, logarithmic=True), np.float32, 2e-6),
}
SHORT = [(33, 1, 1), (32, 2, 1), (70, 3, 1), (35, 4, 1), (47, 7, 1), (33, 1, 3), (40, 5, 2), (65, 42, 3), (33, 9, 7)]
ROWS = [(1, 1, 1), (3, 15, 1), (33, 32, 1), (2, 65, 1), (2, 200, 1)]
COLUMNS = [(2, 1, 2), (2, 67, 2), (1, 301, 3), (3, 64, 8), (2, 9, 17), (2, 5, 32), (2, 3, 77)]
LONG = [(2, 65_537, 1), (1, 30_001, 3), (1, 17_000, 35)]
WIDE = [(2, 7, 129), (1, 256, 140), (2, 515, 131), (1, 5, 4200)]


@pytest.mark.parametrize(("build", "dtype", "tolerance"), RECIPES.values(), ids=RECIPES)
@every_target
def test_every_layout_matches_numpy(target, build, dtype, tolerance):
    b = Builder()
    kernel = Compiled(fused_node(b, build(b, tensor(*AXES, dtype=dtype))), None, target)
    for shape in SHORT + ROWS + COLUMNS + LONG + WIDE:
        kernel.check(dict(zip(AXES, shape)), tolerance)


def test_the_sizes_of_the_run_choose_the_layout():
    b = Builder()
    kernel = Compiled(fused_node(b, b.reduce("sum", tensor(*AXES), [1])), None, on_host(AVX2))

    def layouts(*shape):
        return [name.removeprefix("reduce_f32_sum_") for name in kernel.taken(dict(zip(AXES, shape)))]

    assert layouts(16, 15, 1) == layouts(16, 18, 7) == ["short"]
    assert layouts(15, 15, 1) == layouts(16, 16, 1) == layouts(1, 65_536, 1) == layouts(16, 65_537, 1) == ["rows"]
    assert layouts(16, 19, 7) == layouts(16, 2, 8) == layouts(1, 2048, 32) == layouts(16, 2049, 32) == ["columns"]
    assert layouts(15, 65_537, 1) == layouts(15, 2049, 32) == ["columns", "columns"]
    assert layouts(1, 256, 33) == ["wide"]
    assert layouts(1, 257, 33) == ["wide", "columns"]
    assert [name.split("_")[0] for name in layouts(99, 1, 5)] == ["map"]
    assert len({step.code.name for step in kernel.steps}) == 5


@pytest.mark.parametrize("shape", [(40, 5, 1), (3, 50, 1), (3, 50, 3), (3, 70_000, 1)])
@pytest.mark.parametrize("name", ["argmax", "softmax", "log softmax"])
def test_a_nan_or_an_infinity_stays_within_its_line(name, shape):
    b, (build, dtype, tolerance) = Builder(), RECIPES[name]
    data = np.random.default_rng(0).normal(size=shape).astype(dtype)
    data[0, -1, 0], data[1, 2, 0], data[2, 1, 0] = np.nan, np.inf, -np.inf
    kernel = Compiled(fused_node(b, build(b, tensor(*shape))), None, on_host(AVX2))
    with np.errstate(invalid="ignore"):
        kernel.check(tolerance=tolerance, arrays=[data])


def test_a_reversed_axis_is_searched_from_its_end_without_a_copy():
    b = Builder()
    node = fused_node(b, b.reduce("argmax", tensor(*AXES), [1]))
    view = View.new(AXES, node.inputs[0].dtype).sliced((0, HEIGHT - 1, 0), AXES, (1, -1, 1))
    kernel = Compiled(node, None, on_host(AVX2), views=[view])
    assert all(step.kernel.startswith("reduce") for step in kernel.steps)
    for shape in SHORT + ROWS + COLUMNS + LONG:
        kernel.check(dict(zip(AXES, shape)))
