"""What the passes that store tensors in a narrower type have in common."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from cliffless.graph import primitives as p
from cliffless.graph.formula import FLOAT32, Formula
from cliffless.graph.model import Graph, Node, Value


def sharing_groups(graph: Graph, is_move: Callable[[Node], bool]) -> list[list[Value]]:
    """Groups of float32 values that moves connect. They may share memory, and so must share a type."""
    groups: dict[Value, list[Value]] = {}
    for node in graph.nodes:
        for value in (*node.inputs, *node.outputs):
            if value.dtype == FLOAT32 and value.constant is None:
                groups.setdefault(value, [value])
        if is_move(node) and node.output in groups:
            for value in (value for value in node.inputs if value in groups):
                smaller, larger = sorted((groups[value], groups[node.output]), key=len)
                if smaller is not larger:
                    larger += smaller
                    groups.update(dict.fromkeys(smaller, larger))
    return list({id(group): group for group in groups.values()}.values())


def downstream(graph: Graph, is_source: Callable[[Node], bool]) -> set[Value]:
    """The outputs of some nodes, and all that is computed from them."""
    found: set[Value] = set()
    for node in graph.nodes:
        if is_source(node) or not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def with_last_step(primitive: p.Primitive, arity: int, step: Formula) -> p.Primitive:
    """The primitive, and then a formula on its float32 result."""
    match primitive:
        case p.Map(formula):
            return p.Map(step.substitute([formula]))
        case p.Fused(epilogue=epilogue):
            return replace(primitive, epilogue=step.substitute([epilogue]))
    return p.Fused(primitive, arity, step)


def head_of(node: Node) -> p.Primitive:
    """The node's primitive, without its epilogue."""
    return node.primitive.head if isinstance(node.primitive, p.Fused) else node.primitive
