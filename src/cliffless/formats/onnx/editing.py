"""Changes a parsed model as a session's options ask: fixes free axes, and replaces weights."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from cliffless.errors import InputError
from cliffless.formats.onnx import messages
from cliffless.formats.onnx.external import extent_of
from cliffless.formats.onnx.kinds import element_kind, text
from cliffless.formats.onnx.tensors import stored_length
from cliffless.formats.request import ModelEdits
from cliffless.graph.formula import Array


def apply_edits(proto: messages.ModelProto, edits: ModelEdits) -> None:
    if edits.named_sizes or edits.denoted_sizes:
        _fix_axes(proto.graph, edits)
    if edits.initializers:
        _replace_initializers(proto, edits)
    if edits.files:
        _read_from_memory(proto, edits.files)


def all_graphs(proto: messages.ModelProto) -> list[messages.GraphProto | messages.FunctionProto]:
    """The main graph, the functions, and all their subgraphs."""
    found: list[messages.GraphProto | messages.FunctionProto] = [proto.graph, *proto.functions]
    for graph in found:  # which grows meanwhile
        found += [attribute.g for node in graph.node for attribute in node.attribute if attribute.HasField("g")]
    return found


def _initializers(proto: messages.ModelProto) -> list[messages.TensorProto]:
    return [
        tensor for graph in all_graphs(proto) if isinstance(graph, messages.GraphProto) for tensor in graph.initializer
    ]


def all_tensors(proto: messages.ModelProto) -> Iterator[messages.TensorProto]:
    yield from _initializers(proto)
    for graph in all_graphs(proto):
        attributes = [attribute for node in graph.node for attribute in node.attribute]
        yield from (attribute.t for attribute in attributes if attribute.HasField("t"))
        sparse = [attribute.sparse_tensor for attribute in attributes if attribute.HasField("sparse_tensor")]
        for tensor in *sparse, *getattr(graph, "sparse_initializer", ()):
            yield from (tensor.values, tensor.indices)


def is_external(tensor: messages.TensorProto) -> bool:
    return tensor.data_location == messages.TensorProto.EXTERNAL


def store_inside(tensor: messages.TensorProto, data: bytes) -> None:
    tensor.CopyFrom(messages.TensorProto(name=text(tensor.name), dims=tensor.dims, data_type=tensor.data_type))
    tensor.raw_data = data


def _fix_axes(graph: messages.GraphProto, edits: ModelEdits) -> None:
    for value in *graph.input, *graph.value_info, *graph.output:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            wanted = edits.named_sizes.get(text(dim.dim_param)), edits.denoted_sizes.get(text(dim.denotation).lower())
            for size in wanted:
                if size is None:
                    continue
                if dim.HasField("dim_value") and dim.dim_value >= 0 and dim.dim_value != size:
                    where = f"axis {axis} of {text(value.name)!r}"
                    raise InputError(f"{where} is fixed at {dim.dim_value}, so it cannot be overridden with {size}")
                dim.dim_value = size


def _replace_initializers(proto: messages.ModelProto, edits: ModelEdits) -> None:
    tensors = _initializers(proto)
    if missing := edits.required - {text(tensor.name) for tensor in tensors}:
        raise InputError(f"add_external_initializers names {min(missing)!r}, which is no initializer of the model")
    for tensor in tensors:
        name = text(tensor.name)
        if name not in edits.initializers:
            continue
        element, array = edits.initializers[name]
        if (element, array.shape) != (tensor.data_type, tuple(tensor.dims)):
            raise InputError(
                f"initializer {name!r} is {element_kind(tensor.data_type).name} of shape {list(tensor.dims)}, but the"
                f" options give {element_kind(element).name} of shape {list(array.shape)}"
            )
        store_inside(tensor, array.astype(array.dtype.newbyteorder("="), copy=False).tobytes())


def _read_from_memory(proto: messages.ModelProto, files: Mapping[str, Array]) -> None:
    for tensor in filter(is_external, all_tensors(proto)):
        try:
            length = stored_length(tensor)
            file, offset = extent_of(tensor, length)
        except ValueError as error:
            raise InputError(f"tensor {text(tensor.name)!r}: {error}") from error
        if (content := files.get(file, files.get(f"./{file}"))) is None:
            continue
        if not 0 <= offset <= content.size - length:
            where = f"past the end of the buffer given for {file!r}, which has {content.size}"
            raise InputError(f"tensor {text(tensor.name)!r}: its {length} bytes at offset {offset} lie {where}")
        store_inside(tensor, content[offset : offset + length].tobytes())
