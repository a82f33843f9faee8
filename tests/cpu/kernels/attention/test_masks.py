"""Hidden keys are given values of NaN, which would reach the result if the kernel read them."""

import numpy as np
import pytest

from cliffless.cpu.targets import host_target
from cliffless.graph import formula
from cliffless.graph import primitives as p
from cliffless.graph.evaluate import evaluate
from cliffless.graph.formula import FLOAT32
from cliffless.graph.model import Node
from tests.building import tensor
from tests.cpu.kernels.attention.test_kernel import KEYS, OTHER, QUERIES, attention_node, by_tokens, normal
from tests.cpu.kernels.harness import Compiled, every_target

LOWEST = float(np.finfo(np.float32).min)


def masked(mask, scores, target, weights=lambda b, x: x):
    node = attention_node(tensor(2, QUERIES, 9), tensor(2, 9, KEYS), tensor(2, KEYS, 7), scores, weights)
    assert node.inputs[3:] == (mask,)
    return Compiled(node, "attention", target, views=by_tokens(node))


def check_with_unread_values(kernel, symbols, mask, unread):
    clean = [*normal(kernel.node, symbols)[:3], mask]
    spoilt = [clean[0], clean[1], np.where(unread[..., None], np.nan, clean[2]), mask]

    def reference(_, value):
        return evaluate(kernel.node.primitive, clean, tuple(map(value, kernel.output.shape)), np.float32, value)

    kernel.check(symbols, 4e-6, spoilt, reference)


@every_target
def test_keys_outside_a_sliding_window_are_never_read(target):
    bias = tensor(1, QUERIES, KEYS)
    kernel = masked(bias, lambda b, x: b.add(b.multiply(x, 0.5), bias), target)
    for queries, newest in [(1, 250), (1, 256), (3, 271), (8, 300), (9, 257), (70, 330)]:
        ages = np.arange(newest - queries, newest)[:, None] - np.arange(333)
        mask = np.where((ages >= 0) & (ages < 40), 0, LOWEST).astype(np.float32)[None]
        unread = (np.arange(333) >= newest) | (np.arange(333) < 192)
        check_with_unread_values(kernel, {QUERIES: queries, KEYS: 333}, mask, unread)


@every_target
def test_each_row_of_a_batch_stops_exactly_at_its_padding(target):
    allowed = tensor(2, 1, KEYS, dtype=bool)
    kernel = masked(allowed, lambda b, x: b.map("select", allowed, x, -np.inf), target)
    for queries in (2, 11):
        for keys, lengths in [(1, (1, 1)), (16, (16, 15)), (17, (17, 16)), (70, (1, 65)), (128, (64, 127))]:
            mask = np.arange(keys) < np.array(lengths)[:, None]
            check_with_unread_values(kernel, {QUERIES: queries, KEYS: keys}, mask[:, None], ~mask)


@pytest.mark.parametrize("queries", [3, 30])
def test_a_query_that_sees_no_key_takes_their_mean_as_the_plain_graph_does(queries):
    bias = tensor(1, QUERIES, KEYS)
    kernel = masked(bias, lambda b, x: b.add(x, bias), host_target())
    symbols = {QUERIES: queries, KEYS: 200}
    arrays = normal(kernel.node, symbols)
    arrays[3][:, :, 9:] = arrays[3][:, 1] = LOWEST
    kernel.check(symbols, 4e-6, arrays)
    np.testing.assert_allclose(kernel.run(arrays, symbols, 1, True)[:, 1], arrays[2].mean(1), atol=1e-6)


def test_nothing_is_skipped_if_hidden_keys_get_a_weight_after_the_softmax():
    bias = tensor(1, QUERIES, KEYS)
    kernel = masked(bias, lambda b, x: b.add(x, bias), host_target(), lambda b, x: b.add(x, 0.25))
    symbols = {QUERIES: 12, KEYS: 200}
    arrays = normal(kernel.node, symbols)
    arrays[3][:, :, 9:] = LOWEST
    kernel.check(symbols, 4e-6, arrays)


def test_a_mask_may_stretch_a_single_key_over_all_the_values():
    bias = tensor(1, QUERIES, KEYS)
    node = attention_node(tensor(2, QUERIES, 9), tensor(2, 9, OTHER), tensor(2, KEYS, 7), lambda b, x: b.add(x, bias))
    kernel = Compiled(node, "attention", host_target())
    for queries, own_keys in [(2, 40), (2, 1), (12, 1)]:
        symbols = {QUERIES: queries, KEYS: 40, OTHER: own_keys}
        assert ("unpacked" in kernel.taken(symbols)[-1]) == (queries == 2)
        kernel.check(symbols, 4e-6, normal(node, symbols))


@every_target
def test_a_sink_takes_its_share_and_all_the_weight_of_a_query_that_sees_no_key(target):
    product, bias, sink = (formula.operand(number, FLOAT32) for number in range(3))
    primitive = p.Attention(formula.apply("add", product, bias), product, sink=sink)
    factors = tensor(2, QUERIES, 9), tensor(2, 9, KEYS), tensor(2, KEYS, 7)
    node = Node(primitive, (*factors, tensor(1, QUERIES, KEYS), tensor(2, 1, 1)), (tensor(2, QUERIES, 7),))
    kernel = Compiled(node, "attention", target, views=by_tokens(node))
    for queries, seen in [(2, 30), (2, 0), (40, 30), (40, 0)]:
        symbols = {QUERIES: queries, KEYS: 90}
        arrays = normal(node, symbols)
        arrays[3][:, :, seen:] = arrays[3][:, 1] = -np.inf
        arrays[4][1] = 200
        kernel.check(symbols, 4e-6, arrays)
