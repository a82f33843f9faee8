"""Turns wide max pools into a cascade of narrow ones."""

from __future__ import annotations

from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node, Value
from cliffless.passes.rewriting import Rewriter, rewrite


def _reach(primitive: p.Primitive) -> int | None:
    """For a max pool that keeps the image's size and is centred and square, how far it looks each way."""
    if not isinstance(primitive, p.Pool) or primitive.operation != "max":
        return None
    window = primitive.window
    reach = primitive.window.size[0] // 2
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
            result = pooled[image, reach]
            done = reach
        return result

    return rewrite(graph, cascade)
