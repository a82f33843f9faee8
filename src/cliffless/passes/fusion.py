"""Joins chains of maps into one formula, and puts formulas into the stores of the kernels before them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from cliffless.graph import formula as formulas
from cliffless.graph import primitives as p
from cliffless.graph.formula import Formula
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.sizes import nominal
from cliffless.passes.identities import cheapen
from cliffless.passes.rewriting import Rewriter, merged, rewrite

MOST_FUSED_MAPS = 48  # bounds a kernel's length, and so its compile time
HEADS = (p.Convolution, p.TransposedConvolution, p.MatMul, p.Pool, p.Softmax, p.Normalize)


def _join(members: Sequence[Node]) -> Node:
    """One map for several, given in the order in which they run."""
    terms: dict[Value, Formula] = {}
    inputs: list[Value] = []
    for node in members:
        for value in node.inputs:
            if value in terms:
                continue
            if value.constant is not None and value.constant.size == 1:
                terms[value] = formulas.literal(value.constant.item(), value.dtype)
            else:
                terms[value] = formulas.operand(len(inputs), value.dtype)
                inputs.append(value)
        assert isinstance(node.primitive, p.Map)
        terms[node.output] = node.primitive.formula.substitute([terms[value] for value in node.inputs])
    primitive = p.Map(cheapen(terms[members[-1].output]))
    return Node(primitive, tuple(inputs), members[-1].outputs, merged(*(node.sources for node in members)))


def _spreads(node: Node, later: Node) -> bool:
    """Whether the later map would compute each element several times. Free sizes that look alike rarely differ."""
    pairs = zip(node.output.shape, later.output.shape, strict=True)
    return any(size != full and (size == 1 or nominal(size) != nominal(full)) for size, full in pairs)


def fuse_maps(graph: Graph) -> Graph:
    """A map joins a later one of its shape if all of its readers have."""
    readers = graph.readers()
    last_of: dict[Node | None, Node] = {}
    groups: dict[Node, list[Node]] = {}
    for node in reversed(graph.nodes):
        if isinstance(node.primitive, p.Map):
            last, *others = {last_of.get(reader) for reader in readers.get(node.output, [None])}
            if others or last is None or _spreads(node, last) or len(groups[last]) >= MOST_FUSED_MAPS:
                last = node
            last_of[node] = last
            groups.setdefault(last, []).append(node)
    nodes = [
        _join(groups[node][::-1]) if node in groups else node for node in graph.nodes if last_of.get(node, node) is node
    ]
    return replace(graph, nodes=tuple(nodes))


def _fits_a_matrix(operand: Value, result: Value) -> bool:
    """Whether the operand is one number, or varies with the result's pixels, its channels, or both."""
    pixels, channels = operand.shape[:-1], operand.shape[-1]
    return (pixels == result.shape[:-1] or set(pixels) <= {1}) and channels in (1, result.shape[-1])


def fuse_epilogues(graph: Graph) -> Graph:
    order = {value: position for position, node in enumerate(graph.nodes) for value in node.outputs}

    def fuse(builder: Rewriter, node: Node) -> Value | None:
        if not isinstance(node.primitive, p.Map):
            return None
        heads = [
            head
            for value in node.inputs
            if builder.reads[value] == 1 and value.shape == node.output.shape and (head := builder.producer(value))
            if isinstance(head.primitive, HEADS)
        ]
        if not heads or not all(_fits_a_matrix(value, node.output) for value in node.inputs):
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
