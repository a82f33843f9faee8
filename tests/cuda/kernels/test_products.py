from dataclasses import replace

import numpy as np
import pytest

from cliffless.cuda.targets import Arithmetic
from cliffless.graph.builder import Builder
from cliffless.graph.recorder import constant
from tests.building import BATCH, HEIGHT, WIDTH, tensor, weights
from tests.cuda.harness import OnGpu, backend
from tests.formats.onnx.support import floats

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize("arithmetic", Arithmetic)
@pytest.mark.parametrize(("depth", "columns"), [(1, 1), (33, 65), (64, 16)])
def test_constant_weights_with_an_epilogue_at_a_tiles_edges(arithmetic, depth, columns):
    b = Builder()
    x, residual = tensor(BATCH, HEIGHT, depth), tensor(BATCH, HEIGHT, columns)
    result = b.map("max", b.add(b.add(b.matmul(x, weights(depth, columns)), weights(columns)), residual), 0)
    compiled = OnGpu(b, [x, residual], result, arithmetic=arithmetic)
    for batch, rows in (1, 1), (1, 64), (5, 13):
        assert len(compiled.taken({BATCH: batch, HEIGHT: rows})) == 1
        compiled.check({BATCH: batch, HEIGHT: rows})


def test_fed_factors_with_batches_that_broadcast():
    b = Builder()
    x, y = tensor(BATCH, 1, HEIGHT, WIDTH), tensor(1, 3, 20, WIDTH)
    compiled = OnGpu(b, [x, y], b.matmul(x, b.transpose(y, (0, 1, 3, 2))), b.matmul(weights(3, 5, 20), y))
    for depth in 35, 1, 0:
        compiled.check({BATCH: 2, HEIGHT: 7, WIDTH: depth})


def test_large_tiles_are_taken_once_they_fill_the_gpu():
    b = Builder()
    x = tensor(HEIGHT, 40)
    small_gpu = replace(backend().architecture, processors=4)
    compiled = OnGpu(b, [x], b.matmul(x, weights(40, 130)), architecture=small_gpu)
    for rows, kernel in (128, "matmul_f32_64x64"), (129, "matmul_f32_128x128" if small_gpu.has_tf32 else None):
        assert compiled.taken({HEIGHT: rows}) == [kernel or "matmul_f32_64x64"]
        compiled.check({HEIGHT: rows})


@pytest.mark.parametrize("depth", [256, 545, 2080])
def test_a_depth_that_blocks_share_is_summed_to_the_same_bits_on_every_call(depth):
    b = Builder()
    x = tensor(HEIGHT, depth)
    compiled = OnGpu(b, [x], b.add(b.matmul(x, weights(depth, 70)), 1))
    assert "share the depth" in compiled.compilation.program.steps[-1]["reason"]
    compiled.check({HEIGHT: 3})
    assert len({compiled.run(floats(3, depth))[0].tobytes() for _ in range(3)}) == 1


@pytest.mark.parametrize(
    ("arithmetic", "least", "most"),
    [(Arithmetic.FLOAT32, 0, 2e-6), (Arithmetic.TF32, 1e-5, 2e-3), (Arithmetic.FLOAT16, 1e-5, 2e-3)],
)
def test_each_arithmetic_has_its_own_error(arithmetic, least, most):
    if arithmetic == Arithmetic.TF32 and not backend().architecture.has_tf32:
        pytest.skip("needs a GPU with TF32")
    b = Builder()
    x, matrix, data = tensor(8, 96), floats(96, 32), floats(8, 96)
    (result,) = OnGpu(b, [x], b.matmul(x, constant(matrix)), arithmetic=arithmetic).run(data)
    exact = data.astype(float) @ matrix
    assert least <= np.abs(result - exact).max() / np.abs(exact).max() < most
