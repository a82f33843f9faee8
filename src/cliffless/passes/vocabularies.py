"""Looks up an input's strings as they are fed, where that is all the model does with them.

The strings then need no handles, and the run does not stop for a host step.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from cliffless.graph import primitives as p
from cliffless.graph.model import Model, Node, Value


def look_up_at_inputs(model: Model) -> Model:
    graph = model.graph
    readers = graph.readers()
    ports = list(model.inputs)
    done: set[Node] = set()
    for index, value in enumerate(graph.inputs):
        is_text = ports[index].details.get("codec") == "tensor(string)"
        node = _only_use(value, readers) if is_text else None
        if node and isinstance(node.primitive, p.Host) and node.primitive.function == "look_up":
            details = {"codec": "vocabulary", "keys": node.primitive.attributes["keys"]}
            ports[index] = replace(ports[index], details=details)
            done.add(node)
    nodes = tuple(replace(node, primitive=p.Reshape()) if node in done else node for node in graph.nodes)
    return replace(model, graph=replace(graph, nodes=nodes), inputs=tuple(ports))


def _only_use(value: Value, readers: Mapping[Value, Sequence[Node | None]]) -> Node | None:
    """The one node that reads a value, past any reshapes."""
    while len(nodes := readers.get(value, ())) == 1 and (node := nodes[0]):
        if not isinstance(node.primitive, p.Reshape):
            return node
        value = node.output
    return None
