"""Moves an input's scaling to where the first convolution can do it."""

from __future__ import annotations

from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node, Value
from cliffless.passes.rewriting import Rewriter, rewrite


def _delay(builder: Rewriter, node: Node) -> Value | None:
    if not isinstance(node.primitive, p.Transpose) or not (
        made := builder.made_by(node.inputs[0], p.Map, only_here=True)
    ):
        return None
    conversion = made[1]
    order = node.primitive.order
    if builder.producer(conversion.inputs[0]) or any(value.constant is None for value in conversion.inputs[1:]):
        return None
    builder.sources = conversion.sources
    inputs = [builder.transpose(value, order) for value in conversion.inputs]
    return builder.emit(conversion.primitive, inputs, node.output.shape, node.output.dtype)


def delay_conversions(graph: Graph) -> Graph:
    """An input is scaled after its transpose rather than before, where the first convolution can do both."""
    return rewrite(graph, _delay)
