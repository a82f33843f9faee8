"""Groups neighbouring layers into one node wherever a kernel offers to run them together."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node
from cliffless.graph.sizes import nominal
from cliffless.passes.rewriting import merged
from cliffless.plan.task import Task
from cliffless.plan.views import View

_LONGEST = 3


def chain(nodes: list[Node]) -> Node:
    """In profiles, the main node is the convolution of most groups, as the others are scheduled around it."""
    inputs = nodes[0].inputs[0], *(value for node in nodes for value in node.inputs[1:])
    main = max(nodes, key=lambda node: head.groups if isinstance(head := _head(node), p.Convolution) else 0)
    return Node(
        p.Chain(tuple(nodes)), inputs, nodes[-1].outputs, merged(main.sources, *(node.sources for node in nodes))
    )


def _head(node: Node) -> p.Primitive:
    return node.primitive.head if isinstance(node.primitive, p.Fused) else node.primitive


def form_chains(graph: Graph, new_task: Callable[[p.Primitive, Sequence[View], View], Task]) -> Graph:
    readers = graph.readers()

    def follower(node: Node) -> Node | None:
        reader, *others = readers.get(node.output, [None])
        if others or reader is None or node.output in reader.inputs[1:]:
            return None
        return reader if isinstance(_head(reader), p.Convolution | p.Pool) else None

    def is_offered(node: Node) -> bool:
        views = [
            View.new(x.shape, x.dtype) if x.constant is None else View.of_constant(x.constant) for x in node.inputs
        ]
        task = new_task(node.primitive, views, View.new(node.output.shape, node.output.dtype))
        return any(math.isfinite(cost) for cost, _ in task.candidates())

    def offers(node: Node) -> Iterator[Node]:
        """The chains that may begin here, longest first."""
        members = [node]
        while len(members) < _LONGEST and (following := follower(members[-1])):
            members.append(following)
        return filter(is_offered, (chain(members[:length]) for length in range(len(members), 1, -1)))

    def ends_well(found: Node) -> bool:
        """A layer that widens had better begin the next chain, which then keeps its output from memory."""
        assert isinstance(found.primitive, p.Chain)
        last = found.primitive.nodes[-1]
        return nominal(last.output.count) <= nominal(last.inputs[0].count) or next(offers(last), None) is None

    becomes: dict[Node, Node | None] = {}
    for node in graph.nodes:
        if node in becomes or not node.inputs or not isinstance(_head(node), p.Convolution | p.Map):
            continue
        if found := next(filter(ends_well, offers(node)), None):
            assert isinstance(found.primitive, p.Chain)
            becomes |= dict.fromkeys(found.primitive.nodes) | {found.primitive.nodes[-1]: found}
    return replace(graph, nodes=tuple(kept for node in graph.nodes if (kept := becomes.get(node, node))))
