"""TFLite and Circle files, through their generated schemas. Without those they are timed but not cut."""

import importlib
import math
import struct
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cliffless.errors import CliffError
from cliffless.formats.identifiers import CIRCLE, is_flatbuffer
from cliffless.formats.package import model_bytes, read_zip
from cliffless.formats.tflite import ggml
from cliffless.formats.tflite.schema import operator_name
from cliffless.measure.inputs.descriptor import Descriptor, SpatialAxis
from cliffless.measure.inputs.graph import ModelGraph, NamedNode
from cliffless.measure.inputs.seeding import seeded_like
from cliffless.measure.inputs.specs import Array, Feed, InputSpec
from cliffless.measure.inputs.tflite_schemas import generated_schema

_CALLS_SUBGRAPHS = {"IF", "WHILE", "CALL_ONCE", "STABLEHLO_COMPOSITE"}
_HAS_BIAS = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"}
_SAME_PADDING = 0
_ABSENT = -1  # the index of an optional tensor that is left out


def read(file: Path) -> "TfliteGraph | None":
    try:
        content = model_bytes(file)
        if not is_flatbuffer(content):
            [(_, content)] = read_zip(content).models  # connected models cannot be cut
        return TfliteGraph(file, content, generated_schema(content[4:8]))
    except (CliffError, ImportError, struct.error, LookupError, TypeError, ValueError):
        return None


