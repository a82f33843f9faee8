"""Rewrites of convolutions and pools."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node, Value
from cliffless.passes.rewriting import Rewriter, merged, rewrite


def _absorb(builder: Rewriter, node: Node) -> Value | None:
    if not isinstance(node.primitive, p.Convolution) or not (made := builder.made_by(node.inputs[0], p.Pad)):
        return None
    pad, (image, fill) = made[0], made[1].inputs
    own_fill = node.inputs[2].constant if len(node.inputs) > 2 else np.zeros(())
    if fill.constant is None or own_fill is None or fill.constant != own_fill:
        return None
    if {pad.before[0], pad.before[-1], pad.after[0], pad.after[-1]} != {0}:
        return None
    window = node.primitive.window
    before = tuple(a + b for a, b in zip(window.before, pad.before[1:]))
    after = tuple(a + b for a, b in zip(window.after, pad.after[1:]))
    builder.sources = merged(node.sources, made[1].sources)
    primitive = replace(node.primitive, window=replace(window, before=before, after=after))
    return builder.emit(primitive, [image, *node.inputs[1:]], node.output.shape, node.output.dtype)


def absorb_padding(graph: Graph) -> Graph:
    """A border of zeros before a convolution becomes that convolution's padding."""
    return rewrite(graph, _absorb)


def _reach(primitive: p.Primitive) -> int | None:
    """For a max pool that keeps the image's size and is centred and square, how far it looks each way."""
    if not isinstance(primitive, p.Pool) or primitive.operation != "max":
        return None
    window, reach = primitive.window, primitive.window.size[0] // 2
    centred = {*window.before, *window.after} == {reach} and set(window.size) == {2 * reach + 1}
    return reach if centred and {*window.strides, *window.dilations} == {1} and reach > 1 else None


def cascade_max_pools(graph: Graph) -> Graph:
    """Max pools of one image, such as 5, 9 and 13 wide, each start from the next smaller, and go an axis at a time."""
    reaches: dict[Value, set[int]] = {}
    for node in graph.nodes:
        if reach := _reach(node.primitive):
            reaches.setdefault(node.inputs[0], set()).add(reach)
    siblings = {node.output: sorted(reaches[node.inputs[0]]) for node in graph.nodes if _reach(node.primitive)}
    pooled: dict[tuple[Value, int], Value] = {}

    def widen(builder: Rewriter, x: Value, reach: int) -> Value:
        ones = (1,) * (x.rank - 2)
        for axis in range(len(ones)):
            pads = tuple(reach * (index == axis) for index in range(len(ones)))
            window = p.Window(tuple(2 * pad + 1 for pad in pads), ones, ones, pads, pads)
            x = builder.emit(p.Pool("max", window), [x], x.shape, x.dtype)
        return x

    def cascade(builder: Rewriter, node: Node) -> Value | None:
        if not (wanted := _reach(node.primitive)):
            return None
        image = result = node.inputs[0]
        done = 0
        for reach in siblings[node.output][: siblings[node.output].index(wanted) + 1]:
            if (image, reach) not in pooled:
                pooled[image, reach] = widen(builder, result, reach - done)
            result, done = pooled[image, reach], reach
        return result

    return rewrite(graph, cascade)
