"""Pairs an engine's layers with the operators of a TFLite model, which have no names for an engine to keep."""

import re

from cliffless.measure.inputs.graph import ModelGraph
from cliffless.measure.records import Layer

# For each family of operators, how the model and the engines spell its members.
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


def align_by_order(layers: list[Layer], graph: ModelGraph) -> None:
    """Pair the layers and the nodes of each family in order, if as many ran as the model has."""
    for family in _FAMILIES:
        nodes = [node for node in graph.nodes if _family(node.op) == family]
        members = _in_model_order([layer for layer in layers if _family(layer.op) == family])
        if len(nodes) != len(members):
            continue
        pairs = list(zip(members, nodes))
        if all(_is_depthwise(layer) for layer, node in pairs if "DEPTHWISE" in node.op):
            for layer, node in pairs:
                layer.nodes = [node.name]


def _family(op: str) -> str | None:
    return next((name for name, pattern in _FAMILIES.items() if re.search(pattern, op, re.IGNORECASE)), None)


def _in_model_order(layers: list[Layer]) -> list[Layer]:
    """OpenVINO may run branches in another order, but it numbers its nodes as it reads them."""
    if all(re.fullmatch(r"[A-Z][a-z]\w*_\d+", layer.name) for layer in layers):
        return sorted(layers, key=lambda layer: int(layer.name.rpartition("_")[2]))
    return layers


def _is_depthwise(layer: Layer) -> bool:
    return bool(re.search("DEPTHWISE|DWConv|GroupConv", layer.op + layer.kernel))
