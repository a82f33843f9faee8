"""The inputs that an ONNX model declares, and the tables that they index."""

from dataclasses import replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import helper

from cliffless.measure.inputs.specs import InputSpec

_KEEP_VALUES = {"Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Slice"}
_KEEP_SHAPE = {"Cast", "Identity", "DequantizeLinear"}
_LOOK_UPS = {"Gather": "axis", "GatherElements": "axis", "GatherBlockQuantized": "gather_axis"}


def read(file: Path) -> list[InputSpec] | None:
    try:
        model = onnx.load(file, "protobuf", load_external_data=False)
        return graph_inputs(model.graph) if model.HasField("graph") else None
    except (DecodeError, KeyError):
        return None


def graph_inputs(graph: onnx.GraphProto) -> list[InputSpec]:
    constants = {tensor.name for tensor in graph.initializer}
    constants.update(sparse.values.name for sparse in graph.sparse_initializer)
    specs = [value_spec(value) for value in graph.input if value.name not in constants]
    rows = _table_rows(graph, specs)
    return [replace(spec, table_rows=rows.get(spec.name)) for spec in specs]


def value_spec(value: onnx.ValueInfoProto) -> InputSpec:
    name = _text(value.name)
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        kind = value.type.WhichOneof("value") or "untyped"
        return InputSpec(name, kind.removesuffix("_type"), None)
    is_text = tensor.elem_type == onnx.TensorProto.STRING
    dtype = "str" if is_text else helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    sizes = tuple(size.dim_value if size.dim_value > 0 else _text(size.dim_param) or None for size in tensor.shape.dim)
    return InputSpec(name, dtype, sizes if tensor.HasField("shape") else None)


def _text(name: str | bytes) -> str:
    """Protobuf gives bytes for a name that is not UTF-8."""
    return name.decode(errors="replace") if isinstance(name, bytes) else name


def _table_rows(graph: onnx.GraphProto, specs: list[InputSpec]) -> dict[str, int]:
    """Return, for each input that picks rows of tables, the rows of the smallest."""
    shapes = {tensor.name: tuple(tensor.dims) for tensor in graph.initializer}
    shapes |= {spec.name: spec.shape for spec in specs if spec.shape}
    origins = {spec.name: spec.name for spec in specs}  # the input whose values a tensor holds
    rows: dict[str, int] = {}
    for node in graph.node:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type == "Constant" and "value" in attributes and node.output:
            shapes[node.output[0]] = tuple(attributes["value"].t.dims)
        if not node.input or not node.output:
            continue
        first, output = node.input[0], node.output[0]
        if node.op_type in _KEEP_VALUES and first in origins:
            origins[output] = origins[first]
        if node.op_type in _KEEP_SHAPE and first in shapes:
            shapes[output] = shapes[first]
        if node.op_type in _LOOK_UPS and len(node.input) > 1 and node.input[1] in origins and first in shapes:
            axis = attributes.get(_LOOK_UPS[node.op_type], onnx.AttributeProto()).i
            shape = shapes[first]
            size = shape[axis] if -len(shape) <= axis < len(shape) else None
            count = size if isinstance(size, int) and size > 0 else 1  # a free axis is sure of its first row only
            origin = origins[node.input[1]]
            rows[origin] = min(count, rows.get(origin, count))
    return rows
