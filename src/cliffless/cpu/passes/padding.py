"""Turns what padding is left into concatenation, so that its producer writes inside the border."""

from __future__ import annotations

from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.tensors import replaced
from cliffless.passes.rewriting import Rewriter, rewrite


def _expand(builder: Rewriter, node: Node) -> Value | None:
    if not isinstance(node.primitive, p.Pad):
        return None
    x = node.inputs[0]
    fill = builder.with_rank(node.inputs[1], node.output.rank)
    for axis in reversed(range(x.rank)):
        borders = []
        for width in node.primitive.before[axis], node.primitive.after[axis]:
            borders.append(Value(x.dtype, replaced(x.shape, axis, width)))
            builder.record(p.Broadcast(), [fill], borders[-1:])  # not folded, which would store every element
        if parts := [part for part in (borders[0], x, borders[1]) if part.shape[axis] != 0]:
            shape = replaced(x.shape, axis, node.output.shape[axis])
            x = parts[0] if len(parts) == 1 else builder.emit(p.Concat(axis), parts, shape, x.dtype)
    return x


def expand_padding(graph: Graph) -> Graph:
    return rewrite(graph, _expand)
