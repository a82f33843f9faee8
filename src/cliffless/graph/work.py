"""How much work a node is, where no size of the run has a part in that."""

from __future__ import annotations

import math
from dataclasses import fields

from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.sizes import Size, nominal

# Work is counted in multiply-adds of a product, and any other operation on one element takes about this many.
ELEMENT_WORK = 32
_NODE_WORK = 2**10  # to start one, which counts in a long loop
_NUMERIC_HOST_STEPS = ("determinant", "inverse", "fourier_transform")
_RANDOM_HOST_STEPS = ("random_uniform", "random_normal")


def is_repeatable(node: Node) -> bool:
    """Whether equal inputs always give equal numbers, whatever the sizes of the run."""
    if not node.outputs or any(_has_size(value.shape) for value in (*node.inputs, *node.outputs)):
        return False
    match node.primitive:
        case p.Host(function, attributes):
            is_seeded = function in _RANDOM_HOST_STEPS and attributes["seed"] is not None
            return is_seeded or function in _NUMERIC_HOST_STEPS
        case p.If() | p.Loop():
            return all(is_repeatable(inner) for graph in subgraphs(node) for inner in graph.nodes)
    return not _has_size(node.primitive)


def _has_size(attribute: object) -> bool:
    if isinstance(attribute, Size):
        return True
    if isinstance(attribute, tuple):
        return any(map(_has_size, attribute))
    if isinstance(attribute, p.Primitive | p.Window):
        return _has_size(tuple(getattr(attribute, field.name) for field in fields(attribute)))  # type: ignore[arg-type]
    return False


def subgraphs(node: Node) -> tuple[Graph, ...]:
    match node.primitive:
        case p.If(if_true, if_false):
            return if_true, if_false
        case p.Loop(body):
            return (body,)
    return ()


def work_of(node: Node) -> float:
    """Of a repeatable node. It is infinite for a loop whose most trips are not a constant."""
    inner = sum(work_of(each) for graph in subgraphs(node) for each in graph.nodes)
    if isinstance(node.primitive, p.Loop):
        trips = node.inputs[0].constant
        copies = ELEMENT_WORK * sum(map(_count, node.primitive.body.outputs))
        return math.inf if trips is None else max(int(trips), 1) * (_NODE_WORK + inner + copies)
    if isinstance(node.primitive, p.VIEWS):
        return _NODE_WORK + _count(node.output)
    elements = max(map(_count, (*node.inputs, *node.outputs)))
    return _NODE_WORK + inner + ELEMENT_WORK * elements + _inner_loops(node.primitive, node, elements)


def _inner_loops(primitive: p.Primitive, node: Node, elements: int) -> int:
    """The work that goes beyond one operation for each element."""
    results = _count(node.outputs[0])
    shapes = [tuple(map(nominal, value.shape)) for value in node.inputs]
    match primitive:
        case p.Fused(head):
            return _inner_loops(head, node, elements)
        case p.MatMul():
            return results * shapes[0][-1]
        case p.Convolution():
            return results * math.prod(shapes[1][:-1])
        case p.TransposedConvolution():
            return math.prod(shapes[0][:-1]) * math.prod(shapes[1]) + results * math.prod(shapes[1][:-1])
        case p.Attention():
            scores = math.prod(map(nominal, node.output.shape[:-1])) * shapes[2][-2]
            return scores * (shapes[0][-1] + shapes[2][-1] + ELEMENT_WORK)
        case p.Pool(_, window):
            return ELEMENT_WORK * results * math.prod(window.size)
        case p.Resample():
            return ELEMENT_WORK * results * shapes[1][1]
        case p.Suppress():
            return ELEMENT_WORK * results * shapes[0][1]
        case p.Rank() | p.Host("fourier_transform"):
            return ELEMENT_WORK * elements * elements.bit_length()
        case p.Host("determinant" | "inverse"):
            return 4 * elements * shapes[0][-1]
    return 0


def _count(value: Value) -> int:
    return nominal(value.count)
