"""Turns wide max pools into a cascade of narrow ones."""

from __future__ import annotations

from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node, Value
from cliffless.passes.rewriting import Rewriter, rewrite

_FEW_CHANNELS = (1, 2, 3)


def _reach(primitive: p.Primitive) -> int | None:
    """For a max pool that keeps the image's size and is centred and square, how far it looks each way."""
    if not isinstance(primitive, p.Pool) or primitive.operation != "max":
        return None
    window = primitive.window
    reach = primitive.window.size[0] // 2
    centred = {*window.before, *window.after} == {reach} and set(window.size) == {2 * reach + 1}
    return reach if centred and {*window.strides, *window.dilations} == {1} and reach > 1 else None


def _suits_planes(image: Value, producer: Node | None) -> bool:
    """Whether the planar kernel is likely to take it, which goes an axis at a time by itself."""
    return image.shape[-1] in _FEW_CHANNELS or (producer is not None and isinstance(producer.primitive, p.Transpose))


def cascade_max_pools(graph: Graph) -> Graph:
    """Max pools of one image, such as 5, 9 and 13 wide, each start from the next smaller, and go an axis at a time."""
    producers = graph.producers()
    reaches: dict[Value, set[int]] = {}
    siblings: dict[Value, set[int]] = {}
    for node in graph.nodes:
        if (reach := _reach(node.primitive)) and not _suits_planes(node.inputs[0], producers.get(node.inputs[0])):
            siblings[node.output] = reaches.setdefault(node.inputs[0], set())
            siblings[node.output].add(reach)
    pooled: dict[tuple[Value, int], Value] = {}

    def widen(builder: Rewriter, x: Value, reach: int) -> Value:
        ones = (1,) * (x.rank - 2)
        for axis in range(len(ones)):
            pads = tuple(reach * (index == axis) for index in range(len(ones)))
            window = p.Window(tuple(2 * pad + 1 for pad in pads), ones, ones, pads, pads)
            x = builder.emit(p.Pool("max", window), [x], x.shape, x.dtype)
        return x

    def cascade(builder: Rewriter, node: Node) -> Value | None:
        if not (wanted := _reach(node.primitive)) or node.output not in siblings:
            return None
        image = result = node.inputs[0]
        done = 0
        for reach in sorted(each for each in siblings[node.output] if each <= wanted):
            if (image, reach) not in pooled:
                pooled[image, reach] = widen(builder, result, reach - done)
            result = pooled[image, reach]
            done = reach
        return result

    return rewrite(graph, cascade)
