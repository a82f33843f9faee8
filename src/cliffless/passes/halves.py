"""Lets float16 elements be moved as they are. Readers widen every input, though much of one may never be read."""

from __future__ import annotations

import numpy as np

from cliffless.graph import formula
from cliffless.graph import primitives as p
from cliffless.graph.formula import FLOAT32
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.recorder import constant
from cliffless.passes.rewriting import Rewriter, rewrite

_FLOAT16 = np.dtype(np.float16)
_WIDENING = p.Map(formula.cast(formula.operand(0, _FLOAT16), FLOAT32))
_NARROWING = p.Map(formula.cast(formula.operand(0, FLOAT32), _FLOAT16))


def _only_moves(primitive: p.Primitive) -> bool:
    if isinstance(primitive, p.Scatter):
        return primitive.operation is None
    return isinstance(primitive, (*p.VIEWS, p.Concat, p.Pad, p.Gather, p.GatherElements))


def _before_widening(builder: Rewriter, value: Value) -> Value | None:
    node = builder.producer(value)
    return node.inputs[0] if node and node.primitive == _WIDENING else None


def _as_halves(builder: Rewriter, value: Value) -> Value | None:
    """The float16 value that holds the same numbers, if one is at hand. Indices stay as they are."""
    if value.dtype != FLOAT32:
        return value
    if value.constant is not None and value.constant.size == 1:
        with np.errstate(over="ignore"):
            half = value.constant.astype(_FLOAT16)
        return constant(half) if half == value.constant else None
    return _before_widening(builder, value)


def _worth_passing(graph: Graph) -> set[Value]:
    """The results of gathers, which read only a part, and of moves that lead only to those or to a narrowing."""
    readers = graph.readers()
    found: set[Node | None] = set()
    results = set()
    for node in reversed(graph.nodes):
        is_end = node.primitive == _NARROWING or isinstance(node.primitive, p.Gather | p.GatherElements)
        if is_end or (_only_moves(node.primitive) and found.issuperset(readers.get(node.output, ()))):
            found.add(node)
            results.add(node.output)
    return results


def move_halves(graph: Graph) -> Graph:
    """Widening sinks below the nodes that only move elements, and vanishes where it meets a narrowing."""
    if all(node.primitive != _WIDENING for node in graph.nodes):
        return graph
    worth_passing = _worth_passing(graph)

    def sink(builder: Rewriter, node: Node) -> Value | None:
        if node.output not in worth_passing or not any(_before_widening(builder, value) for value in node.inputs):
            return None
        inputs = [half for value in node.inputs if (half := _as_halves(builder, value))]
        if len(inputs) < len(node.inputs):
            return None
        if node.primitive == _NARROWING:
            return inputs[0]
        return builder.cast(builder.emit(node.primitive, inputs, node.output.shape, _FLOAT16), FLOAT32)

    return rewrite(graph, sink)
