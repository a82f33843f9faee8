"""Relates an engine's layers to the nodes of the model, from the names that its profiler gives them.

A layer's *anchors* are the nodes that its name or its tensors show to be in it. The other nodes that were fused into
it are then recovered from the graph.
"""

import re
from collections.abc import Iterable, Mapping

from cliffless.measure.analysis.alignment import align_by_order
from cliffless.measure.inputs.graph import ModelGraph, NamedNode
from cliffless.measure.records import Layer

# An engine's own changes of layout compute no node, though they are named after one or write its tensor.
_LAYOUT_OPS = {"ReorderInput", "ReorderOutput", "Reorder", "MemcpyFromHost", "MemcpyToHost"}
_MAIN_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_OPENVINO_OPS = {
    "Convolution": ("Conv",),
    "GroupConvolution": ("Conv",),
    "ConvolutionBackpropData": ("ConvTranspose",),
    "FullyConnected": ("Gemm", "MatMul"),
}
_INVENT_NAMES = (
    "onnxruntime",
    "openvino",
    "litert",
    "onert",
    "armnn",
)  # the engines whose layers are renamed after the model
_SHAPE_OPS = {"Shape", "Size"}
# What an engine adds to the name of an operator for its own variant, as in FusedConv or MatMulInteger.
_DECORATIONS = re.compile(r"^(Fused|QLinear|Nhwc|DynamicQuantize|Q(?=Gemm))+|Integer(ToFloat)?$")


def attribute(layers: list[Layer], graph: ModelGraph, kind: str, fused: Mapping[str, NamedNode]) -> None:
    """Give each layer the model's own node names and operator. `fused` is the engine's graph, where it is known."""
    if kind == "onnxruntime":
        _recover_fusions(layers, [_onnxruntime_anchors(layer, graph, fused) for layer in layers], graph, fused)
    elif kind == "openvino":
        _recover_fusions(layers, [_openvino_anchors(layer, graph) for layer in layers], graph, {})
    elif kind in ("onert", "armnn"):  # these tell an operator's position in the model
        by_position = {name.rpartition("_")[2]: name for name in graph.by_name}
        for layer in layers:
            layer.nodes = [by_position[position] for position in layer.nodes if position in by_position]
    else:
        for layer in layers:
            if not layer.nodes and layer.name in graph.by_name:
                layer.nodes = [layer.name]
    if graph.suffix == ".tflite" and kind in ("openvino", "litert"):
        align_by_order(layers, graph)
    for layer in layers:
        nodes = [graph.by_name[name] for name in layer.nodes if name in graph.by_name]
        if nodes and (kind in _INVENT_NAMES or not layer.op):
            main = _main_node(nodes, layer.op)
            layer.name = main.name
            layer.op = main.op


def _is_variable(node: NamedNode, graph: ModelGraph) -> bool:
    """Nodes inside a branch or loop count as variable."""
    return any(name in graph.variable or name not in graph.producer for name in node.outputs)


def _find(name: str, graph: ModelGraph, tensors_first: bool = False) -> NamedNode | None:
    """Find the node or tensor whose name an engine has added suffixes to."""
    tables = (graph.producer, graph.by_name) if tensors_first else (graph.by_name, graph.producer)
    name = name.removeprefix("fused ")
    separators = [match.start() for match in re.finditer(r"[_/]", name)]
    for end in [len(name), *reversed(separators)]:
        for table in tables:
            if name[:end] in table:
                return table[name[:end]]
    return None


def _model_ops(op: str) -> set[str]:
    """Return the operators of a model that an engine's type of layer may stand for."""
    return {op, _DECORATIONS.sub("", op), *_OPENVINO_OPS.get(op, ())}


def _main_node(nodes: list[NamedNode], op: str) -> NamedNode:
    """Prefer a node of the layer's own type, then one that does heavy work, then any that does not just quantise."""
    wanted = _model_ops(op)
    return min(nodes, key=lambda node: (node.op not in wanted, node.op not in _MAIN_OPS, "uantize" in node.op))


