"""Decides which values are written straight into a concatenation or a result, so that no step copies them there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.sizes import Dim
from cliffless.graph.tensors import replaced
from cliffless.plan.stages import Stages
from cliffless.plan.views import View

_WRITE_ANYWHERE = (p.Map, p.Gather, p.Concat, p.Convolution, p.Pool, p.Attention, p.Rotate, *p.VIEWS)


def concat_parts(node: Node, whole: View) -> Iterator[tuple[Value, View]]:
    assert isinstance(node.primitive, p.Concat)
    axis = node.primitive.axis
    start: Dim = 0
    for value in node.inputs:
        length = value.shape[axis]
        yield value, whole.sliced(replaced((0,) * value.rank, axis, start), replaced(whole.shape, axis, length))
        start = start + length


def _is_being_padded(node: Node, readers: Sequence[Node | None]) -> bool:
    """Whether a concatenation is read only by another, and by the gathers that make borders for it there."""
    kinds = {type(reader.primitive) if reader else None for reader in readers}
    return isinstance(node.primitive, p.Concat) and kinds == {p.Concat, p.Gather}


def homes(graph: Graph, results: Sequence[View], stages: Stages) -> dict[Value, View]:
    """Where values should be written, found by working backwards from where they end up."""
    producers = graph.producers()
    readers = graph.readers()
    found: dict[Value, View] = {}
    ready: dict[object, int] = {result.buffer: stages.known_in(*result.shape) for result in results}

    def offer(value: Value, view: View | None) -> None:
        node = producers.get(value)
        if view is None or node is None or value in found:
            return
        if max(ready[view.buffer], stages.known_in(view.offset, *view.strides)) > stages.of_node[node]:
            return
        head = node.primitive.head if isinstance(node.primitive, p.Fused) else node.primitive
        flexible = isinstance(head, _WRITE_ANYWHERE) and len(readers.get(value, ())) == 1
        if flexible or _is_being_padded(node, readers.get(value, ())) or view.as_rows():
            found[value] = view

    for value, result in zip(graph.outputs, results):
        offer(value, result)
    for node in reversed(graph.nodes):
        match node.primitive:
            case p.Concat():
                if node.output not in found:
                    found[node.output] = whole = View.new(node.output.shape, node.output.dtype)
                    ready[whole.buffer] = stages.known_in(whole.buffer.size)
                for value, part in concat_parts(node, found[node.output]):
                    offer(value, part)
            case p.Reshape() if node.output in found:
                offer(node.inputs[0], found[node.output].reshaped(node.inputs[0].shape))
            case p.Transpose(order) if node.output in found:
                offer(node.inputs[0], found[node.output].transposed(sorted(range(len(order)), key=order.__getitem__)))
    return found
