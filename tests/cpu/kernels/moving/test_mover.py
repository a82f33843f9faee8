import numpy as np
import pytest

from cliffless.graph import formula
from cliffless.graph import primitives as p
from cliffless.graph.model import Node, Value
from cliffless.plan.views import View
from tests.building import BATCH, HEIGHT, WIDTH
from tests.cpu.kernels.harness import Compiled, every_target

every_width = pytest.mark.parametrize("dtype", [np.dtype(f"u{size}") for size in (1, 2, 4, 8)], ids=str)
AROUND_TILES = (1, 2, 3, 4, 5, 8, 15, 16, 17, 33, 130)


def copier(view, target):
    copy = p.Map(formula.operand(0, view.dtype))
    node = Node(copy, (Value(view.dtype, view.shape),), (Value(view.dtype, view.shape),), ())
    return Compiled(node, "map", target, views=[view])


def check(kernel, symbols, stored_shape):
    """No two neighbours are equal, so that a misplaced element shows."""
    elements = np.random.default_rng(0).integers(0, 251, stored_shape).astype(kernel.output.dtype)
    result = kernel.run([elements], symbols, 2, at_end=True)
    np.testing.assert_array_equal(result, np.broadcast_to(elements, result.shape), err_msg=str(symbols))


@every_width
@every_target
def test_transposes_planes_of_every_shape(target, dtype):
    kernel = copier(View.new((BATCH, WIDTH, HEIGHT), dtype).flipped(), target)
    for short in AROUND_TILES:
        for height, width in (short, 67), (67, short), (short, short), (short, 2100), (2100, short):
            check(kernel, {BATCH: 2, HEIGHT: height, WIDTH: width}, (2, height, width))


@pytest.mark.parametrize("order", [(1, 0, 2), (2, 0, 1), (2, 1, 0)])
@every_target
def test_merges_the_axes_that_the_run_allows(target, order):
    axes = BATCH, HEIGHT, WIDTH
    kernel = copier(View.new(axes, np.dtype(np.float32)).transposed(order), target)
    for shape in (1, 1, 9000), (1, 3000, 3), (40, 1, 41), (300, 37, 1), (2, 2, 2), (19, 21, 23), (0, 4, 5):
        check(kernel, dict(zip(axes, shape)), [shape[axis] for axis in order])


@pytest.mark.parametrize(("step", "itemsize"), [(-1, 1), (-1, 8), (2, 2), (3, 4), (4, 1), (-2, 4), (7, 2)])
@every_target
def test_steps_through_a_row_without_passing_its_ends(target, step, itemsize):
    span = (WIDTH - 1) * abs(step) + 1
    stored = View.new((HEIGHT, span), np.dtype(f"u{itemsize}"))
    kernel = copier(stored.sliced((0, 0 if step > 0 else span - 1), (HEIGHT, WIDTH), (1, step)), target)
    for width in AROUND_TILES:
        check(kernel, {HEIGHT: 5, WIDTH: width}, (5, width))


@every_width
@every_target
def test_repeats_runs_and_elements_of_every_length(target, dtype):
    for stored in (1, WIDTH), (HEIGHT, 1):
        kernel = copier(View.new(stored, dtype).broadcast((HEIGHT, WIDTH)), target)
        for width in AROUND_TILES:
            check(kernel, {HEIGHT: 70, WIDTH: width}, (1, width) if stored[0] == 1 else (70, 1))


@every_width
@every_target
def test_transposes_many_tiny_planes(target, dtype):
    kernel = copier(View.new((BATCH, WIDTH, HEIGHT), dtype).flipped(), target)
    for height, width in (2, 2), (5, 7), (7, 3), (3, 15), (9, 7), (8, 8):
        check(kernel, {BATCH: 700, HEIGHT: height, WIDTH: width}, (700, height, width))