def _onnxruntime_anchors(layer: Layer, graph: ModelGraph, fused: Mapping[str, NamedNode]) -> list[NamedNode]:
    """A layer is named after one node or tensor of it. Failing that, the tensors that it writes and reads tell."""
    if layer.op in _LAYOUT_OPS or (layer.op == "Transpose" and layer.name not in graph.by_name):
        return []
    own = fused.get(layer.name) or NamedNode(layer.name, layer.op, (), ())
    named = _find(layer.name, graph, tensors_first="_nchwc" in layer.name)
    found = [node for node in (named, *map(graph.producer.get, own.outputs)) if node]
    if found:
        return found
    alike = [node for node in graph.nodes if node.op in _model_ops(layer.op)]
    for tensor in own.inputs:
        readers = [node for node in alike if tensor in node.inputs]
        if len(readers) == 1:
            return readers
    return []


def _openvino_anchors(layer: Layer, graph: ModelGraph) -> list[NamedNode]:
    if layer.op in _LAYOUT_OPS:
        return []
    found = [_find(name, graph) for name in [*layer.nodes, layer.name]]
    return [node for node in found if node and _is_variable(node, graph)]


def _recover_fusions(
    layers: list[Layer], anchors: list[list[NamedNode]], graph: ModelGraph, fused: Mapping[str, NamedNode]
) -> None:
    """Start each layer from its anchors, and share out the nodes that are left."""
    owner: dict[str, int] = {}  # for each node that is claimed, the index of its layer
    for index, layer in enumerate(layers):
        names = list(dict.fromkeys(node.name for node in anchors[index]))
        for name in names:
            owner.setdefault(name, index)
        # An engine may split a node into several layers, and then each keeps its name.
        layer.nodes = [name for name in names if owner[name] == index] or names[:1]
    for index, layer in enumerate(layers):
        for node in _fused_before(layer, graph, owner, fused.get(layer.name)):
            owner[node.name] = index
            layer.nodes.append(node.name)
    running_order = {node.name: index for index, node in enumerate(graph.nodes)}
    for layer in layers:
        layer.nodes.sort(key=lambda name: running_order.get(name, 0))
    if graph.suffix == ".onnx":
        _absorb_unclaimed(layers, graph, owner)


def _fused_before(layer: Layer, graph: ModelGraph, owner: Mapping[str, int], own: NamedNode | None) -> list[NamedNode]:
    """Return a layer's nodes that come before its anchors. `own` is the layer in the engine's graph, if known."""
    wanted = _model_ops(layer.op)
    nodes = [graph.by_name[name] for name in layer.nodes]
    has_main_node = any(node.op in wanted for node in nodes)
    may_have_gaps = own is not None and len(nodes) > 1
    if has_main_node and not may_have_gaps:
        return []
    found = _unclaimed_ancestors(nodes, graph, owner, wanted, own.inputs if own else ())
    # Without the engine's graph the walk is a guess, which only finding the main node confirms.
    return found if own or any(node.op in wanted for node in found) else []


def _absorb_unclaimed(layers: list[Layer], graph: ModelGraph, owner: dict[str, int]) -> None:
    """Presume that a node which no layer claims was fused into the last layer that feeds it."""
    for node in graph.nodes:
        feeding = [owner[parent.name] for parent in graph.parents(node) if parent.name in owner]
        if node.name not in owner and feeding and node.op not in _SHAPE_OPS:
            owner[node.name] = max(feeding)
            layers[max(feeding)].absorbed.append(node.name)


def _unclaimed_ancestors(
    nodes: list[NamedNode], graph: ModelGraph, owner: Mapping[str, int], wanted: set[str], stops: Iterable[str]
) -> list[NamedNode]:
    """Walk back from `nodes`, as far as a node of the wanted type or a tensor that the layer is known to read."""
    found: dict[str, NamedNode] = {}
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if node.op in wanted:
            continue
        for parent in graph.parents(node):
            is_free = parent.name not in owner and parent.name not in found
            if is_free and set(parent.outputs).isdisjoint(stops):
                found[parent.name] = parent
                waiting.append(parent)
    return list(found.values())
