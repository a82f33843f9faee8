import pytest

from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.plan.views import View
from tests.building import BATCH, compiled, fused_node, kernels_of, tensor, weights
from tests.cpu.kernels.harness import Compiled, every_target
from tests.passes.checking import agrees

DEPTH, COLUMNS = sizes.symbol("depth", 512), sizes.symbol("columns", 512)
CASES = {"one row": ((1,), ()), "a plain matrix": ((1, 3), ()), "a matrix for each sample": ((BATCH, 4), (BATCH,))}


@pytest.mark.parametrize("algorithm", ["streaming", "swapped"])
@pytest.mark.parametrize(("rows", "batch"), CASES.values(), ids=CASES)
@every_target
def test_matches_numpy_at_any_size(target, rows, batch, algorithm):
    b = Builder()
    product = b.add(b.matmul(tensor(*rows, DEPTH), tensor(*batch, DEPTH, COLUMNS)), tensor(COLUMNS))
    node = fused_node(b, b.map("max", b.add(product, tensor(*product.shape)), 0))
    views = [View.new(value.shape, value.dtype) for value in node.inputs]
    if algorithm == "swapped":
        axes = len(batch)
        views[1] = View.new((*batch, COLUMNS, DEPTH), node.output.dtype).transposed([*range(axes), axes + 1, axes])
    kernel = Compiled(node, algorithm, target, gap=1, views=views)
    for shape in [(1, 0, 3), (1, 1, 1), (3, 70, 19), (2, 9, 5000)]:
        kernel.check(dict(zip((BATCH, DEPTH, COLUMNS), shape)))


@pytest.mark.parametrize(
    ("rows", "kernels"), [((1,), ["streaming"]), ((40,), ["pack", "matmul"]), ((BATCH, 1), ["pack", "matmul"])]
)
def test_a_fed_matrix_is_packed_only_if_many_rows_may_use_it(rows, kernels):
    b, left, right = Builder(), tensor(*rows, 100), tensor(100, 300)
    assert kernels_of(compiled(b.finish([left, right], [b.matmul(left, right)]))) == kernels


def test_matrices_that_broadcast_both_ways_are_packed():
    b, left, right = Builder(), tensor(2, 1, 1, 100), tensor(1, 2, 100, 300)
    assert kernels_of(agrees(b.finish([left, right], [b.matmul(left, right)]))) == ["pack", "matmul"]


@pytest.mark.parametrize("dtype", ["f8", "i4", "i8", "u1"])
@pytest.mark.parametrize(("rows", "columns", "algorithm"), [(2, 70, "streaming"), (30, 1, "matmul")])
@every_target
def test_other_types_work_with_few_rows_or_columns(target, rows, columns, algorithm, dtype):
    b = Builder()
    node = fused_node(b, b.matmul(tensor(rows, 203, dtype=dtype), tensor(203, columns, dtype=dtype)))
    Compiled(node, algorithm, target).check()


def test_a_constant_matrix_is_packed_beforehand():
    b, left = Builder(), tensor(1, 100)
    assert kernels_of(compiled(b.finish([left], [b.matmul(left, weights(100, 300))]))) == ["matmul"]
