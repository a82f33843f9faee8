"""Computes once what a graph asks for several times, such as the mask that every layer of a transformer builds."""

from __future__ import annotations

from collections.abc import Hashable

from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node, Value
from cliffless.passes.rewriting import Rewriter, rewrite

_MOST_COMPARED_BYTES = 512  # larger constants are equal only if they are one value
# Each reader of a quantised tensor is given its own `Dequantize`, so that it can take the integers instead.
_KEPT_APART = (p.Host, p.If, p.Loop, p.Dequantize)


def _identity(value: Value) -> Hashable:
    if value.constant is not None and value.constant.nbytes <= _MOST_COMPARED_BYTES:
        return value.dtype, value.shape, value.constant.tobytes()
    return value


def merge_duplicates(graph: Graph) -> Graph:
    known: dict[Hashable, Value] = {}

    def earlier(_: Rewriter, node: Node) -> Value | None:
        if isinstance(node.primitive, _KEPT_APART):
            return None
        key = node.primitive, node.output.dtype, node.output.shape, *map(_identity, node.inputs)
        first = known.setdefault(key, node.output)
        return None if first is node.output else first

    return rewrite(graph, earlier)
