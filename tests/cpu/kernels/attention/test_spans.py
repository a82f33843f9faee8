"""A few queries with many keys, which are cut into spans."""

import numpy as np
import pytest

from cliffless.cpu.targets import host_target
from cliffless.graph import formula
from cliffless.graph import primitives as p
from cliffless.graph.formula import FLOAT32
from cliffless.graph.model import Node
from cliffless.plan.views import View
from tests.building import tensor
from tests.cpu.kernels.attention.test_kernel import KEYS, QUERIES, attention_node, by_tokens, normal
from tests.cpu.kernels.attention.test_masks import LOWEST, check_with_unread_values
from tests.cpu.kernels.harness import Compiled, every_target

DEPTH, COLUMNS = 59, 69  # which make a span 128 keys
PRODUCT, BIAS, SINK = (formula.operand(number, FLOAT32) for number in range(3))


def factors():
    return tensor(2, QUERIES, DEPTH), tensor(2, DEPTH, KEYS), tensor(2, KEYS, COLUMNS)


def biased(target, sink=None):
    scores = formula.apply("add", formula.apply("mul", PRODUCT, formula.literal(0.125, FLOAT32)), BIAS)
    operands = [tensor(1, QUERIES, KEYS), *([tensor(2, 1, 1)] if sink else [])]
    node = Node(p.Attention(scores, PRODUCT, sink=sink), (*factors(), *operands), (tensor(2, QUERIES, COLUMNS),))
    return Compiled(node, "attention", target, views=by_tokens(node))


@pytest.mark.parametrize("lies_by_tokens", [True, False])
@every_target
def test_spans_join_to_the_softmax_of_all_the_keys(target, lies_by_tokens):
    node = attention_node(*factors(), lambda b, x: b.multiply(x, 0.125))
    views = by_tokens(node) if lies_by_tokens else [View.new(x.shape, x.dtype) for x in node.inputs]
    kernel = Compiled(node, "attention", target, gap=1, views=views)
    for queries, keys, steps in [(1, 128, 1), (1, 129, 2), (3, 256, 2), (8, 401, 2), (2, 3333, 2)]:
        symbols = {QUERIES: queries, KEYS: keys}
        assert len(kernel.taken(symbols)) == steps
        kernel.check(symbols, 4e-6, normal(node, symbols))


@pytest.mark.parametrize("hidden", [LOWEST, -np.inf])
def test_hidden_spans_are_never_read(hidden):
    kernel = biased(host_target())
    ages = np.arange(382, 387)[:, None] - np.arange(700)  # two of the queries see nothing of the fourth span
    mask = np.where((ages >= 0) & (ages < 100), 0, hidden).astype(np.float32)[None]
    unread = (np.arange(700) >= 387) | (np.arange(700) < 256)
    check_with_unread_values(kernel, {QUERIES: 5, KEYS: 700}, mask, unread)


def test_a_blind_query_a_nan_and_a_far_peak_are_as_in_the_plain_graph():
    kernel = biased(host_target())
    symbols = {QUERIES: 2, KEYS: 257}
    for keys, score in [(slice(None), LOWEST), (slice(None), -np.inf), (256, np.nan), (200, 300)]:
        arrays = normal(kernel.node, symbols)
        arrays[3][:, :, 220:240] = -np.inf
        arrays[3][0, 1, keys] = score
        kernel.check(symbols, 4e-6, arrays)


@pytest.mark.parametrize("seen", [0, 100, 300])
def test_a_sink_takes_its_share_once(seen):
    kernel = biased(host_target(), SINK)
    symbols = {QUERIES: 2, KEYS: 300}
    arrays = normal(kernel.node, symbols)
    arrays[3][:, :, : 300 - seen] = -np.inf
    arrays[4][...] = 6
    kernel.check(symbols, 4e-6, arrays)
