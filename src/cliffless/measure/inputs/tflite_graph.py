"""TFLite files, through the schema that ai-edge-litert ships. Without that package they are timed but not read."""

import importlib
import struct
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cliffless.measure.inputs.descriptor import Axis, Convolution
from cliffless.measure.inputs.feeds import Feed, InputSpec
from cliffless.measure.inputs.graph import ModelGraph, Node, seeded_like

_CALLS_SUBGRAPHS = {"IF", "WHILE", "CALL_ONCE", "STABLEHLO_COMPOSITE"}
_HAS_BIAS = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"}
_SAME_PADDING = 0


def read(file: Path) -> "TfliteGraph | None":
    try:
        return TfliteGraph(file, importlib.import_module("ai_edge_litert.schema_py_generated"))
    except (ImportError, struct.error, LookupError, TypeError, ValueError):
        return None


class TfliteGraph(ModelGraph):
    suffix = ".tflite"

    def __init__(self, file: Path, schema: Any) -> None:
        self._schema, self._content = schema, file.read_bytes()
        self._types = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
        kinds = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
        model = self._copy()
        graph = model.subgraphs[0]
        names = [(tensor.name or b"").decode(errors="replace") for tensor in graph.tensors]
        counts = Counter(names)
        self._names = [name if counts[name] == 1 else f"{name}#{index}" for index, name in enumerate(names)]
        nodes = []
        for index, operator in enumerate(graph.operators or ()):
            code = model.operatorCodes[operator.opcodeIndex]
            op = kinds.get(max(code.builtinCode, code.deprecatedBuiltinCode), "CUSTOM")
            inputs, outputs = (
                tuple(self._names[i] for i in each if i >= 0) for each in (operator.inputs, operator.outputs)
            )
            nodes.append(Node(f"{op}_{index}", op, inputs, outputs))
        self._operators = nodes
        specs = [self._spec(graph, index) for index in graph.inputs]
        super().__init__(file, specs, [self._names[index] for index in graph.outputs], nodes)

    def write_static(self, feed: Feed, file: Path) -> None:
        model = self._copy()
        graph = model.subgraphs[0]
        for index in graph.inputs:
            graph.tensors[index].shape, graph.tensors[index].shapeSignature = feed[self._names[index]].shape, None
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
        options, weights = operator.builtinOptions, [int(size) for size in graph.tensors[operator.inputs[1]].shape]
        batch, *sizes, channels = feed[node.inputs[0]].shape
        strides, dilations = (options.strideH, options.strideW), (options.dilationHFactor, options.dilationWFactor)
        axes = []
        for size, kernel, stride, dilation in zip(sizes, weights[1:3], strides, dilations):
            reach = (kernel - 1) * dilation + 1
            output = -(-size // stride) if options.padding == _SAME_PADDING else (size - reach) // stride + 1
            axes.append(
                Axis(size, output, kernel, stride, dilation - 1, max((output - 1) * stride + reach - size, 0) // 2)
            )
        groups, filters = (channels // weights[3], weights[0]) if node.op == "CONV_2D" else (channels, weights[3])
        return str(Convolution(groups, batch, channels, filters, tuple(axes)))

    def _spec(self, graph: Any, index: int) -> InputSpec:
        tensor = graph.tensors[index]
        sizes = tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature
        return InputSpec(self._names[index], self._types[tensor.type], () if sizes is None else tuple(map(int, sizes)))

    def _cut(self, entering: Sequence[str], leaving: Sequence[str]) -> Any:
        """Return the model with only what computes `leaving`: no other tensor, weight or metadata stays."""
        model, names = self._copy(), self.needed_for(leaving, entering)
        graph = model.subgraphs[0]
        graph.operators = [each for each, node in zip(graph.operators, self._operators) if node.name in names]
        graph.inputs, graph.outputs = ([self._names.index(name) for name in each] for each in (entering, leaving))
        lists = [(graph, "inputs"), (graph, "outputs")]
        lists += [(each, key) for each in graph.operators for key in ("inputs", "outputs", "intermediates")]
        places = {-1: -1}
        for holder, key in lists:
            if getattr(holder, key) is not None:
                setattr(holder, key, [places.setdefault(int(i), len(places) - 1) for i in getattr(holder, key)])
        for index in list(places)[1:]:
            graph.tensors[index].name = self._names[index].encode()
        graph.tensors = [graph.tensors[index] for index in list(places)[1:]]
        if not any(self.by_name[name].op in _CALLS_SUBGRAPHS for name in names):
            model.subgraphs = [graph]
        buffers = {0: 0}
        for tensor in (tensor for each in model.subgraphs for tensor in each.tensors):
            tensor.buffer = buffers.setdefault(tensor.buffer, len(buffers))
        model.buffers = [model.buffers[index] for index in buffers]
        model.signatureDefs = model.metadata = model.metadataBuffer = model.description = None
        return model

    def _seed_weights(self, model: Any, biases: Collection[str]) -> None:
        rng = np.random.default_rng(0)
        for tensor in (tensor for graph in model.subgraphs for tensor in graph.tensors):
            buffer, dtype = model.buffers[tensor.buffer], self._types[tensor.type]
            indexes = dtype in ("int32", "int64") and (tensor.name or b"").decode(errors="replace") not in biases
            if buffer.data is not None and not indexes and dtype not in ("bool", "string"):
                array = np.frombuffer(bytes(buffer.data), dtype if hasattr(np, dtype) else np.uint8)
                buffer.data = (seeded_like(array, rng) if array.size > 1 else array).view(np.uint8)

    def _copy(self) -> Any:
        model = self._schema.ModelT.InitFromPackedBuf(self._content)
        for buffer in model.buffers or ():
            if buffer.offset > 1:  # large models keep their weights after the flatbuffer
                buffer.data = np.frombuffer(self._content, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        return model

    @staticmethod
    def _save(model: Any, file: Path) -> None:
        builder = importlib.import_module("flatbuffers").Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        file.write_bytes(builder.Output())
