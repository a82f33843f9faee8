"""Joins chains of maps into one formula."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from cliffless.graph import formula as formulas
from cliffless.graph import primitives as p
from cliffless.graph.formula import Formula
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.sizes import nominal
from cliffless.passes.identities import cheapen
from cliffless.passes.rewriting import merged

MOST_FUSED_MAPS = 48  # bounds a kernel's length, and so its compile time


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
    """Joins a map to a later one of the same shape, if all of its readers have been joined to that one."""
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
    kept = [node for node in graph.nodes if last_of.get(node, node) is node]  # a group takes its last member's place
    nodes = [_join(groups[node][::-1]) if node in groups else node for node in kept]
    return replace(graph, nodes=tuple(nodes))
