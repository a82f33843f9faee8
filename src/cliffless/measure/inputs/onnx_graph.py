"""Reads the graph of an ONNX file, and writes pieces of it."""

import math
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from graphlib import CycleError
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import helper

from cliffless.measure.inputs.descriptor import Descriptor, SpatialAxis
from cliffless.measure.inputs.graph import ModelGraph, NamedNode
from cliffless.measure.inputs.onnx_inputs import graph_inputs, value_spec
from cliffless.measure.inputs.onnx_seeding import seed_weights
from cliffless.measure.inputs.specs import Array, Feed

_LARGEST_SINGLE_FILE = 2**30


def read(file: Path) -> "OnnxGraph | None":
    try:
        model = onnx.load(file, "protobuf", load_external_data=False)
        return OnnxGraph(file, model) if model.HasField("graph") else None
    except (DecodeError, CycleError, KeyError):
        return None


class OnnxGraph(ModelGraph):
    suffix = ".onnx"

    def __init__(self, file: Path, model: onnx.ModelProto) -> None:
        self._model = model
        graph = model.graph
        self._renamed = _name_nodes(graph)
        outputs = [value.name for value in graph.output]
        super().__init__(file, graph_inputs(graph), outputs, [_node(node) for node in graph.node])
        _, *bodies = _graphs(graph)
        for body in bodies:
            for node in body.node:
                self.by_name.setdefault(node.name, _node(node))

    def with_named_nodes(self, folder: Path) -> Path:
        if not self._renamed:
            return self.file
        self._save(self._copy(), folder / "named.onnx")
        return folder / "named.onnx"

    def write_static(self, feed: Feed, file: Path) -> None:
        model = self._copy()
        for value in model.graph.input:
            if value.name in feed:
                element = value.type.tensor_type.elem_type
                value.type.CopyFrom(helper.make_tensor_type_proto(element, feed[value.name].shape))
        self._save(model, file)

    def write_probe(self, tensors: Sequence[str], file: Path) -> None:
        model = self._copy()
        needed = self.needed_for(tensors, ())
        del model.graph.node[:], model.graph.output[:]
        model.graph.node.extend(node for node in self._model.graph.node if node.name in needed)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensors)
        self._save(model, file)

    def write_piece(self, names: Collection[str], feeds: Sequence[Feed], seeded: bool, file: Path) -> None:
        entering, leaving = self.border(names)
        inputs = [self._declare(name, feeds) for name in entering]
        piece = self._cut(inputs, leaving)
        onnx.load_external_data_for_model(piece, str(self.file.parent))
        types = self._inferred | _inferred(piece)
        for output in piece.graph.output:
            if output.name in types:
                output.type.CopyFrom(types[output.name].type)
        if seeded:
            seed_weights(list(_graphs(piece.graph)))
        self._save(piece, file)

    def descriptor(self, name: str, feed: Feed) -> str | None:
        node = next((node for node in self._model.graph.node if node.name == name), None)
        if not node or node.op_type != "Conv" or node.input[0] not in feed:
            return None
        batch, channels, *sizes = feed[node.input[0]].shape
        weight_shape = self._known_sizes(node.input[1])
        if len(weight_shape) != len(sizes) + 2:
            return None
        filters, _, *kernel = weight_shape
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        axes = tuple(_convolution_axes(sizes, kernel, attributes))
        return str(Descriptor(attributes.get("group", 1), batch, channels, filters, axes))

    @cached_property
    def _inferred(self) -> dict[str, onnx.ValueInfoProto]:
        return _inferred(self._model)

    def _known_sizes(self, name: str) -> list[int]:
        """Return those of a tensor's sizes that are fixed."""
        for tensor in self._model.graph.initializer:
            if tensor.name == name:
                return list(tensor.dims)
        shape = value_spec(self._inferred[name]).shape if name in self._inferred else None
        return [size for size in shape or () if isinstance(size, int)]

    def _cut(self, inputs: list[onnx.ValueInfoProto], leaving: Sequence[str]) -> onnx.ModelProto:
        """Return a model of only the nodes and weights that compute `leaving` from `inputs`."""
        whole = self._model
        needed = self.needed_for(leaving, [value.name for value in inputs])
        read = {tensor for name in needed for tensor in self.by_name[name].inputs}
        graph = helper.make_graph(
            [node for node in whole.graph.node if node.name in needed],
            "reproducer",
            inputs,
            [onnx.ValueInfoProto(name=name) for name in leaving],
            [tensor for tensor in whole.graph.initializer if tensor.name in read],
            sparse_initializer=[each for each in whole.graph.sparse_initializer if each.values.name in read],
        )
        ir_version = max(whole.ir_version, 4)  # before that, every initializer had to be an input too
        opsets = whole.opset_import
        return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version, functions=whole.functions)

    def _declare(self, name: str, feeds: Sequence[Feed]) -> onnx.ValueInfoProto:
        """An axis that is free in the whole model stays free in the piece, since that may be the cause."""
        arrays = [feed[name] for feed in feeds]
        free = self._free_axes(name, arrays)
        sizes: list[int | str] = []
        for axis, size in enumerate(arrays[0].shape):
            varies = any(array.shape[axis] != size for array in arrays)
            sizes.append(f"{name}_{axis}" if axis in free or varies else size)
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(arrays[0].dtype), sizes)

    def _free_axes(self, name: str, arrays: Sequence[Array]) -> Sequence[int]:
        """Return the axes of an inner tensor that follow the model's free ones: all, where inference cannot tell."""
        if not any(spec.free_axes for spec in self.inputs):
            return ()
        if name in self._inferred:
            spec = value_spec(self._inferred[name])
            if spec.shape is not None and all(spec.accepts(array.shape) for array in arrays):
                return spec.free_axes
        return range(arrays[0].ndim)

    def _copy(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        return model

    def _save(self, model: onnx.ModelProto, file: Path) -> None:
        onnx.load_external_data_for_model(model, str(self.file.parent))
        large = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > _LARGEST_SINGLE_FILE
        weights_file = file.with_suffix(".data")
        weights_file.unlink(missing_ok=True)
        onnx.save(model, file, save_as_external_data=large, location=weights_file.name)


def read_nodes(file: Path) -> dict[str, NamedNode]:
    """Return every node of a file by name, such as those of an engine's own fused graph."""
    graph = onnx.load(file, load_external_data=False).graph
    return {node.name: _node(node) for inner in _graphs(graph) for node in inner.node}


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yield a graph, and then the bodies of its branches and loops at any depth."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _name_nodes(graph: onnx.GraphProto) -> bool:
    """Name the nameless as cliffless's engine does, and tell whether any name changed."""
    changed = False
    for inner in _graphs(graph):
        taken = set()
        for index, node in enumerate(inner.node):
            if not node.name or node.name in taken:
                node.name = f"{node.name or node.op_type}_{index}"
                changed = True
            taken.add(node.name)
    return changed


def _node(node: onnx.NodeProto) -> NamedNode:
    inputs = list(node.input)
    for attribute in node.attribute:
        if attribute.HasField("g"):
            inputs += _captured(attribute.g)
    return NamedNode(node.name, node.op_type, tuple(filter(None, inputs)), tuple(filter(None, node.output)))


def _captured(body: onnx.GraphProto) -> list[str]:
    """Return the tensors that the body of a branch or loop reads from outside it."""
    own = {value.name for value in body.input}
    own.update(tensor.name for tensor in body.initializer)
    own.update(name for node in body.node for name in node.output)
    read = [name for node in body.node for name in _node(node).inputs]
    read += [value.name for value in body.output]
    return [name for name in read if name not in own]


def _inferred(model: onnx.ModelProto) -> dict[str, onnx.ValueInfoProto]:
    try:
        graph = onnx.shape_inference.infer_shapes(model).graph
    except (onnx.shape_inference.InferenceError, ValueError):
        graph = model.graph
    return {value.name: value for value in (*graph.value_info, *graph.output, *graph.input) if value.HasField("type")}


def _convolution_axes(sizes: Sequence[int], kernel: Sequence[int], attributes: dict[str, Any]) -> Iterator[SpatialAxis]:
    rank = len(sizes)
    strides = attributes.get("strides", [1] * rank)
    dilations = attributes.get("dilations", [1] * rank)
    pads = attributes.get("pads", [0] * 2 * rank)
    auto_pad = attributes.get("auto_pad", b"")
    for index, size in enumerate(sizes):
        stride = strides[index]
        reach = (kernel[index] - 1) * dilations[index] + 1
        before, after = pads[index], pads[index + rank]
        if auto_pad.startswith(b"SAME"):
            total = max((math.ceil(size / stride) - 1) * stride + reach - size, 0)
            before = (total + 1) // 2 if auto_pad == b"SAME_LOWER" else total // 2
            after = total - before
        output = (size + before + after - reach) // stride + 1
        yield SpatialAxis(size, output, kernel[index], stride, dilations[index] - 1, before)
