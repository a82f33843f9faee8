"""Reorders a pointwise convolution and what is done to its pixels, so that less goes through memory.

Such a convolution treats all pixels alike, and is linear.
"""

from __future__ import annotations

from dataclasses import replace

from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import nominal, product
from cliffless.passes.affine import per_channel
from cliffless.passes.rewriting import Rewriter, merged, rewrite


def _is_pointwise(primitive: p.Primitive) -> bool:
    return isinstance(primitive, p.Convolution) and primitive.is_pointwise


def _moves_whole_pixels(node: Node) -> bool:
    if not isinstance(node.primitive, p.Reshape | p.Transpose | p.Broadcast):
        return False
    keeps_axis = not isinstance(node.primitive, p.Transpose) or node.primitive.order[-1] == node.output.rank - 1
    return keeps_axis and node.inputs[0].rank > 1 and node.inputs[0].shape[-1] == node.output.shape[-1]


def _hoist(builder: Rewriter, node: Node) -> Value | None:
    fused = node.primitive if isinstance(node.primitive, p.Fused) else None
    if not _is_pointwise(fused.head if fused else node.primitive):
        return None
    arity = fused.arity if fused else len(node.inputs)
    (image, weights, *zeros), operands = node.inputs[:arity], node.inputs[arity:]
    moves: list[Node] = []
    while builder.reads[image] <= 1 and (move := builder.producer(image)) and _moves_whole_pixels(move):
        moves, image = [move, *moves], move.inputs[0]
    (depth, columns), kinds = weights.shape[-2:], {type(move.primitive) for move in moves}
    narrows = p.Transpose in kinds and nominal(columns) < nominal(depth)
    if not (narrows or p.Broadcast in kinds) or any(product(value.shape[:-1]) != 1 for value in operands):
        return None
    rows = [builder.with_rank(builder.reshape(value, value.shape[-1:]), image.rank) for value in operands]
    primitive, dtype = replace(fused, head=p.MatMul()) if fused else p.MatMul(), node.output.dtype
    inputs = [image, builder.reshape(weights, (depth, columns)), *zeros, *rows]
    result = builder.emit(primitive, inputs, (*image.shape[:-1], columns), dtype)
    for move in moves:
        builder.sources = move.sources
        result = builder.emit(move.primitive, [result], (*move.output.shape[:-1], columns), dtype)
    return result


def hoist_pointwise_convolutions(graph: Graph) -> Graph:
    """Runs one before nearest upsampling, and one that narrows before pixels are interleaved."""
    return rewrite(graph, _hoist)


def _sum_first(builder: Rewriter, node: Node) -> Value | None:
    if not isinstance(node.primitive, p.Reduce) or node.primitive.operation != "sum":
        return None
    (wide,), axes = node.inputs, node.primitive.axes
    shift = per_channel(builder.producer(wide))
    layer = builder.producer(shift[1] if shift and shift[0] == "add" else wide)
    if layer is None or not _is_pointwise(layer.primitive) or len(layer.inputs) > 2 or wide.rank - 1 in axes:
        return None
    image, weights = layer.inputs
    if 2 * nominal(image.shape[-1]) > nominal(wide.shape[-1]):
        return None
    builder.sources = merged(node.sources, layer.sources)
    sums = builder.emit(layer.primitive, [builder.reduce("sum", image, axes), weights], node.output.shape, wide.dtype)
    if shift is None:
        return sums
    count = builder.cast(builder.scalar(product(wide.shape[axis] for axis in axes)), wide.dtype)
    return builder.add(sums, builder.multiply(count, constant(shift[2])))


def sum_before_widening(graph: Graph) -> Graph:
    """A mean over the pixels of a widening convolution, as in squeeze-and-excitation, is taken over its input."""
    return rewrite(graph, _sum_first)
