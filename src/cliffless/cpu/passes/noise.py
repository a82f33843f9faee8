"""Chooses the bfloat16 convolutions that may take Winograd's large patches.

Those need half the multiplications of small ones, and typically have twice the rounding error. The variances of a
network's layers add up. So if a third of its layers take them, its error grows by less than half.
"""

from __future__ import annotations

from dataclasses import replace

from cliffless.cpu.passes.chaining import NewTask, task_of
from cliffless.graph import primitives as p
from cliffless.graph.formula import BFLOAT16
from cliffless.graph.model import Graph, Node
from cliffless.passes.storage import head_of

_LAYERS_TO_A_NOISY_ONE = 3
_SHALLOW = 4  # layers that do not count, since in so few the error of a single one shows


def _is_layer(node: Node) -> bool:
    return isinstance(head_of(node), p.Convolution | p.MatMul) and node.inputs[1].dtype == BFLOAT16


def _noisy(node: Node) -> Node | None:
    """The node with leave to be noisy, if it is a convolution with a window."""
    head = head_of(node)
    if not isinstance(head, p.Convolution) or max(head.window.size) == 1:
        return None
    head = replace(head, may_be_noisy=True)
    return replace(node, primitive=replace(node.primitive, head=head) if isinstance(node.primitive, p.Fused) else head)


def allow_noise(graph: Graph, new_task: NewTask) -> Graph:
    """Gives the leave to the layers that save the most time by it."""

    def cycles(node: Node) -> int:
        least, _ = task_of(node, new_task).candidates()[0]
        return least

    layers = list(filter(_is_layer, graph.nodes))
    allowance = (len(layers) - _SHALLOW) // _LAYERS_TO_A_NOISY_ONE
    if allowance <= 0:
        return graph
    offers = {node: noisy for node in layers if (noisy := _noisy(node))}
    savings = {node: cycles(node) - cycles(noisy) for node, noisy in offers.items()}
    best = sorted(savings, key=savings.__getitem__, reverse=True)[:allowance]
    chosen = {node: offers[node] for node in best if savings[node] > 0}
    return replace(graph, nodes=tuple(chosen.get(node, node) for node in graph.nodes))