class TfliteGraph(ModelGraph):
    def __init__(self, file: Path, content: bytes, schema: Any) -> None:
        self._schema = schema
        self._content = content
        self._identifier = content[4:8]
        self.suffix = ".circle" if self._identifier == CIRCLE else ".tflite"
        self._types = {code: name.lower() for code, name in _names_by_code(schema.TensorType).items()}
        model = self._copy()
        graph = model.subgraphs[0]
        self._names = _distinct_names(graph.tensors)
        self._operators = self._read_nodes(model)
        inputs = [self._spec(graph, index) for index in graph.inputs]
        outputs = [self._names[index] for index in graph.outputs]
        super().__init__(file, inputs, outputs, self._operators)

    def write_static(self, feed: Feed, file: Path) -> None:
        model = self._copy()
        graph = model.subgraphs[0]
        for index in graph.inputs:
            graph.tensors[index].shape = feed[self._names[index]].shape
            graph.tensors[index].shapeSignature = None
        self._save(model, file)

    def write_probe(self, tensors: Sequence[str], file: Path) -> None:
        self._save(self._cut([spec.name for spec in self.inputs], tensors), file)

    def write_piece(self, names: Collection[str], feeds: Sequence[Feed], seeded: bool, file: Path) -> None:
        entering, leaving = self.border(names)
        model = self._cut(entering, leaving)
        graph = model.subgraphs[0]
        for name, index in zip(entering, graph.inputs):
            if graph.tensors[index].shapeSignature is not None:
                graph.tensors[index].shape = feeds[0][name].shape
        if seeded:
            biases = {node.inputs[-1] for node in self.nodes if node.op in _HAS_BIAS}
            self._seed_weights(model, biases)
        self._save(model, file)

    def descriptor(self, name: str, feed: Feed) -> str | None:
        node = self.by_name[name]
        if node.op not in ("CONV_2D", "DEPTHWISE_CONV_2D") or node.inputs[0] not in feed:
            return None
        graph = self._copy().subgraphs[0]
        operator = graph.operators[self._operators.index(node)]
        options = operator.builtinOptions
        weight_shape = [int(size) for size in graph.tensors[operator.inputs[1]].shape]
        batch, height, width, channels = feed[node.inputs[0]].shape
        axes = (
            _convolution_axis(height, weight_shape[1], options.strideH, options.dilationHFactor, options.padding),
            _convolution_axis(width, weight_shape[2], options.strideW, options.dilationWFactor, options.padding),
        )
        if node.op == "DEPTHWISE_CONV_2D":
            return str(Descriptor(channels, batch, channels, weight_shape[3], axes))
        return str(Descriptor(channels // weight_shape[3], batch, channels, weight_shape[0], axes))

    def _read_nodes(self, model: Any) -> list[NamedNode]:
        """TFLite's operators have no names, so each is called by its type and index."""
        nodes = []
        for index, operator in enumerate(model.subgraphs[0].operators or ()):
            code = model.operatorCodes[operator.opcodeIndex]
            op = operator_name(code.deprecatedBuiltinCode, code.builtinCode, self._identifier == CIRCLE)
            inputs = tuple(self._names[tensor] for tensor in operator.inputs if tensor >= 0)
            outputs = tuple(self._names[tensor] for tensor in operator.outputs if tensor >= 0)
            nodes.append(NamedNode(f"{op}_{index}", op, inputs, outputs))
        return nodes

    def _spec(self, graph: Any, index: int) -> InputSpec:
        tensor = graph.tensors[index]
        sizes = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
        shape = () if sizes is None else tuple(map(int, sizes))
        return InputSpec(self._names[index], self._types[tensor.type], shape)

    def _cut(self, entering: Sequence[str], leaving: Sequence[str]) -> Any:
        """Return the model with only what computes `leaving`: no other tensor, weight or metadata stays."""
        model = self._copy()
        graph = model.subgraphs[0]
        needed = self.needed_for(leaving, entering)
        graph.operators = [each for each, node in zip(graph.operators, self._operators) if node.name in needed]
        graph.inputs = [self._names.index(name) for name in entering]
        graph.outputs = [self._names.index(name) for name in leaving]
        for tensor, name in zip(graph.tensors, self._names):
            tensor.name = name.encode()
        _drop_unused_tensors(graph)
        if not any(self.by_name[name].op in _CALLS_SUBGRAPHS for name in needed):
            model.subgraphs = [graph]
        _drop_unused_buffers(model)
        model.signatureDefs = model.metadata = model.metadataBuffer = model.description = None
        return model

    def _seed_weights(self, model: Any, biases: Collection[str]) -> None:
        rng = np.random.default_rng(0)
        for tensor in (tensor for graph in model.subgraphs for tensor in graph.tensors):
            buffer = model.buffers[tensor.buffer]
            dtype = self._types[tensor.type]
            is_index = dtype in ("int32", "int64") and _name_of(tensor) not in biases
            if buffer.data is None or is_index or dtype in ("bool", "string"):
                continue
            if dtype in ggml.LAYOUTS:
                buffer.data = _seeded_blocks(np.frombuffer(bytes(buffer.data), ggml.LAYOUTS[dtype]), rng)
                continue
            array = np.frombuffer(bytes(buffer.data), dtype if hasattr(np, dtype) else np.uint8)
            if array.size > 1:
                buffer.data = seeded_like(array, rng).view(np.uint8)

    def _copy(self) -> Any:
        model = self._schema.ModelT.InitFromPackedBuf(self._content)
        for buffer in model.buffers or ():
            if buffer.offset > 1:  # large models keep their weights after the flatbuffer
                buffer.data = np.frombuffer(self._content, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        return model

    def _save(self, model: Any, file: Path) -> None:
        builder = importlib.import_module("flatbuffers").Builder()
        builder.Finish(model.Pack(builder), file_identifier=self._identifier)
        file.write_bytes(builder.Output())


def _seeded_blocks(blocks: Array, rng: np.random.Generator) -> Array:
    """Each field is seeded as its own type, since random bytes would make scales that are not finite."""
    seeded = np.empty_like(blocks)
    for name in blocks.dtype.names or ():
        seeded[name] = seeded_like(blocks[name], rng)
    return seeded.view(np.uint8)


def _names_by_code(enumeration: Any) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if name.isupper()}


def _name_of(tensor: Any) -> str:
    return (tensor.name or b"").decode(errors="replace")


def _distinct_names(tensors: Sequence[Any]) -> list[str]:
    names = [_name_of(tensor) for tensor in tensors]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name}#{index}" for index, name in enumerate(names)]


def _drop_unused_tensors(graph: Any) -> None:
    new_index: dict[int, int] = {}

    def renumbered(indexes: Any) -> list[int] | None:
        if indexes is None:
            return None
        return [_ABSENT if old == _ABSENT else new_index.setdefault(int(old), len(new_index)) for old in indexes]

    graph.inputs = renumbered(graph.inputs)
    graph.outputs = renumbered(graph.outputs)
    for operator in graph.operators:
        operator.inputs = renumbered(operator.inputs)
        operator.outputs = renumbered(operator.outputs)
        operator.intermediates = renumbered(operator.intermediates)
    graph.tensors = [graph.tensors[old] for old in new_index]


def _drop_unused_buffers(model: Any) -> None:
    new_index = {0: 0}  # the first buffer is always the empty one
    for graph in model.subgraphs:
        for tensor in graph.tensors:
            tensor.buffer = new_index.setdefault(tensor.buffer, len(new_index))
    model.buffers = [model.buffers[old] for old in new_index]


def _convolution_axis(size: int, kernel: int, stride: int, dilation: int, padding: int) -> SpatialAxis:
    reach = (kernel - 1) * dilation + 1
    output = math.ceil(size / stride) if padding == _SAME_PADDING else (size - reach) // stride + 1
    total_pad = max((output - 1) * stride + reach - size, 0)
    return SpatialAxis(size, output, kernel, stride, dilation - 1, total_pad // 2)
