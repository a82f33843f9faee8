"""Reads an ONNX file: its signature, its metadata, and through `Importer` its graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from cliffless.errors import CliffError, InputError, ModelError
from cliffless.formats.identifiers import is_ort_format
from cliffless.formats.onnx import messages, ort_format
from cliffless.formats.onnx.context import Context
from cliffless.formats.onnx.editing import apply_edits
from cliffless.formats.onnx.external import external_files
from cliffless.formats.onnx.importer import Frame, Importer, Scope
from cliffless.formats.onnx.kinds import Kind, declared_kind, declared_shape, text
from cliffless.formats.onnx.structure import (
    Body,
    canonical_domain,
    read_function,
    read_graph,
    read_initializers,
    read_opsets,
)
from cliffless.formats.onnx.survey import survey
from cliffless.formats.onnx.tensors import TensorReader
from cliffless.formats.request import Request, VariantNeededError
from cliffless.graph import sizes
from cliffless.graph.model import Model, Port, Value
from cliffless.graph.recorder import MOST_AXES, constant


def read(data: bytes, request: Request) -> Model:
    proto = parse(data, request)
    declared = {text(value.name): value.type for value in (*proto.graph.value_info, *proto.graph.output)}
    own_outputs = [text(value.name) for value in proto.graph.output]
    extra = [name for name in dict.fromkeys(request.extra_outputs) if name not in own_outputs]
    body = read_graph(proto.graph, extra, overridden=request.overridden)
    opsets = read_opsets(proto.opset_import)
    for name in extra:
        if name in body.outer:
            raise InputError(f"extra output {name!r} is not a value of the model's main graph")
    functions = {(canonical_domain(f.domain), text(f.name), f.overload): read_function(f) for f in proto.functions}
    bodies = [body, *(function.body for function in functions.values())]
    stored = [tensor for each in bodies for tensor in each.tensors()]
    tensors = TensorReader(request.path, stored, request.data_folder)
    importer = Importer(tensors, functions, survey(body, opsets, functions))
    b, kinds = importer.b, _input_kinds(body)
    ports = tuple(_port(name, kind, declared_shape(body.declared[name])) for name, kind in kinds.items())
    try:
        scope = _open_inputs(b, ports, kinds, request)
        results = importer.build(body, scope, Frame(opsets))
    except VariantNeededError as error:
        outputs = [_declared_port(name, declared.get(name, messages.TypeProto())) for name in body.outputs]
        metadata = _metadata(proto, tensors)
        # The variants will read on from here, so the files that are still unread count too.
        metadata["external_files"] = external_files(stored)
        raise VariantNeededError(*request.with_needs(error), error.reason, ports, outputs, metadata) from None
    outputs = [_output_port(name, value, b.kind(value), declared) for name, value in zip(body.outputs, results)]
    results = [b.cast(value, np.float16) if b.kind(value).name == "float16" else value for value in results]
    graph = b.finish(list(b.model_inputs), results)
    return Model(graph, ports, tuple(outputs), _metadata(proto, tensors), b.weight_bytes)


def parse(data: bytes, request: Request) -> messages.ModelProto:
    try:
        proto = ort_format.parse(data) if is_ort_format(data) else messages.ModelProto.FromString(data)
    except DecodeError as error:
        if data[:1] == b"\x08":  # how every ONNX file starts
            raise ModelError(f"this ONNX file is cut off or damaged at {len(data)} bytes: download it again") from error
        raise ModelError("this is neither an ONNX nor a TFLite model: export it to one of those") from error
    if not proto.graph.output:
        raise ModelError("no graph with outputs was found: the file is cut off, or is not an ONNX model")
    if not proto.opset_import:
        raise ModelError("the model names no operator set: the file is cut off, or is not an ONNX model")
    apply_edits(proto, request.edits)
    return proto


def _input_kinds(body: Body) -> dict[str, Kind]:
    kinds = {}
    for name in body.inputs:
        try:
            kinds[name] = declared_kind(body.declared[name])
        except CliffError as error:
            raise type(error)(f"input {name!r}: {error}") from None
    return kinds


def _port(name: str, kind: Kind, shape: tuple[int | str | None, ...] | None) -> Port:
    is_plain = kind.is_native or kind.name == "float16"
    return Port(name, str(kind), () if kind.element else shape, {} if is_plain else {"codec": str(kind)})


def _declared_port(name: str, declared: messages.TypeProto) -> Port:
    try:
        return _port(name, declared_kind(declared), declared_shape(declared))
    except CliffError:  # an output need not declare its type
        return Port(name, "tensor(undefined)", None)


def _output_port(name: str, value: Value, kind: Kind, declared: dict[str, messages.TypeProto]) -> Port:
    shape = declared_shape(declared[name]) if name in declared else None
    return _port(name, kind, tuple(n if isinstance(n, int) else None for n in value.shape) if shape is None else shape)


def _open_inputs(b: Context, ports: Sequence[Port], kinds: dict[str, Kind], request: Request) -> Scope:
    fixed = {*request.fixed_values, *request.fixed_shapes, *request.least_shapes}
    if unranked := [port.name for port in ports if port.shape is None and port.name not in fixed]:
        raise VariantNeededError([], unranked, f"the model does not declare the rank of input {', '.join(unranked)}")
    scope: Scope = {}
    for port in ports:
        declared = (None,) * len(request.least_shapes.get(port.name, ())) if port.shape is None else port.shape
        kind, axes = kinds[port.name], [n if isinstance(n, int) else None for n in declared]
        if len(axes) > MOST_AXES or sizes.nominal(sizes.product(n or 1 for n in axes)) > sizes.LARGEST_AXIS:
            raise ModelError(f"input {port.name!r} is past the limit of {MOST_AXES} axes or 2^48 elements")
        dtype = np.dtype(np.float16) if kind.name == "float16" else kind.storage
        value = Value(dtype, request.input_shape(port.name, axes), port.name)
        b.model_inputs[value] = port.name
        if port.name in request.fixed_values and "codec" not in port.details:
            value = constant(np.array(request.fixed_values[port.name], dtype))
        scope[port.name] = b.as_kind(b.cast(value, kind.storage), kind)
    return scope


def _metadata(proto: messages.ModelProto, tensors: TensorReader) -> dict[str, object]:
    """What ONNX Runtime's `ModelMetadata` has, the other files that were read, and the inputs with defaults."""
    return {
        "producer_name": text(proto.producer_name),
        "graph_name": text(proto.graph.name),
        "domain": text(proto.domain),
        "description": text(proto.doc_string),
        "graph_description": text(proto.graph.doc_string),
        "version": proto.model_version if proto.HasField("model_version") else sizes.INT64_MAX,
        "custom_metadata_map": {text(entry.key): text(entry.value) for entry in proto.metadata_props},
        "external_files": list(tensors.external.digests),
        "external_digests": tensors.external.digests,
        "overridable": [asdict(port) for port in _overridable_ports(proto)],
    }


def _overridable_ports(proto: messages.ModelProto) -> list[Port]:
    if proto.ir_version < 4:  # every initializer had to be listed as an input then, and is a constant all the same
        return []
    defaults = read_initializers(proto.graph)
    return [_declared_port(name, value.type) for value in proto.graph.input if (name := text(value.name)) in defaults]
