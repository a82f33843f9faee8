"""Folds per-channel scales and shifts, such as batch norm, into the weights and the one bias before them."""

from __future__ import annotations

import numpy as np

from cliffless.graph import primitives as p
from cliffless.graph.formula import Array
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.recorder import constant
from cliffless.passes.rewriting import Rewriter, merged, rewrite


def per_channel(node: Node | None) -> tuple[str, Value, Array] | None:
    """(add or mul, x, a vector) if the node is x plus or times a finite constant that varies only by channel."""
    if node is None or not isinstance(node.primitive, p.Map) or node.output.dtype.kind != "f":
        return None
    formula = node.primitive.formula
    if formula.operation not in ("add", "sub", "mul", "div") or any(
        a.operation != "operand" for a in formula.arguments
    ):
        return None
    x, other = (node.inputs[int(argument.number)] for argument in formula.arguments)
    if formula.operation in ("add", "mul") and x.constant is not None:
        x, other = other, x
    if other.constant is None or x.shape != node.output.shape or any(size != 1 for size in other.shape[:-1]):
        return None
    vector = other.constant.reshape(-1)
    with np.errstate(all="ignore"):
        operation, vector = {"sub": ("add", -vector), "div": ("mul", 1 / vector)}.get(
            formula.operation, (formula.operation, vector)
        )
    return (operation, x, vector) if np.isfinite(vector).all() else None


def _fold(builder: Rewriter, node: Node) -> Value | None:
    if (found := per_channel(node)) is None:
        return None
    operation, x, vector = found
    bias, between = None, builder.producer(x)
    if builder.reads[x] == 1 and (earlier := per_channel(between)) and earlier[0] == "add":
        _, x, bias = earlier
    head = builder.producer(x)
    if (
        head is None
        or builder.reads[x] > 1
        or not isinstance(head.primitive, p.MatMul | p.Convolution | p.TransposedConvolution)
    ):
        return None
    weights = head.inputs[1].constant
    if weights is None or (operation == "add" and bias is None):
        return None
    builder.sources = merged(head.sources, between.sources if between else (), node.sources)
    if operation == "mul":
        x = builder.emit(head.primitive, [head.inputs[0], constant(weights * vector)], x.shape, x.dtype)
    return x if bias is None else builder.add(x, constant(bias * vector if operation == "mul" else bias + vector))


def fold_scales_into_weights(graph: Graph) -> Graph:
    return rewrite(graph, _fold)
