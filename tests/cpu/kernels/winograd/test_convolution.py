import numpy as np
import pytest

from cliffless.cpu.targets import AVX2
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.recorder import constant
from tests.building import BATCH, HEIGHT, WIDTH, compiled, fused_node, kernels_of, run, tensor, weights, window
from tests.cpu.kernels.harness import Compiled, every_target

CASES = {
    "F(2,3)": (2, 5, 7, window(3)),
    "F(3,3) without padding on one side": (3, 16, 24, window(3, 1, 1, 0, 2)),
    "F(4,3)": (4, 19, 150, window(3)),
    "stride 2": (4, 8, 16, window(3, 2)),
    "5x5": (2, 4, 3, window(5)),
    "1x3": (4, 9, 9, window((1, 3))),
    "dilated": (4, 8, 9, window(3, 1, (2, 5))),
    "dilated one way and strided the other": (3, 3, 4, window(3, (2, 1), (1, 3))),
    "a long filter, in pieces": (3, 6, 5, window((1, 11), 1, (1, 3))),
    "a long strided filter": (4, 6, 5, window((9, 1), (2, 1))),
}


@pytest.mark.parametrize(("outputs", "channels", "columns", "moves"), CASES.values(), ids=CASES)
@every_target
def test_matches_numpy_at_any_image_size(target, outputs, channels, columns, moves):
    b = Builder()
    x = b.convolve(tensor(BATCH, HEIGHT, WIDTH, channels), weights(*moves.size, channels, columns), moves)
    node = fused_node(b, b.add(b.add(x, weights(columns)), tensor(*x.shape)))
    kernel = Compiled(node, f"winograd{outputs}", target, gap=channels % 2)
    for shape in [(1, 1, 1), (2, 7, 6), (1, 4, 8), (1, 33, 45)]:
        kernel.check(dict(zip((BATCH, HEIGHT, WIDTH), shape)), tolerance=5e-6)


@pytest.mark.parametrize(("groups", "depth", "outputs"), [(6, 16, 16), (3, 5, 32), (2, 9, 192)])
@every_target
def test_groups_read_their_own_channels(target, groups, depth, outputs):
    b = Builder()
    x = b.convolve(
        tensor(BATCH, HEIGHT, WIDTH, groups * depth), weights(3, 3, depth, groups * outputs), window(3), groups
    )
    kernel = Compiled(fused_node(b, b.add(x, weights(groups * outputs))), "winograd4", target, gap=1)
    for shape in [(1, 1, 1), (2, 21, 30)]:
        kernel.check(dict(zip((BATCH, HEIGHT, WIDTH), shape)), tolerance=5e-6)


def test_a_dilated_patch_gives_way_on_images_that_would_leave_it_empty():
    b, side = Builder(), sizes.symbol("side", 44)
    x = tensor(1, side, side, 128)
    compilation = compiled(b.finish([x], [b.convolve(x, weights(3, 3, 128, 128), window(3, 1, 11))]), AVX2)
    assert kernels_of(compilation) == ["winograd4"]
    assert kernels_of(compilation, (1, 12, 12, 128)) == ["tapwise"]


@every_target
def test_a_deep_layer_errs_by_less_than_one_part_in_100000(target):
    b, random = Builder(), np.random.default_rng(0)
    filters = constant(random.standard_normal((3, 3, 256, 16)), np.float32)
    kernel = Compiled(fused_node(b, b.convolve(tensor(1, 12, 12, 256), filters, window(3))), "winograd4", target)
    kernel.check(arrays=[random.random((1, 12, 12, 256), np.float32), filters.constant], tolerance=1e-5)


def test_with_winograd_disabled_a_nan_reaches_only_the_windows_that_hold_it():
    b, x = Builder(), tensor(1, 24, 24, 64)
    graph = b.finish([x], [b.convolve(x, weights(3, 3, 64, 64), window(3))])
    image, expected = np.ones(x.shape, np.float32), np.zeros(x.shape, bool)
    image[0, 12, 12, 0] = np.nan
    expected[0, 11:14, 11:14] = True
    (result,) = run(compiled(graph, disabled=["winograd"]), image)
    np.testing.assert_array_equal(np.isnan(result), expected)
