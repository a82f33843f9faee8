import numpy as np
import pytest

from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from tests.building import BATCH, HEIGHT, WIDTH, tensor, weights
from tests.cuda.harness import OnGpu
from tests.formats.onnx.support import floats

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize("axes", [(2,), (0,), (0, 2), (0, 1, 2)])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_sums_and_extremes_over_any_axes_even_empty_ones(axes, dtype):
    b = Builder()
    x = tensor(HEIGHT, 3, WIDTH, dtype=dtype)
    compiled = OnGpu(b, [x], *(b.reduce(operation, x, axes) for operation in ("sum", "min", "max")))
    for height, width in (2, 270), (9, 1), (0, 0):
        compiled.check({HEIGHT: height, WIDTH: width})


@pytest.mark.parametrize("axis", [0, 1])
def test_a_nan_wins_and_of_equal_extremes_the_first(axis):
    b = Builder()
    x = tensor(6, 40)
    data = floats(6, 40).round()
    data[2, 5] = data[4, 5] = data[2, 30] = np.nan
    data[5] = -np.inf
    results = [b.reduce(operation, x, [axis]) for operation in ("min", "max", "argmin", "argmax")]
    OnGpu(b, [x], *results).check(arrays=[data])


def test_blocks_share_lines_that_are_few_and_long():
    b = Builder()
    x = tensor(BATCH, HEIGHT, 32)
    compiled = OnGpu(b, [x], b.reduce("sum", x, [1]))
    for length, kernels in (1023, ["reduce_f32_sum"]), (1600, ["reduce_f32_sum_parts", "reduce_f32_sum_join"]):
        assert compiled.taken({BATCH: 2, HEIGHT: length}) == kernels
        compiled.check({BATCH: 2, HEIGHT: length})


@pytest.mark.parametrize("axis", [1, 2])
def test_softmax_and_normalisation(axis):
    b = Builder()
    x = tensor(2, HEIGHT, WIDTH)
    kinds = [p.Softmax(axis), p.Softmax(axis, True), p.Normalize(1e-5, True, axis), p.Normalize(0.1, False, axis)]
    compiled = OnGpu(b, [x], *(b.add(b.emit(kind, [x], x.shape, x.dtype), weights(1)) for kind in kinds))
    for shape in (2, 3, 300), (2, 37, 2):
        compiled.check(arrays=[floats(*shape) * 30 + 100], tolerance=2e-5)


def test_a_likely_class_keeps_its_tiny_logarithm():
    b = Builder()
    x = tensor(2, 3)
    compiled = OnGpu(b, [x], b.emit(p.Softmax(1, True), [x], x.shape, x.dtype))
    (result,) = compiled.run(np.array([[20, 0, 0], [5, 5, -99]], np.float32))
    np.testing.assert_allclose(result[:, 0], [-2 * np.exp(-20), -np.log(2)], rtol=1e-5)


def test_blocks_share_the_long_lines_of_a_softmax_and_of_an_instance_normalisation():
    b = Builder()
    x = tensor(1, HEIGHT, 17)
    compiled = OnGpu(b, [x], b.softmax(x, 1), b.add(b.emit(p.Normalize(1e-5, True, 1), [x], x.shape, x.dtype), 1))
    for length, launches in (1023, 2), (1030, 6):
        assert len(compiled.taken({HEIGHT: length})) == launches
        compiled.check(arrays=[floats(1, length, 17) - 100], tolerance=2e-5)
