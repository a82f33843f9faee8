"""Reads a TFLite or Circle file: its signature, its metadata, and through `Importer` its graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cliffless.errors import InputError, ModelError, UnsupportedError
from cliffless.formats.identifiers import is_flatbuffer
from cliffless.formats.package import read_zip
from cliffless.formats.request import Request, VariantNeededError
from cliffless.formats.tflite import operators, tensors, variables  # noqa: F401
from cliffless.formats.tflite.importer import Importer, check_operators
from cliffless.formats.tflite.linking import link
from cliffless.formats.tflite.schema import File, Subgraph, Tensor, at, parse
from cliffless.graph import sizes
from cliffless.graph.model import Model, Port, Value
from cliffless.graph.recorder import constant

_FOLDING_PER_BYTE = 64  # quantised weights may be widened, shifted and scaled
_ONNX_NAMES = {"float32": "float", "float64": "double"}


def read(data: bytes, request: Request) -> Model:
    file = parse_any(data)
    check_operators(file)
    subgraph = at(file.subgraphs, request.subgraph, "subgraph")
    if not subgraph.outputs or len({tensor.label for tensor in subgraph.inputs}) < len(subgraph.inputs):
        raise ModelError("the graph has no outputs, or lists an input twice: the file is damaged")
    b = Importer(file)
    b.folding_allowance += _FOLDING_PER_BYTE * file.size
    kept = _set_up_variables(b, file, request.subgraph)
    metadata = _metadata(file, subgraph, list(kept))
    # A variable that is asked for becomes an input too, so that the caller can keep it between calls.
    exposed = [kept[name] for name in dict.fromkeys(request.extra_outputs) if name in kept]
    wanted = [*subgraph.outputs, *_extra_outputs(subgraph, [n for n in request.extra_outputs if n not in kept])]
    inputs = (*map(port_of, subgraph.inputs), *(_variable_port(b, tensor) for tensor in exposed))
    outputs = tuple(map(port_of, wanted + exposed))
    try:
        arguments = [_open_input(b, tensor, request) for tensor in subgraph.inputs]
        b.variables.update({tensor.label: _open_input(b, tensor, request) for tensor in exposed})
        results = [*b.build(subgraph, arguments, wanted), *(b.variables[tensor.label] for tensor in exposed)]
    except VariantNeededError as error:
        raise VariantNeededError(*request.with_needs(error), error.reason, inputs, outputs, metadata) from None
    results = [b.cast(value, tensors.port_type(tensor)) for tensor, value in zip(wanted + exposed, results)]
    # Declared outputs are only hints: those of a custom operator often have no shape at all.
    outputs = tuple(
        replace(port, shape=tuple(size if isinstance(size, int) else None for size in value.shape))
        for port, value in zip(outputs, results)
    )
    return Model(b.finish(list(b.model_inputs), results), inputs, outputs, metadata, file.size)


def parse_any(data: bytes) -> File:
    """The records of a TFLite file, a Circle file, or a zipped package of them."""
    return parse(data) if is_flatbuffer(data) else link(read_zip(data))


def _set_up_variables(b: Importer, file: File, index: int) -> dict[str, Tensor]:
    """Gives every variable its first value, and describes those that a call of this subgraph may change."""
    for subgraph in variables.setup_subgraphs(file):
        b.build(subgraph, [], [])
    marked, kept = variables.marked(file, index), {}
    b.variable_names.update({tensor: name for name, tensor in marked.items()})
    b.stream_names = variables.stream_names(file, index)
    counters = {name: variables.stream_counter(output) for output, name in b.stream_names.items()}
    for name, tensor in (variables.assigned(file) | marked | counters).items():
        first = b.variables.get(name) or constant(tensors.blank(tensor))
        if first.dtype != tensors.storage(tensor):
            raise ModelError(f"{name} starts as {first}, but is later assigned {tensor.type}")
        shape, b.variables[name] = tuple(map(sizes.nominal, first.shape)), first
        kept[name] = replace(tensor, label=name, shape=shape, signature=shape)
    return kept


def _variable_port(b: Importer, tensor: Tensor) -> Port:
    if (first := b.variables[tensor.label].constant) is None:
        raise UnsupportedError(f"{tensor.label} does not start from a constant")
    port, content = port_of(tensor), first.astype(tensors.port_type(tensor)).tobytes()
    return replace(port, details=port.details | {"first": content.hex() if first.any() else ""})


def _extra_outputs(subgraph: Subgraph, names: Sequence[str]) -> list[Tensor]:
    by_label = {tensor.label: tensor for tensor in subgraph.tensors}
    if unknown := [name for name in names if name not in by_label]:
        raise InputError(f"extra output {unknown[0]!r} is not a tensor of the model's main graph")
    return [by_label[name] for name in dict.fromkeys(names) if by_label[name] not in subgraph.outputs]


def port_of(tensor: Tensor) -> Port:
    scales, zeros, axis = tensors.declared_quantization(tensor)
    tensor.quantization.source.spend(scales.size + zeros.size)
    details: dict[str, object] = {
        "index": tensor.index,
        "name": tensor.name,
        "shape": list(tensor.shape),
        "shape_signature": list(tensor.signature),
        "scales": np.nan_to_num(scales).tolist(),
        "zero_points": zeros.tolist(),
        "quantized_dimension": axis,
    }
    name = tensors.port_type(tensor).name
    shape = tuple(None if size < 0 else size for size in tensor.signature)
    return Port(tensor.label, f"tensor({_ONNX_NAMES.get(name, name)})", shape, details)


def _open_input(b: Importer, tensor: Tensor, request: Request) -> Value:
    """A variant's shape may free an axis with -1, since LiteRT lets a caller resize what the signature fixes."""
    name, dtype = tensor.label, tensors.port_type(tensor)
    axes = request.fixed_shapes.get(name, tensor.signature)
    if math.prod(max(size, 1) for size in axes) > sizes.LARGEST_AXIS:
        raise ModelError(f"input {name!r} is past the limit of 2^48 elements")
    hints = dict(request.shape_hints)
    if name not in hints and "" not in hints and min(tensor.shape, default=0) > 0:
        # A converter writes 1 for a free axis, which says nothing; any other size is what the model was made for.
        is_placeholder = [size == 1 and free < 0 for size, free in zip(tensor.shape, axes)]
        if not any(is_placeholder[1:]):
            hints[name] = tensor.shape
    request = replace(request, fixed_shapes={}, shape_hints=hints)
    value = Value(dtype, request.input_shape(name, [None if size < 0 else size for size in axes]), name)
    b.model_inputs[value] = name
    if name in request.fixed_values:
        value = constant(np.array(request.fixed_values[name], dtype))
    return b.cast(value, tensors.storage(tensor))


def _metadata(file: File, subgraph: Subgraph, kept: list[str]) -> dict[str, object]:
    signatures = {key: signature._asdict() for key, signature in file.signatures.items()}
    return {"description": file.description, "graph_name": subgraph.name, "signatures": signatures, "variables": kept}
