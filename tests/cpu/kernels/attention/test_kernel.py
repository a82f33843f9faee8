import numpy as np
import pytest

from cliffless.cpu.passes.attention import fuse_attention
from cliffless.cpu.targets import host_target
from cliffless.graph import formula, sizes
from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.graph.formula import FLOAT32
from cliffless.graph.model import Node
from cliffless.plan.views import View
from tests.building import BATCH, tensor
from tests.cpu.kernels.harness import Compiled, every_target

QUERIES, KEYS, DEPTH, COLUMNS, OTHER = map(sizes.symbol, ["queries", "keys", "depth", "columns", "other"])


def attention_node(query, key, value, scores=lambda b, x: x, weights=lambda b, x: x):
    b = Builder()
    result = b.matmul(weights(b, b.softmax(scores(b, b.matmul(query, key)), -1)), value)
    (node,) = [node for node in fuse_attention(b.finish([], [result])).nodes if isinstance(node.primitive, p.Attention)]
    return node


def normal(node, symbols):
    random = np.random.default_rng(0)
    arrays = [random.normal(size=[sizes.evaluate(dim, symbols) for dim in x.shape]) for x in node.inputs]
    return [array > -1 if x.dtype == bool else array.astype(x.dtype) for array, x in zip(arrays, node.inputs)]


def by_tokens(node):
    """Views in which each key's features are contiguous, as they are in a cache."""
    views = [View.new(x.shape, x.dtype) for x in node.inputs]
    views[1] = View.new(views[1].flipped().shape, views[1].dtype).flipped()
    return views


@every_target
def test_heads_inside_wider_rows_at_every_length_around_a_tile(target):
    heads, depth, mask = 2, 19, tensor(BATCH, 1, 1, OTHER)
    rows = tensor(BATCH, heads, KEYS, depth)
    node = attention_node(
        rows, tensor(BATCH, heads, depth, KEYS), tensor(*rows.shape), lambda b, x: b.add(b.divide(x, 3), mask)
    )
    joined = [View.new((BATCH, x.shape[axis], heads, depth), x.dtype) for x, axis in zip(node.inputs, (2, 3, 2))]
    views = [view.transposed(order) for view, order in zip(joined, [(0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)])]
    kernel = Compiled(node, "attention", target, gap=1, views=[*views, View.new(mask.shape, mask.dtype)])
    assert [len(kernel.taken({KEYS: length})) for length in (8, 9)] == [1, 1]
    for length in [*range(1, 19), 31, 32, 33, 49, 65, 210]:
        symbols = {BATCH: 1 + length % 2, KEYS: length, OTHER: length if length % 5 else 1}
        kernel.check(symbols, 2e-6, normal(node, symbols))


@every_target
def test_every_size_may_be_dynamic_and_both_formulas_take_operands(target):
    allowed, kept = tensor(1, QUERIES, KEYS, dtype=bool), tensor(BATCH, 1, KEYS)
    node = attention_node(
        tensor(BATCH, QUERIES, DEPTH),
        tensor(OTHER, DEPTH, KEYS),
        tensor(BATCH, KEYS, COLUMNS),
        lambda b, x: b.map("select", allowed, x, -1e9),
        lambda b, x: b.multiply(x, kept),
    )
    kernel = Compiled(node, "attention", target)
    for shape in [
        (1, 1, 1, 1, 1, 1),
        (3, 1, 7, 5, 17, 9),
        (2, 2, 50, 0, 3, 70),
        (1, 1, 2, 4, 0, 5),
        (2, 2, 1, 33, 300, 3),
    ]:
        symbols = dict(zip((BATCH, OTHER, QUERIES, DEPTH, KEYS, COLUMNS), shape))
        kernel.check(symbols, 4e-6, normal(node, symbols))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_scores_survive_and_a_nan_or_a_blind_query_spoils_only_its_row(dtype):
    bias = tensor(5, 37, dtype=dtype)
    factors = [tensor(*shape, dtype=dtype) for shape in [(5, 4), (4, 37), (37, 3)]]
    node = attention_node(*factors, lambda b, x: b.add(x, bias))
    arrays = normal(node, {})
    arrays[3] += np.array([1000, -1000, 0, -np.inf, 0])[:, None]
    arrays[3][2, 36], arrays[3][4, 1:] = np.nan, -np.inf
    kernel = Compiled(node, "attention", host_target())
    kernel.check({}, 2e-4 if dtype == np.float32 else 1e-12, arrays)  # a score near 1000 is rounded to 6e-5
    assert np.isnan(kernel.run(arrays, {}, 1, True)).any(1).tolist() == [False, False, True, True, False]


@every_target
def test_a_few_queries_read_keys_and_values_where_they_lie(target):
    node = attention_node(tensor(2, QUERIES, DEPTH), tensor(2, DEPTH, KEYS), tensor(2, KEYS, COLUMNS))
    kernel = Compiled(node, "attention", target, views=by_tokens(node))
    assert ["unpacked" in kernel.taken({QUERIES: queries})[0] for queries in (1, 8, 9)] == [True, True, False]
    shallow = [{QUERIES: queries, DEPTH: 4, KEYS: keys} for queries, keys in [(3, 50), (4, 50), (4, 9000)]]
    assert ["unpacked" in kernel.taken(symbols)[0] for symbols in shallow] == [True, False, True]
    for shape in [(1, 1, 1, 1), (1, 16, 32, 16), (1, 0, 5, 3), (1, 3, 0, 3), (1, 37, 43, 213), (8, 37, 43, 21)]:
        symbols = dict(zip((QUERIES, DEPTH, KEYS, COLUMNS), shape))
        kernel.check(symbols, 4e-6, normal(node, symbols))


@every_target
def test_a_group_of_heads_shares_its_keys_and_turns_its_queries(target):
    scores = formula.apply("add", *(formula.operand(number, FLOAT32) for number in (0, 1)))
    primitive = p.Attention(scores, formula.operand(0, FLOAT32), 2, p.Rotate(5))
    factors = tensor(1, 2, OTHER, QUERIES, 12), tensor(1, 2, 1, 12, KEYS), tensor(1, 2, 1, KEYS, 18)
    bias, tables = tensor(1, 2, OTHER, QUERIES, KEYS), [tensor(1, 1, 1, QUERIES, 5) for _ in range(2)]
    node = Node(primitive, (*factors, bias, *tables), (tensor(1, QUERIES, 2, OTHER, 18),))
    kernel = Compiled(node, "attention", target, views=by_tokens(node))
    for group, queries, is_unpacked in [(3, 1, True), (8, 1, True), (9, 1, False), (4, 2, True), (3, 3, False)]:
        symbols = {OTHER: group, QUERIES: queries, KEYS: 75}
        assert ("unpacked" in kernel.taken(symbols)[0]) == is_unpacked
        kernel.check(symbols, 4e-6, normal(node, symbols))
