import numpy as np
import pytest

from cliffless.graph.builder import Builder
from tests.building import BATCH, HEIGHT, WIDTH, tensor, window
from tests.cuda.harness import OnGpu
from tests.formats.onnx.support import floats

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.mark.parametrize("moves", [window(3, stride=2), window((2, 5), stride=(2, 3), dilation=(2, 1), before=1)])
@pytest.mark.parametrize("ceil", [False, True])
def test_pools(moves, ceil):
    b = Builder()
    x = tensor(BATCH, HEIGHT, WIDTH, 5)
    averages = [b.pool("average", x, moves, ceil=ceil, counts_padding=counts) for counts in (False, True)]
    compiled = OnGpu(b, [x], b.pool("max", x, moves, ceil=ceil), *averages)
    compiled.check({BATCH: 2, HEIGHT: 8, WIDTH: 10}, tolerance=1e-6)


def test_a_max_pool_keeps_a_nan_and_takes_negative_bytes():
    b = Builder()
    x, y = tensor(1, 6, 2), tensor(1, 6, 2, dtype=np.int8)
    data = floats(1, 6, 2)
    data[0, 2, 1] = np.nan
    compiled = OnGpu(b, [x, y], *(b.pool("max", each, window((3,))) for each in (x, y)))
    compiled.check(arrays=[data, np.arange(-128, -116, dtype=np.int8).reshape(1, 6, 2)])
