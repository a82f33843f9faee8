import numpy as np
import pytest

from cliffless.cpu.targets import AVX2
from cliffless.graph.builder import Builder
from tests.building import BATCH, HEIGHT, WIDTH, compiled, fused_node, kernels_of, run, tensor, weights, window
from tests.cpu.kernels.harness import Compiled, every_target, on_host

AXES = BATCH, HEIGHT, WIDTH
CASES = {
    "max": ("max", np.float32, window(3, 2), {}),
    "max of bytes, dilated": ("max", np.int8, window((2, 9), 1, (2, 3)), {}),
    "average of a wide window": ("average", np.float32, window((7, 38), (3, 1)), {}),
    "average counting padding": ("average", np.float32, window(3, (2, 5)), {"ceil": True, "counts_padding": True}),
    "windows far apart": ("average", np.float64, window((1, 70), (1, 66)), {}),
}


@pytest.mark.parametrize(("operation", "dtype", "moves", "options"), CASES.values(), ids=CASES)
@every_target
def test_matches_numpy_at_any_image_size(target, operation, dtype, moves, options):
    b = Builder()
    x = b.pool(operation, tensor(*AXES, 1, dtype=dtype), moves, **options)
    kernel = Compiled(fused_node(b, b.map("neg", x)), "planar", target)
    assert len(kernel.steps) == 1
    for shape in [(1, 1, 1), (90, 4, 3), (2, 9, 41), (2, 2, 4500)]:
        kernel.check(dict(zip(AXES, shape)), tolerance=2e-7)


@pytest.mark.parametrize("taps", [8, 31, 128, 1001])
def test_a_long_window_takes_each_tap_once(taps):
    b = Builder()
    x = b.pool("average", tensor(2, WIDTH, 1), window((taps,)))
    kernel = Compiled(fused_node(b, x), "planar", on_host(AVX2))
    for width in 5, 9000:
        kernel.check({WIDTH: width}, tolerance=2e-7)


def test_interleaved_channels_and_operands_go_through_copies():
    b = Builder()
    x = b.add(b.pool("max", tensor(*AXES, 3), window(3)), weights(3))
    Compiled(fused_node(b, x), "planar", on_host(AVX2), gap=2).check(dict(zip(AXES, (2, 5, 19))))


@pytest.mark.parametrize("operation", ["max", "average"])
def test_both_kernels_treat_nan_and_infinity_alike(operation):
    b, image = Builder(), np.arange(2 * 6 * 21, dtype=np.float32).reshape(2, 6, 21, 1)
    image[0, 2, -1], image[1, 0, 0], image[1, 4, 7] = np.nan, np.inf, -np.inf
    node = fused_node(b, b.pool(operation, tensor(*image.shape), window(3)))
    results = [Compiled(node, name, on_host(AVX2)).run([image], {}, 1, at_end=True) for name in ("planar", "pool")]
    np.testing.assert_array_equal(*results)


def test_the_sizes_of_the_run_choose_between_planes_and_channels():
    b, x = Builder(), tensor(BATCH, 32, HEIGHT, WIDTH)
    pooled = b.transpose(b.pool("max", b.transpose(x, (0, 2, 3, 1)), window(2, 2, before=0)), (0, 3, 1, 2))
    compilation = compiled(b.finish([x], [pooled]), on_host(AVX2))
    assert kernels_of(compilation, (1, 32, 6, 400)) == ["planar"]
    assert "pool" in kernels_of(compilation, (50, 32, 2, 2))
    for batch, height, width in (1, 6, 400), (50, 2, 2):
        image = np.random.default_rng(0).normal(size=(batch, 32, height, width)).astype(np.float32)
        expected = image.reshape(batch, 32, height // 2, 2, width // 2, 2).max((3, 5))
        np.testing.assert_array_equal(run(compilation, image)[0], expected)
