"""Relates an engine's layers to the nodes of the model, from the names that its profiler gives them."""

import re
from collections.abc import Iterable, Mapping, Sequence

from cliffless.measure.inputs.graph import ModelGraph, Node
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
_SHAPE_OPS = {"Shape", "Size"}
_DECORATIONS = re.compile(r"^(Fused|QLinear|Nhwc|DynamicQuantize|Q(?=Gemm))+|Integer(ToFloat)?$")


def attribute(layers: list[Layer], source: ModelGraph, kind: str, fused: Mapping[str, Node]) -> None:
    """Give each layer the model's own node names and operator. `fused` is the engine's graph, where it is known."""
    if kind == "onnxruntime":
        _complete_fusions(layers, [_onnxruntime_anchors(layer, source, fused) for layer in layers], source, fused)
    elif kind == "openvino":
        _complete_fusions(layers, [_openvino_anchors(layer, source) for layer in layers], source, {})
    else:
        for layer in layers:
            layer.nodes = layer.nodes or [layer.name] * (layer.name in source.by_name)
    if source.suffix == ".tflite" and kind in ("openvino", "litert"):
        _align_by_order(layers, source)
    for layer in layers:
        nodes = [source.by_name[name] for name in layer.nodes if name in source.by_name]
        if nodes and (kind in ("onnxruntime", "openvino", "litert") or not layer.op):
            main = _main_node(nodes, layer.op)
            layer.name, layer.op = main.name, main.op


def _is_variable(node: Node, source: ModelGraph) -> bool:
    """Nodes inside a branch or loop count as variable."""
    return any(name in source.variable or name not in source.producer for name in node.outputs)


def _find(name: str, source: ModelGraph, tensors_first: bool = False) -> Node | None:
    """Find the node or tensor whose name an engine has added suffixes to."""
    tables = (source.producer, source.by_name) if tensors_first else (source.by_name, source.producer)
    name = name.removeprefix("fused ")
    for end in [len(name), *(match.start() for match in reversed(list(re.finditer(r"[_/]", name))))]:
        for table in tables:
            if name[:end] in table:
                return table[name[:end]]
    return None


def _model_ops(op: str) -> set[str]:
    """Return the operators of a model that an engine's type of layer may stand for."""
    return {op, _DECORATIONS.sub("", op), *_OPENVINO_OPS.get(op, ())}


def _main_node(nodes: list[Node], op: str) -> Node:
    wanted = _model_ops(op)
    return min(nodes, key=lambda node: (node.op not in wanted, node.op not in _MAIN_OPS, "uantize" in node.op))


def _onnxruntime_anchors(layer: Layer, source: ModelGraph, fused: Mapping[str, Node]) -> Sequence[Node | None]:
    """A layer is named after one node or tensor of it. Failing that, the tensors that it writes and reads tell."""
    if layer.op in _LAYOUT_OPS or (layer.op == "Transpose" and layer.name not in source.by_name):
        return []
    own = fused.get(layer.name) or Node(layer.name, layer.op, (), ())
    found = [_find(layer.name, source, tensors_first="_nchwc" in layer.name), *map(source.producer.get, own.outputs)]
    if any(found):
        return found
    alike = [node for node in source.nodes if node.op in _model_ops(layer.op)]
    readers = ([node for node in alike if tensor in node.inputs] for tensor in own.inputs)
    return [nodes[0] for nodes in readers if len(nodes) == 1][:1]


def _openvino_anchors(layer: Layer, source: ModelGraph) -> Sequence[Node | None]:
    found = [] if layer.op in _LAYOUT_OPS else [_find(name, source) for name in [*layer.nodes, layer.name]]
    return [node for node in found if node and _is_variable(node, source)]


def _complete_fusions(
    layers: list[Layer], anchors: list[Sequence[Node | None]], source: ModelGraph, fused: Mapping[str, Node]
) -> None:
    """Start each layer from the nodes that are known to be in it, and recover the rest from the graph."""
    owner: dict[str, int] = {}
    for index, (layer, found) in enumerate(zip(layers, anchors)):
        names = dict.fromkeys(node.name for node in found if node)
        # An engine may split a node into several layers, and then each keeps its name.
        layer.nodes = [name for name in names if owner.setdefault(name, index) == index] or list(names)[:1]
    for index, layer in enumerate(layers):
        wanted, nodes = _model_ops(layer.op), [source.by_name[name] for name in layer.nodes]
        own = fused.get(layer.name)
        if not any(node.op in wanted for node in nodes) or (own and len(nodes) > 1):
            found_before = _unclaimed_ancestors(nodes, source, owner, wanted, own.inputs if own else ())
            for node in found_before if own or any(node.op in wanted for node in found_before) else ():
                owner[node.name] = index
                layer.nodes.append(node.name)
    place = {node.name: index for index, node in enumerate(source.nodes)}
    for layer in layers:
        layer.nodes.sort(key=lambda name: place.get(name, 0))
    for node in source.nodes:
        before = [owner[parent.name] for parent in source.parents(node) if parent.name in owner]
        if node.name not in owner and before and source.suffix == ".onnx" and node.op not in _SHAPE_OPS:
            owner[node.name] = max(before)
            layers[max(before)].absorbed.append(node.name)


def _unclaimed_ancestors(
    nodes: list[Node], source: ModelGraph, owner: Mapping[str, int], wanted: set[str], stops: Iterable[str]
) -> list[Node]:
    """Walk back from `nodes`, as far as a node of the wanted type or a tensor that the layer is known to read."""
    found: dict[str, Node] = {}
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        for parent in [] if node.op in wanted else source.parents(node):
            if parent.name not in owner and parent.name not in found and not set(parent.outputs).intersection(stops):
                found[parent.name] = parent
                waiting.append(parent)
    return list(found.values())


_FAMILIES = {
    "product": r"conv|fully.?connected|matmul|matrix",
    "add": r"add\b",
    "multiply": r"mul(tiply)?\b",
    "max pool": r"max.?pool",
    "average": r"(average|avg).?pool|mean",
    "clamp": r"clamp|relu",
    "reshape": r"reshape",
    "softmax": r"softmax",
    "pad": r"(constant )?pad",
    "resize": r"resize|interpolate",
}


def _family(op: str) -> str | None:
    return next((name for name, pattern in _FAMILIES.items() if re.search(pattern, op, re.IGNORECASE)), None)


def _align_by_order(layers: list[Layer], source: ModelGraph) -> None:
    """TFLite's operators have no names for an engine to keep. Pair those of a family in order, if as many ran."""
    for family in _FAMILIES:
        nodes = [node for node in source.nodes if _family(node.op) == family]
        members = [layer for layer in layers if _family(layer.op) == family]
        # OpenVINO may run branches in another order, but it numbers its nodes as it reads them.
        numbers = [re.fullmatch(r"[A-Z][a-z]\w*_(\d+)", layer.name) for layer in members]
        if all(numbers):
            members.sort(key=lambda layer: int(layer.name.rpartition("_")[2]))
        depthwise = [bool(re.search("DEPTHWISE|DWConv|GroupConv", layer.op + layer.kernel)) for layer in members]
        if len(nodes) == len(members) and all(ran for ran, node in zip(depthwise, nodes) if "DEPTHWISE" in node.op):
            for layer, node in zip(members, nodes):
                layer.nodes = [node.name]
