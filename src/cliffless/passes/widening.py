"""Widens the stored weights that no kernel of the back end took as they are."""

from __future__ import annotations

from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.widening import widened_constant
from cliffless.passes.rewriting import Rewriter, rewrite


def widen_weights(graph: Graph) -> Graph:
    """Leaves no `Widen` in the graph. Every back end runs it, before the passes that look for constant weights."""
    folded: set[Value] = set()

    def widen(builder: Rewriter, node: Node) -> Value | None:
        if isinstance(node.primitive, p.Widen):
            result = widened_constant(node)
            builder.folding_allowance += 8 * result.dtype.itemsize * builder.static(result.count, "a matrix's size")
        elif folded.isdisjoint(node.inputs) or isinstance(node.primitive, p.Host | p.If | p.Loop):
            return None
        else:
            result = builder.emit(node.primitive, node.inputs, node.output.shape, node.output.dtype)
        if result.constant is not None:
            folded.add(result)
        return result

    return rewrite(graph, widen)
