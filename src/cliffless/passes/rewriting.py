"""The frame of a pass that replaces nodes one at a time."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.graph.model import Graph, Node, SourceNode, Value

Pass = Callable[[Graph], Graph]
P = TypeVar("P", bound=p.Primitive)


class Rewriter(Builder):
    """A builder that can look back at the graph so far."""

    def __init__(self, graph: Graph):
        super().__init__()
        self.reads = Counter({value: len(readers) for value, readers in graph.readers().items()})
        self._producers: dict[Value, Node] = {}
        self._indexed = 0

    def producer(self, value: Value) -> Node | None:
        for node in self.nodes[self._indexed :]:
            self._producers.update(dict.fromkeys(node.outputs, node))
        self._indexed = len(self.nodes)
        return self._producers.get(value)

    def made_by(self, value: Value, kind: type[P], *, only_here: bool = False) -> tuple[P, Node] | None:
        """The primitive and node that make `value`, if of this kind, and if asked only where nothing else reads it."""
        node = self.producer(value)
        if node is None or not isinstance(node.primitive, kind) or (only_here and self.reads[value] > 1):
            return None
        return node.primitive, node


def merged(*groups: tuple[SourceNode, ...]) -> tuple[SourceNode, ...]:
    return tuple(dict.fromkeys(itertools.chain(*groups)))


def rewrite(graph: Graph, rule: Callable[[Rewriter, Node], Value | None]) -> Graph:
    """Offers each node with one output to `rule`, which builds a value of the same shape to replace it, or declines."""
    builder = Rewriter(graph)
    replacements: dict[Value, Value] = {}
    for node in graph.nodes:
        inputs = tuple(replacements.get(value, value) for value in node.inputs)
        node = Node(node.primitive, inputs, node.outputs, node.sources)  # several times as fast as `replace`
        builder.sources = node.sources
        result = rule(builder, node) if len(node.outputs) == 1 else None
        if result is None:
            builder.nodes.append(node)
        else:
            replacements[node.output] = result
            builder.reads[result] += builder.reads[node.output]
    return builder.finish(graph.inputs, [replacements.get(value, value) for value in graph.outputs])


def everywhere(transform: Pass, graph: Graph) -> Graph:
    """Applies a pass to a graph and to all its subgraphs."""

    def descend(node: Node) -> Node:
        match node.primitive:
            case p.If(if_true, if_false):
                return replace(node, primitive=p.If(everywhere(transform, if_true), everywhere(transform, if_false)))
            case p.Loop(body) as loop:
                return replace(node, primitive=replace(loop, body=everywhere(transform, body)))
        return node

    return transform(replace(graph, nodes=tuple(map(descend, graph.nodes))))
