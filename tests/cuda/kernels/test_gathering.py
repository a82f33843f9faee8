import numpy as np
import pytest

from cliffless.errors import InputError
from cliffless.graph.builder import Builder
from cliffless.graph.model import SourceNode
from tests.building import HEIGHT, WIDTH, tensor
from tests.cuda.harness import OnGpu
from tests.formats.onnx.support import floats, whole

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("dtype", [np.float32, np.bool_])
def test_gathers(axis, dtype):
    b = Builder()
    x, picks, each = tensor(5, 7, 9, dtype=dtype), tensor(HEIGHT, 3, dtype=np.int64), tensor(5, 7, 9, dtype=np.int32)
    one = tensor(dtype=np.int64)
    results = b.gather(x, picks, axis), b.gather_elements(x, each, axis), b.gather(x, one, axis)
    arrays = [
        whole(0, 3, 5, 7, 9).astype(dtype),
        whole(-5, 5, 4, 3),
        whole(-5, 5, 5, 7, 9, dtype=np.int32),
        np.int64(-2),
    ]
    OnGpu(b, [x, picks, each, one], *results).check(arrays=arrays)


@pytest.mark.parametrize("axis", [0, 1])
def test_resampling(axis):
    b = Builder()
    x, indices, shares = tensor(6, 40), tensor(WIDTH, 2, dtype=np.int64), tensor(WIDTH, 2)
    compiled = OnGpu(b, [x, indices, shares], b.resample(x, axis, indices, shares))
    compiled.check(arrays=[floats(6, 40), whole(0, 6, 17, 2), floats(17, 2)], tolerance=1e-6)


@pytest.mark.parametrize("stray", [7, -8, 2**32 + 1])
def test_an_index_out_of_range_fails_that_call_alone_and_names_the_first_node(stray):
    b = Builder()
    x, picks = tensor(HEIGHT, 2), tensor(3, dtype=np.int64)
    b.sources = (SourceNode("first", "Gather"),)
    rows = b.gather(x, picks, 0)
    b.sources = (SourceNode("second", "Gather"),)
    compiled = OnGpu(b, [x, picks], b.gather(rows, picks, 0))
    with pytest.raises(InputError, match=f"'first'.*index {stray} is out of range for an axis of 7"):
        compiled.run(floats(7, 2), np.array([0, stray, 1]))
    compiled.check(arrays=[floats(7, 2), np.array([0, 2, 1])])
