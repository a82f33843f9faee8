import numpy as np
import pytest

from cliffless.cpu.targets import AVX2
from cliffless.graph.builder import Builder
from tests.building import BATCH, HEIGHT, WIDTH, fused_node, tensor, weights, window
from tests.cpu.kernels.harness import Compiled, every_target, on_host

AXES = BATCH, HEIGHT, WIDTH
CASES = {
    "max": ("max", np.float32, window(3, 2), {}),
    "max of bytes, dilated": ("max", np.int8, window((2, 9), 1, (2, 3)), {}),
    "average of a window wider than the image": ("average", np.float32, window((1, 128), 2), {}),
    "average counting padding": ("average", np.float32, window(3, (2, 5)), {"ceil": True, "counts_padding": True}),
}


@pytest.mark.parametrize(("operation", "dtype", "moves", "options"), CASES.values(), ids=CASES)
@every_target
def test_matches_numpy_at_any_size(target, operation, dtype, moves, options):
    b = Builder()
    x = b.pool(operation, tensor(*AXES, 3, dtype=dtype), moves, **options)
    kernel = Compiled(fused_node(b, b.add(x, weights(3, dtype=dtype))), "batched", target, gap=1)
    for shape in [(1, 1, 1), (0, 2, 2), (90, 4, 3), (7, 2, 41)]:
        kernel.check(dict(zip(AXES, shape)), tolerance=2e-7)


def test_only_many_tiny_images_take_it():
    b = Builder()
    kernel = Compiled(fused_node(b, b.pool("max", tensor(BATCH, WIDTH, 1), window((9,), 2))), None, on_host(AVX2))
    for batch, width, expected in [(5000, 2, True), (2, 5000, False)]:
        symbols = {BATCH: batch, WIDTH: width}
        assert any(name.startswith("batched") for name in kernel.taken(symbols)) == expected
        kernel.check(symbols)
