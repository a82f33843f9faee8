import numpy as np
import pytest

from cliffless.cuda.passes.storage import is_half_model
from cliffless.cuda.targets import Arithmetic
from cliffless.graph.builder import Builder
from cliffless.graph.recorder import constant
from tests.building import tensor, weights, window
from tests.cuda.harness import OnGpu, backend
from tests.formats.onnx.support import floats

IDENTITY = constant(np.eye(16, dtype=np.float32))


def test_halves_are_stored_between_layers_through_padding_and_concatenation(gpu):
    b = Builder()
    x = tensor(1, 3, 3, 2)
    first = b.convolve(x, weights(1, 1, 2, 3), window(1))
    joined = b.concat([first, b.pool("max", first, window(3))], 3)
    result = b.convolve(b.pad(joined, (0, 0, 0, 0), (0, 0, 0, 2), 1), weights(3, 3, 8, 4), window(3))
    compiled = OnGpu(b, [x], result, arithmetic=Arithmetic.FLOAT16)
    *inner, last = (step["shape"].partition("[")[0] for step in compiled.compilation.program.steps)
    assert (set(inner), last) == ({"float16"}, "float32")
    compiled.check()


@pytest.mark.parametrize("arithmetic", [Arithmetic.TF32, Arithmetic.FLOAT16])
def test_exact_values_masks_and_outputs_are_never_narrowed(gpu, arithmetic):
    b = Builder()
    x = tensor(2, 16)
    coordinates = b.add(x, 4097)
    scores = b.add(b.matmul(coordinates, IDENTITY), -3e38)
    compiled = OnGpu(b, [x], b.reduce("max", coordinates, [1]), b.softmax(scores, 1), arithmetic=arithmetic)
    compiled.check(tolerance=1e-6)


def test_activations_are_rounded_to_tf32_rather_than_cut_off_and_a_nan_stays(gpu):
    if not backend().architecture.has_tf32:
        pytest.skip("needs a GPU with TF32")
    b = Builder()
    x = tensor(65, 16)
    data = floats(65, 16)
    data[64].view(np.int32)[:] = 0x7FFFFFFF  # the NaN that a GPU makes
    (result,) = OnGpu(b, [x], b.matmul(b.map("abs", x), IDENTITY)).run(data)
    assert abs((result[:64] / np.abs(data[:64])).mean() - 1) < 3e-5  # cutting off gives 3.5e-4
    assert np.isnan(result[64]).all()


@pytest.mark.parametrize(
    ("dtype", "matrix", "expected"),
    [("float16", weights(4, 4), True), ("float32", weights(4, 4), False), ("float16", constant(floats(4, 4)), False)],
)
def test_a_model_is_float16_only_if_its_values_and_its_weights_are(dtype, matrix, expected):
    b = Builder()
    x = tensor(1, 4, dtype=dtype)
    assert is_half_model(b.finish([x], [b.matmul(b.cast(x, np.float32), matrix)])) == expected
