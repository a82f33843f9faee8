"""ONNX files, for the finder."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from graphlib import CycleError
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import helper, numpy_helper

from cliffless.measure.inputs.descriptor import Axis, Convolution
from cliffless.measure.inputs.feeds import Feed, InputSpec
from cliffless.measure.inputs.graph import ModelGraph, Node, seeded_like

_LARGEST_SINGLE_FILE = 2**30
# Their constant operands say what to compute, and are not learnt.
_STRUCTURAL = {"Resize", "Upsample", "Clip", "Range", "Pad", "OneHot", "NonMaxSuppression"}
_INTEGER_BIASES = {"QLinearConv", "DequantizeLinear", "QGemm"}


def read(file: Path) -> "OnnxGraph | None":
    try:
        model = onnx.load(file, "protobuf", load_external_data=False)
        return OnnxGraph(file, model) if model.HasField("graph") else None
    except (DecodeError, CycleError, KeyError):
        return None


class OnnxGraph(ModelGraph):
    suffix = ".onnx"

    def __init__(self, file: Path, model: onnx.ModelProto) -> None:
        self._model, self._renamed = model, _name_nodes(model.graph)
        graph = model.graph
        constants = {tensor.name for tensor in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
        inputs = [_spec(value) for value in graph.input if value.name not in constants]
        super().__init__(file, inputs, [value.name for value in graph.output], [_node(node) for node in graph.node])
        for inner in list(_graphs(graph))[1:]:
            for node in inner.node:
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
                value.type.CopyFrom(
                    helper.make_tensor_type_proto(value.type.tensor_type.elem_type, feed[value.name].shape)
                )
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
        inferred = self._inferred
        inputs = [self._declare(name, feeds, inferred.get(name)) for name in entering]
        whole, needed = self._model, self.needed_for(leaving, entering)
        read = {tensor for name in needed for tensor in self.by_name[name].inputs}
        graph = helper.make_graph(
            [node for node in whole.graph.node if node.name in needed],
            "reproducer",
            inputs,
            [onnx.ValueInfoProto(name=name) for name in leaving],
            [tensor for tensor in whole.graph.initializer if tensor.name in read],
            sparse_initializer=[each for each in whole.graph.sparse_initializer if each.values.name in read],
        )
        # Before IR version 4, every initializer had to be an input too.
        piece = helper.make_model(
            graph, opset_imports=whole.opset_import, ir_version=max(whole.ir_version, 4), functions=whole.functions
        )
        onnx.load_external_data_for_model(piece, str(self.file.parent))
        types = inferred | _inferred(piece)
        for output in piece.graph.output:
            if output.name in types:
                output.type.CopyFrom(types[output.name].type)
        if seeded:
            _seed_weights(piece.graph)
        self._save(piece, file)

    def descriptor(self, name: str, feed: Feed) -> str | None:
        node = next((node for node in self._model.graph.node if node.name == name), None)
        if not node or node.op_type != "Conv" or node.input[0] not in feed:
            return None
        shapes = {key: _spec(value).shape for key, value in self._inferred.items()}
        shapes |= {tensor.name: tuple(tensor.dims) for tensor in self._model.graph.initializer}
        weights = [size for size in shapes.get(node.input[1]) or () if isinstance(size, int)]
        batch, channels, *sizes = feed[node.input[0]].shape
        if len(weights) != len(sizes) + 2:
            return None
        given, rank = {each.name: helper.get_attribute_value(each) for each in node.attribute}, len(sizes)
        pads, mode, axes = given.get("pads", [0] * 2 * rank), given.get("auto_pad", b""), []
        for index, (size, kernel) in enumerate(zip(sizes, weights[2:])):
            stride, dilation = (given.get(key, [1] * rank)[index] for key in ("strides", "dilations"))
            reach, before, after = (kernel - 1) * dilation + 1, pads[index], pads[index + rank]
            if mode.startswith(b"SAME"):
                total = max((-(-size // stride) - 1) * stride + reach - size, 0)
                before = (total + (mode == b"SAME_LOWER")) // 2
                after = total - before
            axes.append(Axis(size, (size + before + after - reach) // stride + 1, kernel, stride, dilation - 1, before))
        return str(Convolution(given.get("group", 1), batch, channels, weights[0], tuple(axes)))

    @cached_property
    def _inferred(self) -> dict[str, onnx.ValueInfoProto]:
        return _inferred(self._model)

    def _declare(self, name: str, feeds: Sequence[Feed], inferred: onnx.ValueInfoProto | None) -> onnx.ValueInfoProto:
        """An axis that is free in the whole model stays free in the piece, since that may be the cause."""
        array, spec = feeds[0][name], _spec(inferred) if inferred else None
        free: Collection[int] = range(array.ndim) if any(spec.free_axes for spec in self.inputs) else ()
        if free and spec and spec.shape is not None and all(spec.accepts(feed[name].shape) for feed in feeds):
            free = spec.free_axes
        sizes = [
            f"{name}_{axis}" if axis in free or any(feed[name].shape[axis] != size for feed in feeds) else size
            for axis, size in enumerate(array.shape)
        ]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), sizes)

    def _copy(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        return model

    def _save(self, model: onnx.ModelProto, file: Path) -> None:
        onnx.load_external_data_for_model(model, str(self.file.parent))
        large = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > _LARGEST_SINGLE_FILE
        file.with_suffix(".data").unlink(missing_ok=True)
        onnx.save(model, file, save_as_external_data=large, location=file.with_suffix(".data").name)


def written_tensors(file: Path) -> dict[str, Node]:
    """Return the nodes of an engine's own fused graph by name."""
    graph = onnx.load(file, load_external_data=False).graph
    return {node.name: _node(node) for inner in _graphs(graph) for node in inner.node}


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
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
                node.name, changed = f"{node.name or node.op_type}_{index}", True
            taken.add(node.name)
    return changed


