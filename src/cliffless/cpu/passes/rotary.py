"""Finds the rotary embedding as PyTorch's models spell it: x * cosines + concat(-second half, first half) * sines."""

from __future__ import annotations

from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.tensors import replaced
from cliffless.passes.matching import arguments, arguments_of
from cliffless.passes.rewriting import Rewriter, merged, rewrite


def _is_half(builder: Rewriter, part: Value, x: Value, which: int) -> bool:
    last = x.rank - 1
    half = x.shape[last] // 2
    wanted = p.Slice(replaced((0,) * x.rank, last, which * half), (1,) * x.rank)
    node = builder.producer(part)
    is_slice = node is not None and node.primitive == wanted and node.inputs[0] is x
    return is_slice and part.shape == replaced(x.shape, last, half)


def _is_quarter_turn(builder: Rewriter, turned: Value, x: Value) -> bool:
    node = builder.producer(turned)
    if node is None or node.primitive != p.Concat(x.rank - 1) or len(node.inputs) != 2 or turned.shape != x.shape:
        return False
    negated, first = node.inputs
    seconds = [second for (second,) in arguments(builder, negated, "neg")]
    return _is_half(builder, first, x, 0) and any(_is_half(builder, second, x, 1) for second in seconds)


def recognize_rotations(graph: Graph) -> Graph:
    def recognize(builder: Rewriter, node: Node) -> Value | None:
        if node.output.dtype.kind != "f" or node.output.rank < 2:
            return None
        for straight, across in arguments_of(node, "add"):
            for x, cosines in arguments(builder, straight, "mul"):
                for turned, sines in arguments(builder, across, "mul"):
                    if x.shape[-1] == cosines.shape[-1] == sines.shape[-1] and _is_quarter_turn(builder, turned, x):
                        makers = filter(None, map(builder.producer, (straight, across, turned)))
                        builder.sources = merged(node.sources, *(maker.sources for maker in makers))
                        rotation = p.Rotate(x.shape[-1] // 2, by_feature=True)
                        return builder.emit(rotation, [x, cosines, sines], node.output.shape, x.dtype)
        return None

    return rewrite(graph, recognize)
