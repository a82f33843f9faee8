"""Refuses the tensors that indices of 32 bits cannot reach."""

from __future__ import annotations

from dataclasses import replace

from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.model import Graph, Node, SourceNode
from cliffless.graph.sizes import Dim

MOST_ELEMENTS = 2**31 - 2**16  # which leaves room for the end of a block
_MESSAGE = f"a tensor of {{}} elements is past the GPU's limit of {MOST_ELEMENTS:,}; use smaller inputs, or the CPU"


def limit_tensors(graph: Graph) -> Graph:
    counts: dict[Dim, tuple[SourceNode, ...]] = {}
    for node in graph.nodes:
        for value in (*node.inputs, *node.outputs):
            counts.setdefault(value.count, node.sources)
    checks = [
        Node(p.Require(fits, _MESSAGE, (count,)), (), (), sources)
        for count, sources in counts.items()
        if (fits := sizes.at_most(count, MOST_ELEMENTS)) != 1
    ]
    return replace(graph, nodes=(*graph.nodes, *checks))