def _node(node: onnx.NodeProto) -> Node:
    inputs = list(node.input)
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {value.name for value in (*body.input, *body.initializer)} | {
            t for each in body.node for t in each.output
        }
        read = [*(name for each in body.node for name in _node(each).inputs), *(value.name for value in body.output)]
        inputs += [name for name in read if name not in own]
    return Node(node.name, node.op_type, tuple(filter(None, inputs)), tuple(filter(None, node.output)))


def _spec(value: onnx.ValueInfoProto) -> InputSpec:
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        return InputSpec(value.name, (value.type.WhichOneof("value") or "untyped").removesuffix("_type"), None)
    dtype = (
        "str" if tensor.elem_type == onnx.TensorProto.STRING else helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    )
    sizes = tuple(size.dim_value if size.dim_value > 0 else size.dim_param or None for size in tensor.shape.dim)
    return InputSpec(value.name, dtype, sizes if tensor.HasField("shape") else None)


def _inferred(model: onnx.ModelProto) -> dict[str, onnx.ValueInfoProto]:
    try:
        graph = onnx.shape_inference.infer_shapes(model).graph
    except (onnx.shape_inference.InferenceError, ValueError):
        graph = model.graph
    return {value.name: value for value in (*graph.value_info, *graph.output, *graph.input) if value.HasField("type")}


def _seed_weights(graph: onnx.GraphProto) -> None:
    rng, graphs = np.random.default_rng(0), list(_graphs(graph))
    nodes = [node for inner in graphs for node in inner.node]
    structural = {name for node in nodes if node.op_type in _STRUCTURAL for name in node.input[1:]}
    biases = {name for node in nodes if node.op_type in _INTEGER_BIASES for name in node.input}
    tensors = [(tensor.name, tensor) for inner in graphs for tensor in inner.initializer]
    tensors += [(each.values.name, each.values) for inner in graphs for each in inner.sparse_initializer]
    for node in nodes:
        node.doc_string = ""
        del node.metadata_props[:]
        for attribute in node.attribute if node.op_type == "Constant" else ():
            if attribute.HasField("t") or attribute.HasField("sparse_tensor"):
                tensors.append(
                    (node.output[0], attribute.t if attribute.HasField("t") else attribute.sparse_tensor.values)
                )
            elif len(attribute.floats) > 1 and node.output[0] not in structural:
                attribute.floats[:] = seeded_like(np.array(attribute.floats), rng).tolist()
    for name, tensor in tensors:
        array = numpy_helper.to_array(tensor)
        indexes = array.dtype.kind in "iu" and array.dtype.itemsize > 2 and name not in biases
        if array.size > 1 and name not in structural and not indexes and array.dtype.kind not in "bO":
            # Types that NumPy lacks, such as bfloat16 and int4, pass through float32.
            noise = seeded_like(array if array.dtype.isbuiltin == 1 else array.astype(np.float32), rng)
            tensor.CopyFrom(numpy_helper.from_array(noise.astype(array.dtype), tensor.name))
