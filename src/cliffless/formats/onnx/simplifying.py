"""The rewrites of an ONNX graph that quantisers count on: weights become initializers, and take in their scales.

They serve only a model that is written back. The compiler's own passes work on primitives.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from cliffless.formats.onnx import messages
from cliffless.formats.onnx.editing import all_graphs
from cliffless.formats.onnx.structure import canonical_domain
from cliffless.formats.onnx.tensors import TensorReader
from cliffless.graph.formula import Array

_FIRST_IR_WITH_DEFAULTS = 4
_USUAL_EPSILON = 1e-5


def simplify(proto: messages.ModelProto) -> None:
    """Rewrites the main graph of a model that holds all its tensors."""
    graph = proto.graph
    if proto.ir_version < _FIRST_IR_WITH_DEFAULTS:  # where every initializer had to be an input too
        stored = {tensor.name for tensor in graph.initializer}
        _remove(graph.input, [value.name in stored for value in graph.input])
        proto.ir_version = _FIRST_IR_WITH_DEFAULTS
    simplifier = _Simplifier(proto)
    _remove(graph.node, [simplifier.absorb(node) for node in graph.node])
    used = {*_uses(proto), *(value.name for value in graph.input)}
    _remove(graph.initializer, [tensor.name not in used for tensor in graph.initializer])
    _remove(graph.value_info, [value.name not in used for value in graph.value_info])


def _remove(field: Any, unwanted: list[bool]) -> None:
    for index in reversed(np.flatnonzero(unwanted).tolist()):
        del field[index]


def _uses(proto: messages.ModelProto) -> Counter[str]:
    """How often each name is read, by nodes and as an output, in subgraphs too."""
    graphs = all_graphs(proto)
    uses = Counter(name for graph in graphs for node in graph.node for name in node.input)
    uses.update(value.name for graph in graphs if isinstance(graph, messages.GraphProto) for value in graph.output)
    return uses


class _Simplifier:
    def __init__(self, proto: messages.ModelProto):
        self._graph = proto.graph
        self._uses = _uses(proto)
        self._outputs = {value.name for value in proto.graph.output}
        fed = {value.name for value in proto.graph.input}
        self._constants = {tensor.name: tensor for tensor in proto.graph.initializer if tensor.name not in fed}
        self._convolutions: dict[str, messages.NodeProto] = {}  # by their output
        self._names = {*self._uses, *fed, *self._constants}
        self._names.update(name for graph in all_graphs(proto) for node in graph.node for name in node.output)

    def absorb(self, node: messages.NodeProto) -> bool:
        """Whether an initializer or an earlier convolution now does this node's work."""
        if canonical_domain(node.domain) or len(node.output) != 1:
            return False
        if node.op_type == "Conv":
            self._convolutions[node.output[0]] = node
        return self._fold_constant(node) or self._fold_into_convolution(node)

    def _array(self, name: str) -> Array:
        return TensorReader(None).read(self._constants[name])[0]

    def _is_float(self, name: str) -> bool:
        return name in self._constants and self._constants[name].data_type == messages.TensorProto.FLOAT

    def _store(self, name: str, tensor: messages.TensorProto) -> None:
        self._constants[name] = stored = self._graph.initializer.add()
        stored.CopyFrom(tensor)
        stored.name = name

    def _store_floats(self, name: str, array: Array) -> None:
        data = array.astype("<f4").tobytes()
        self._store(name, messages.TensorProto(dims=array.shape, data_type=messages.TensorProto.FLOAT, raw_data=data))

    def _fold_constant(self, node: messages.NodeProto) -> bool:
        name = node.output[0]
        if name in self._outputs or not all(each in self._constants for each in node.input):
            return False
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type == "Constant" and "value" in attributes:
            self._store(name, attributes["value"].t)
        elif node.op_type == "Identity":
            self._store(name, self._constants[node.input[0]])
        elif node.op_type == "Transpose" and self._is_float(node.input[0]):
            order = tuple(attributes["perm"].ints) if "perm" in attributes else None
            self._store_floats(name, self._array(node.input[0]).transpose(order))
        elif node.op_type == "Reshape" and len(node.input) == 2 and self._is_float(node.input[0]):
            shape = self._array(node.input[1])
            if not shape.all():  # a zero has two meanings
                return False
            self._store_floats(name, self._array(node.input[0]).reshape(shape))
        else:
            return False
        return True

    def _fold_into_convolution(self, node: messages.NodeProto) -> bool:
        if node.op_type not in ("BatchNormalization", "Add", "Mul"):
            return False
        operands = list(node.input)
        if node.op_type != "BatchNormalization" and operands[0] in self._constants:
            operands.reverse()
        source, *parameters = operands
        convolution = self._convolutions.get(source)
        if convolution is None or self._uses[source] != 1:
            return False
        stored = list(filter(None, convolution.input[1:]))
        if not all(map(self._is_float, [*stored, *parameters])):
            return False
        weights = self._array(stored[0])
        affine = _scale_and_shift(node, list(map(self._array, parameters)), weights)
        if affine is None:
            return False
        scale, shift = affine
        bias = self._array(stored[1]) if stored[1:] else 0
        names = [self._new_name(f"{node.output[0]}_{role}") for role in ("weights", "bias")]
        self._store_floats(names[0], (weights.T * scale).T)
        self._store_floats(names[1], bias * scale + shift)
        convolution.input[1:] = names
        convolution.output[0] = node.output[0]
        self._convolutions[node.output[0]] = convolution
        return True

    def _new_name(self, wanted: str) -> str:
        while wanted in self._names:
            wanted += "_"
        self._names.add(wanted)
        return wanted


def _scale_and_shift(node: messages.NodeProto, parameters: list[Array], weights: Array) -> tuple[Array, Array] | None:
    """What the node does to each channel of a convolution's output, or None if it does more."""
    channels = len(weights)
    attributes = {attribute.name: attribute for attribute in node.attribute}
    if node.op_type == "BatchNormalization":
        is_training = "training_mode" in attributes and attributes["training_mode"].i
        if is_training or any(each.shape != (channels,) for each in parameters):
            return None
        gain, offset, mean, variance = parameters
        scale = gain / np.sqrt(variance + (attributes["epsilon"].f if "epsilon" in attributes else _USUAL_EPSILON))
        return scale, offset - mean * scale
    [operand] = parameters
    shape = (1,) * (weights.ndim - operand.ndim) + operand.shape
    is_per_channel = len(shape) == weights.ndim and operand.size == shape[1] and shape[1] in (1, channels)
    if attributes or not is_per_channel:  # before opset 7, attributes said how to broadcast
        return None
    values = np.broadcast_to(operand.ravel(), channels)
    return (values, np.zeros_like(values)) if node.op_type == "Mul" else (np.ones_like(values), values)
