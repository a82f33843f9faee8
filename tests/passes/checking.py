"""Checks that passes keep a graph's meaning."""

import numpy as np

from cliffless.cpu.passes.pipeline import PASSES
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from tests.building import compiled, run
from tests.interpreter import interpret


def signed_inputs(graph, symbols=None):
    random = np.random.default_rng(0)
    shapes = [[sizes.evaluate(dim, symbols or {}) for dim in value.shape] for value in graph.inputs]
    return [(3 * random.standard_normal(shape)).astype(value.dtype) for shape, value in zip(shapes, graph.inputs)]


def agrees(graph, symbols=None, arrays=None, **options):
    """Compiles and runs the graph, checks it against NumPy on the graph as built, and returns the compilation."""
    arrays, compilation = arrays or signed_inputs(graph, symbols), compiled(graph, **options)
    for result, expected in zip(run(compilation, *arrays), interpret(graph, arrays), strict=True):
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5 * scale)
    return compilation


def primitives_after_passes(graph):
    """The class names of the nodes that are left, bar those for single numbers. A fused node counts as its head."""
    for transform in PASSES:
        graph = transform(graph)
    nodes = [node for node in graph.nodes if node.outputs and node.output.count != 1]
    heads = [node.primitive.head if isinstance(node.primitive, p.Fused) else node.primitive for node in nodes]
    return [type(head).__name__ for head in heads]
