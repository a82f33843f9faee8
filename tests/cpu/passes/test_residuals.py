"""A residual addition of bytes is cheap, and gives the bytes that its plain form does."""

import numpy as np
import pytest

from cliffless.graph.builder import Builder
from cliffless.graph.recorder import constant
from tests.building import compiled, kernels_of, run, tensor
from tests.cpu.kernels.weights.test_formats import noise
from tests.cpu.passes.test_integers import CHANNELS, graph_of
from tests.interpreter import interpret


def addition(dtype, scales, zeros):
    b = Builder()
    inputs = [tensor(256, 256, dtype=dtype) for _ in range(2)]
    *parts, result = [(constant(scale, np.float32), constant(zero, dtype)) for scale, zero in zip(scales, zeros)]
    total = b.add(*(b.dequantize(x, *part) for x, part in zip(inputs, parts)))
    return b.finish(inputs, [b.quantize(total, *result)])


def divides(compilation):
    return any(term.operation == "div" for node in compilation.graph.nodes for term in node.primitive.formula.terms())


@pytest.mark.parametrize(
    ("dtype", "scales", "zeros", "needs_division"),
    [
        (np.uint8, (0.0075459, 0.0134171, 0.0145718), (141, 0, 0), False),
        (np.int8, (0.328537, 0.493282, 0.579535), (-8, 7, 1), False),
        (np.int8, (0.1, 0.3, 0.2), (0, 0, 0), True),  # half of all sums are ties, which the scales' rounding decides
        (np.uint8, (3.0, 0.01, 0.013), (9, 200, 100), True),
    ],
)
def test_every_pair_of_bytes_adds_as_the_operators_say(dtype, scales, zeros, needs_division):
    graph = addition(dtype, scales, zeros)
    pairs = [np.ascontiguousarray(grid) for grid in np.indices((256, 256)).astype(dtype)]
    compilation = compiled(graph)
    assert divides(compilation) == needs_division
    np.testing.assert_array_equal(run(compilation, *pairs), interpret(graph, pairs))


def test_a_projected_shortcut_is_stored_as_bytes():
    def block(b):
        def again(x, scale):
            return b.dequantize(b.rounded(x, scale), b.number(scale), constant(b.middle + 7, b.dtype))

        return b.rounded(b.add(again(b.conv(1, 32), 0.031), again(b.biased(b.conv(3, 32)), 0.057)), 0.071)

    graph = graph_of(block, np.int8)
    compilation = compiled(graph, disabled=["winograd", "tapwise"])
    assert sorted(kernels_of(compilation)) == ["direct", "pointwise"]
    assert {value.dtype for node in compilation.graph.nodes for value in node.outputs} == {np.dtype(np.int8)}
    x = noise((1, 9, 11, CHANNELS), np.int8)
    np.testing.assert_array_equal(run(compilation, x), interpret(compilation.graph, [x]))
    assert np.mean(run(compilation, x)[0] != interpret(graph, [x])[0]) < 0.01  # only a tie can round the other way
