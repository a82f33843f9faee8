"""ONNX Runtime's .ort format: an ONNX model that it has optimised, stored as a FlatBuffer.

Each function fills one of ONNX's messages from a table. The numbers are the fields' slots in ONNX Runtime's ort.fbs.
"""

from __future__ import annotations

from typing import Any

from cliffless.errors import ModelError, UnsupportedError
from cliffless.formats.flatbuffer import Table
from cliffless.formats.onnx import messages
from cliffless.formats.onnx.structure import MOST_NESTING

_NEWEST_VERSION = 6
_READINGS = 32  # a name is stored once, and is read for every node that uses it
_TENSOR_TYPE, _SEQUENCE_TYPE, _MAP_TYPE = 1, 2, 3
_FIXED_AXIS, _NAMED_AXIS = 1, 2
_ADVICE = "give the .onnx file that it was converted from"


def parse(data: bytes) -> messages.ModelProto:
    root = Table.root(data, _READINGS)
    version = root.text(0)
    if version not in map(str, range(1, _NEWEST_VERSION + 1)):
        raise UnsupportedError(f"this .ort file has version {version[:20]!r}, past {_NEWEST_VERSION}: {_ADVICE}")
    model = root.table(1)
    proto = messages.ModelProto(
        ir_version=model.number(0, "q"),
        producer_name=model.text(2),
        domain=model.text(4),
        model_version=model.number(5, "q"),
        doc_string=model.text(6),
    )
    for opset in model.tables(1):
        proto.opset_import.add(domain=opset.text(0), version=opset.number(1, "q"))
    for entry in model.tables(9):
        proto.metadata_props.add(key=entry.text(0), value=entry.text(1))
    proto.graph.doc_string = model.text(8)
    _fill_graph(proto.graph, model.table(7), 0)
    return proto


def _names(table: Table, slot: int) -> list[str]:
    return [name.decode(errors="replace") for name in table.strings(slot)]


def _fill_graph(graph: messages.GraphProto, table: Table, depth: int) -> None:
    if depth > MOST_NESTING:
        raise ModelError(f"subgraphs are nested past the limit of {MOST_NESTING} levels")
    for tensor in table.tables(0):
        _fill_tensor(graph.initializer.add(), tensor)
    for sparse in table.tables(7):
        added = graph.sparse_initializer.add(dims=sparse.numbers(2, "<i8"))
        _fill_tensor(added.values, sparse.table(0))
        _fill_tensor(added.indices, sparse.table(1))
    for node in table.tables(2):
        _fill_node(graph.node.add(), node, depth)
    values = {value.text(0): value for value in table.tables(1)}
    for ports, slot in (graph.input, 5), (graph.output, 6):
        for name in _names(table, slot):
            port = ports.add(name=name)
            if name in values:
                _fill_type(port.type, values[name].table(2), depth)


def _fill_node(node: messages.NodeProto, table: Table, depth: int) -> None:
    node.name = table.text(0)
    node.domain = table.text(2)
    node.op_type = table.text(5)
    if table.number(6, "i"):
        raise UnsupportedError(f"node {node.name!r} was compiled for one of ONNX Runtime's providers: {_ADVICE}")
    node.input.extend(_names(table, 8))
    node.output.extend(_names(table, 9))
    for attribute in table.tables(10):
        _fill_attribute(node.attribute.add(name=attribute.text(0)), attribute, depth)


def _fill_attribute(attribute: messages.AttributeProto, table: Table, depth: int) -> None:
    kind = table.number(2, "i")  # ONNX's own numbers
    match kind:
        case attribute.FLOAT:
            attribute.f = table.number(3, "f")
        case attribute.INT:
            attribute.i = table.number(4, "q")
        case attribute.STRING:
            attribute.s = table.content(5)
        case attribute.TENSOR:
            _fill_tensor(attribute.t, table.table(6))
        case attribute.GRAPH:
            _fill_graph(attribute.g, table.table(7), depth + 1)
        case attribute.FLOATS:
            attribute.floats.extend(table.numbers(8, "<f4"))
        case attribute.INTS:
            attribute.ints.extend(table.numbers(9, "<i8"))
        case attribute.STRINGS:
            attribute.strings.extend(table.strings(10))
        case _:
            raise UnsupportedError(f"attribute {attribute.name!r} is of kind {kind}, which no operator takes")
    attribute.type = kind


def _fill_tensor(tensor: messages.TensorProto, table: Table) -> None:
    tensor.name = table.text(0)
    tensor.dims.extend(table.numbers(2, "<i8"))
    tensor.data_type = table.number(3, "i")
    if tensor.data_type == messages.TensorProto.STRING:
        tensor.string_data.extend(table.strings(5))
    else:
        tensor.raw_data = table.content(4)


def _fill_type(declared: messages.TypeProto, table: Table, depth: int) -> None:
    if depth > MOST_NESTING:
        raise ModelError(f"types are nested past the limit of {MOST_NESTING} levels")
    kind = table.number(1, "B")
    inner = table.table(2)
    if kind == _TENSOR_TYPE:
        declared.tensor_type.elem_type = inner.number(0, "i")
        if shape := inner.table(1):
            _fill_shape(declared.tensor_type.shape, shape)
    elif kind == _SEQUENCE_TYPE:
        _fill_type(declared.sequence_type.elem_type, inner.table(0), depth + 1)
    elif kind == _MAP_TYPE:
        declared.map_type.key_type = inner.number(0, "i")
        _fill_type(declared.map_type.value_type, inner.table(1), depth + 1)


def _fill_shape(shape: Any, table: Table) -> None:
    shape.SetInParent()  # a scalar has a shape, though no axes
    for axis in table.tables(0):
        dim = shape.dim.add(denotation=axis.text(1))
        size = axis.table(0)
        if size.number(0, "b") == _FIXED_AXIS:
            dim.dim_value = size.number(1, "q")
        elif size.number(0, "b") == _NAMED_AXIS:
            dim.dim_param = size.text(2)
