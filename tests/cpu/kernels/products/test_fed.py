import pytest

from cliffless.cpu.backend import CpuBackend
from cliffless.cpu.targets import TARGETS
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.plan.views import View
from tests.building import BATCH, compiled, fused_node, kernels_of, tensor, weights
from tests.cpu.kernels.harness import Compiled, every_target
from tests.passes.checking import agrees

ROWS, DEPTH, COLUMNS = sizes.symbol("rows", 128), sizes.symbol("depth", 512), sizes.symbol("columns", 512)
AXES = (BATCH, ROWS, DEPTH, COLUMNS)
BATCHES = {"one matrix": (), "a matrix for each sample": (BATCH,)}


def views_of(node, by_columns):
    views = [View.new(value.shape, value.dtype) for value in node.inputs]
    if by_columns:
        *batch, depth, columns = views[1].shape
        views[1] = View.new((*batch, columns, depth), views[1].dtype).flipped()
    return views


def algorithms_taken(product, shape):
    return [name.partition("_")[0] for name in product.taken(dict(zip(AXES, shape)))]


@pytest.mark.parametrize(("algorithm", "by_columns"), [("streaming", False), ("dots", True)])
@pytest.mark.parametrize("batch", BATCHES.values(), ids=BATCHES)
@every_target
def test_matches_numpy_at_any_size(target, batch, algorithm, by_columns):
    b = Builder()
    product = b.add(b.matmul(tensor(BATCH, ROWS, DEPTH), tensor(*batch, DEPTH, COLUMNS)), tensor(COLUMNS))
    node = fused_node(b, b.map("max", b.add(product, tensor(*product.shape)), 0))
    kernel = Compiled(node, algorithm, target, gap=1, views=views_of(node, by_columns))
    for shape in [(1, 1, 0, 3), (1, 1, 1, 1), (3, 7, 70, 19), (2, 2, 9, 5000), (2, 101, 33, 3), (1, 9, 2100, 37)]:
        kernel.check(dict(zip(AXES, shape)))


@pytest.mark.parametrize(
    ("by_columns", "choices"),
    [
        (False, {(1, 1, 300, 300): "streaming", (1, 300, 300, 1): "dots", (1, 300, 600, 600): "matmul"}),
        (True, {(1, 1, 300, 300): "dots", (40, 12, 2, 40): "streaming", (1, 300, 600, 600): "matmul"}),
    ],
)
@every_target
def test_each_size_takes_the_product_that_suits_it(target, by_columns, choices):
    b = Builder()
    node = fused_node(b, b.matmul(tensor(BATCH, ROWS, DEPTH), tensor(BATCH, DEPTH, COLUMNS)))
    product = Compiled(node, None, target, views=views_of(node, by_columns))
    for shape, algorithm in choices.items():
        assert algorithms_taken(product, shape)[-1] == algorithm, shape
        product.check(dict(zip(AXES, shape)))


@every_target
def test_a_vector_is_not_copied_to_turn_it(target):
    b = Builder()
    node = fused_node(b, b.matmul(tensor(BATCH, ROWS, DEPTH), tensor(BATCH, DEPTH, COLUMNS)))
    product = Compiled(node, "dots", target)
    assert algorithms_taken(product, (2, 50, 50, 1)) == ["dots"]
    assert len(algorithms_taken(product, (2, 50, 50, 2))) == 2
    for columns in (1, 2):
        product.check(dict(zip(AXES, (2, 50, 50, columns))))


@pytest.mark.parametrize(("rows", "kernels"), [(1, ["streaming"]), (400, ["pack", "matmul"])])
def test_a_fixed_model_holds_only_the_product_that_it_takes(rows, kernels):
    b, left, right = Builder(), tensor(rows, 1000), tensor(1000, 600)
    assert kernels_of(compiled(b.finish([left, right], [b.matmul(left, right)]))) == kernels


def test_matrices_may_broadcast_both_ways():
    b, left, right = Builder(), tensor(2, 1, 1, 100), tensor(1, 2, 100, 300)
    assert kernels_of(agrees(b.finish([left, right], [b.matmul(left, right)]))) == ["streaming"]


@pytest.mark.parametrize("dtype", ["f8", "i4", "i8", "u1"])
@pytest.mark.parametrize(("rows", "columns", "algorithm"), [(2, 70, "streaming"), (30, 1, "dots"), (30, 1, "matmul")])
@every_target
def test_other_types_work_with_few_rows_or_columns(target, rows, columns, algorithm, dtype):
    b = Builder()
    node = fused_node(b, b.matmul(tensor(rows, 203, dtype=dtype), tensor(203, columns, dtype=dtype)))
    Compiled(node, algorithm, target).check()


def test_a_constant_matrix_is_packed_beforehand():
    b, left = Builder(), tensor(1, 100)
    assert kernels_of(compiled(b.finish([left], [b.matmul(left, weights(100, 300))]))) == ["matmul"]


def test_the_former_name_of_dots_still_disables_it():
    b = Builder()
    node = fused_node(b, b.matmul(tensor(300, 300), tensor(300, 1)))
    backend = CpuBackend(TARGETS["x86-64-v3"], frozenset({"swapped"}))
    task = backend.task(
        node.primitive, views_of(node, by_columns=False), View.new(node.output.shape, node.output.dtype)
    )
    assert {algorithm.name for _, algorithm in task.candidates()} == {"streaming", "matmul"}


@pytest.mark.parametrize("gap", [0, 2], ids=["sums side by side", "sums apart"])
@every_target
def test_many_shallow_lines_by_one_are_right_on_both_sides_of_the_short_way(target, gap):
    b = Builder()
    node = fused_node(b, b.matmul(tensor(BATCH, ROWS, DEPTH), tensor(BATCH, DEPTH, COLUMNS)))
    kernel = Compiled(node, "dots", target, gap=gap, views=views_of(node, by_columns=True))
    for lines, depth in [(3, 2), (4, 0), (4, 1), (7, 8), (7, 9), (30_001, 3)]:
        kernel.check(dict(zip(AXES, (2, lines, depth, 1))))
        kernel.check(dict(zip(AXES, (2, 1, depth, lines))))
