"""Puts formulas into the stores of the kernels before them."""

from __future__ import annotations

from collections.abc import Callable

from cliffless.graph import formula as formulas
from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node, Value
from cliffless.passes.rewriting import Rewriter, merged, rewrite

HEADS = (p.Convolution, p.TransposedConvolution, p.MatMul, p.StoredMatMul, p.Pool, p.Softmax, p.Normalize)


def _fits_a_matrix(operand: Value, result: Value) -> bool:
    """Whether the operand is one number, or varies with the result's pixels, its channels, or both."""
    pixels, channels = operand.shape[:-1], operand.shape[-1]
    return (pixels == result.shape[:-1] or set(pixels) <= {1}) and channels in (1, result.shape[-1])


def _takes(head: Node, following: Node) -> bool:
    return isinstance(head.primitive, HEADS) and all(_fits_a_matrix(x, following.output) for x in following.inputs)


def fuse_epilogues(graph: Graph) -> Graph:
    return fuse_where(graph, _takes)


def fuse_where(graph: Graph, takes: Callable[[Node, Node], bool]) -> Graph:
    """`takes` says whether a node's kernel can apply the map that follows it."""
    order = {value: position for position, node in enumerate(graph.nodes) for value in node.outputs}

    def fuse(builder: Rewriter, node: Node) -> Value | None:
        if not isinstance(node.primitive, p.Map):
            return None
        heads = [
            head
            for value in node.inputs
            if builder.reads[value] == 1 and value.shape == node.output.shape and (head := builder.producer(value))
            if takes(head, node)
        ]
        if not heads:
            return None
        head = max(heads, key=lambda head: order[head.output])
        arranged = [head.output, *(value for value in node.inputs if value is not head.output)]
        epilogue = node.primitive.formula.substitute(
            [formulas.operand(arranged.index(v), v.dtype) for v in node.inputs]
        )
        builder.sources = merged(head.sources, node.sources)
        result = Value(node.output.dtype, node.output.shape, node.output.name)
        builder.record(p.Fused(head.primitive, len(head.inputs), epilogue), [*head.inputs, *arranged[1:]], [result])
        return result

    return rewrite(graph, fuse)
