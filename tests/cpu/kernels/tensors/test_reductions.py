import numpy as np
import pytest

from cliffless.cpu.targets import AVX2
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.plan.steps import THREADS
from tests.building import BATCH, HEIGHT, WIDTH, fused_node, tensor
from tests.cpu.kernels.harness import Compiled, every_target, on_host

CASES = [
    ("sum", np.float32, (2,)),
    ("sum", np.int64, (0, 2)),
    ("max", np.float32, (1,)),
    ("min", np.uint8, (0, 1)),
    ("max", np.bool_, (1, 2)),
    ("prod", np.int32, (0,)),
    ("argmax", np.float32, (2,)),
    ("argmin", np.int32, (1,)),
]


@pytest.mark.parametrize(("operation", "dtype", "axes"), CASES)
@every_target
def test_matches_numpy_at_any_size(target, operation, dtype, axes):
    b = Builder()
    node = fused_node(b, b.reduce(operation, tensor(BATCH, HEIGHT, WIDTH, dtype=dtype), axes))
    kernel = Compiled(node, "reduce", target)
    for shape in [(1, 1, 1), (3, 5, 77), (2, 300, 9), *([] if operation.startswith("arg") else [(2, 0, 3)])]:
        kernel.check(dict(zip((BATCH, HEIGHT, WIDTH), shape)))


@pytest.mark.parametrize("shape", [(1, 3_000_000, 1), (1, 300_000, 3)])
@every_target
def test_long_sums_stay_accurate(target, shape):
    b = Builder()
    kernel = Compiled(fused_node(b, b.reduce("sum", tensor(*shape), [1])), "reduce", target)
    kernel.check(arrays=[np.full(shape, 0.1, np.float32)], tolerance=2e-5)


@pytest.mark.parametrize("length", [40, 333])
@pytest.mark.parametrize("operation", ["max", "argmax", "argmin"])
@every_target
def test_nan_wins_and_so_does_the_first_of_equals(target, operation, length):
    b, data = Builder(), np.arange(3 * length, dtype=np.float32).reshape(3, length) % 17
    data[0, 0] = data[1, 37] = np.nan
    Compiled(fused_node(b, b.reduce(operation, tensor(3, length), [1])), "reduce", target).check(arrays=[data])


@pytest.mark.parametrize("operation", ["sum", "min"])
@every_target
def test_tall_columns_go_by_blocks_of_rows_that_threads_can_share(target, operation):
    b = Builder()
    kernel = Compiled(fused_node(b, b.reduce(operation, tensor(1, 50_000, 23), [1])), "reduce", target, gap=1)
    assert sizes.evaluate(kernel.steps[0].chunks, {THREADS: 16}) >= 25
    kernel.check()


@pytest.mark.parametrize(("shape", "stages"), [((1, 9, 40), 1), ((5, 9, 1), 1), ((1, 9, 1), 1), ((2, 9, 2), 2)])
def test_axes_far_apart_take_two_stages_unless_one_has_nothing_to_do(shape, stages):
    b, symbols = Builder(), dict(zip((BATCH, HEIGHT, WIDTH), shape))
    kernel = Compiled(fused_node(b, b.reduce("sum", tensor(*symbols), [0, 2])), "reduce", on_host(AVX2))
    assert len(kernel.taken(symbols)) == stages
    kernel.check(symbols)
