from dataclasses import replace

import pytest

from cliffless.codegen.function import with_callees
from cliffless.graph.builder import Builder
from tests.building import HEIGHT, fused_node, tensor, weights, window
from tests.cpu.kernels.harness import Compiled, every_target

DEEP = 258


def layer(depth, columns, *, rows=HEIGHT, adds_residual=True):
    b = Builder()
    x = b.add(b.convolve(tensor(1, rows, 1, depth), weights(1, 1, depth, columns), window(1)), weights(columns))
    return fused_node(b, b.map("max", b.add(x, tensor(1, rows, 1, columns)), 0) if adds_residual else x)


@pytest.mark.parametrize("depth", [13, DEEP], ids=["the last tiles", "all tiles"])
@every_target
def test_every_shared_tile_is_right_across_its_edges(target, depth):
    for rows, vectors in target.tiles:
        columns = 3 * vectors * target.vector_bytes // 4 + 3
        kernel = Compiled(layer(depth, columns), "pointwise", replace(target, tiles=((rows, vectors),)), gap=3)
        assert kernel.steps[0].code.callees
        for height in [*range(rows + 3), 2 * rows - 1, 49, 130]:
            kernel.check({HEIGHT: height})


@every_target
def test_sums_with_only_a_bias_go_straight_to_the_output(target):
    kernel = Compiled(layer(DEEP, 131, adds_residual=False), "pointwise", target, gap=3)
    for height in (1, 7, 49):
        kernel.check({HEIGHT: height})


@every_target
def test_shared_tiles_take_a_deep_panel_in_slices(target):
    kernel = Compiled(layer(4099, 67), "pointwise", target)
    for height in (1, 13, 100):
        kernel.check({HEIGHT: height})


@every_target
def test_deep_layers_that_differ_only_in_size_have_one_kernel(target):
    target = replace(target, tiles=target.tiles[:1], l2_bytes=2**20)
    width = target.tiles[0][1] * target.vector_bytes // 4
    layers = [layer(depth, panels * width, rows=196) for depth, panels in [(520, 4), (600, 6), (768, 9)]]
    kernels = [Compiled(each, "pointwise", target).steps[0].code for each in layers]
    assert [routine.name.split("_")[0] for routine in with_callees(kernels)] == ["tile", "pointwise"]


@every_target
def test_deep_winograd_layers_have_one_product(target):
    products = set()
    for depth in (128, 160):
        b = Builder()
        node = fused_node(b, b.convolve(tensor(1, 12, 12, depth), weights(3, 3, depth, 128), window(3)))
        kernel = Compiled(node, "winograd4", target)
        kernel.check(tolerance=1e-5)
        products |= {each.name for each in kernel.steps[0].code.callees if each.name.startswith("winograd_product")}
    assert len(products) == 1
