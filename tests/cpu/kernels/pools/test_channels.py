import numpy as np
import pytest

from cliffless.graph.builder import Builder
from tests.building import BATCH, HEIGHT, WIDTH, fused_node, tensor, window
from tests.cpu.kernels.harness import Compiled, every_target

CASES = {
    "max": ("max", np.float32, 64, window(3, 2), {}),
    "max of bytes, dilated": ("max", np.int8, 5, window(3, 1, 2), {}),
    "average": ("average", np.float32, 19, window(3), {}),
    "average counting padding": ("average", np.float32, 3, window(3, 2), {"ceil": True, "counts_padding": True}),
    "any channels": ("max", np.float32, BATCH, window(3), {}),
}


@pytest.mark.parametrize(("operation", "dtype", "channels", "moves", "options"), CASES.values(), ids=CASES)
@every_target
def test_matches_numpy_at_any_image_size(target, operation, dtype, channels, moves, options):
    b = Builder()
    x = b.pool(operation, tensor(BATCH, HEIGHT, WIDTH, channels, dtype=dtype), moves, **options)
    kernel = Compiled(fused_node(b, b.map("neg", x)), "pool", target, gap=2)
    for shape in [(1, 1, 1), (19, 4, 6), (1, 31, 40)]:
        kernel.check(dict(zip((BATCH, HEIGHT, WIDTH), shape)), tolerance=2e-7)
