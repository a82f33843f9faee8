"""What ONNX's own schemas tell: the bodies of operators defined as functions, and the types of outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from cliffless.formats.onnx import messages
from cliffless.formats.onnx.context import Context
from cliffless.formats.onnx.kinds import CODES, Kind
from cliffless.formats.onnx.structure import Attribute, Function, Operation, read_attributes, read_function
from cliffless.graph.model import Value

if TYPE_CHECKING:
    import onnx
    from onnx.defs import OpSchema

Slot = TypeVar("Slot")


def has_body(schema: OpSchema | None) -> bool:
    return schema is not None and any(_body_versions(schema))


def _body_versions(schema: OpSchema) -> tuple[list[int], list[int]]:
    return schema.function_opset_versions, schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]


def standard_function(
    b: Context,
    schema: OpSchema,
    operation: Operation,
    inputs: Sequence[Value | None],
    attributes: Mapping[str, Attribute],
) -> Function:
    """The body that ONNX gives this node's operator."""
    import onnx

    _check_node(b, schema, inputs, attributes)
    fixed, dependent = _body_versions(schema)
    versions = dependent or fixed
    version = max((each for each in versions if each <= b.version), default=min(versions))
    stored = [each.default_value.SerializeToString() for each in schema.attributes.values() if each.default_value.name]
    defaults = read_attributes(map(messages.AttributeProto.FromString, stored))
    if dependent:
        names = ["" if value is None else name for name, value in zip(operation.inputs, inputs)]
        node = messages.NodeProto(
            op_type=operation.operator, domain=operation.domain, input=names, output=operation.outputs
        )
        for name, attribute in {**defaults, **attributes}.items():
            node.attribute.append(attribute.proto)
            node.attribute[-1].name = name
        types = [b"" if value is None else _kind_proto(b.shaped_kind(value)).SerializeToString() for value in inputs]
        expand = schema.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
        try:
            data = expand(version, node.SerializeToString(), types)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError) as error:
            b.fail(str(error))
    else:
        data = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    if not data:
        b.fail(f"its attributes do not fit its inputs {list(inputs)}")
    function = read_function(messages.FunctionProto.FromString(data))
    return replace(function, opsets={operation.domain: version, **function.opsets}, defaults=defaults)


def _check_node(
    b: Context, schema: OpSchema, inputs: Sequence[Value | None], attributes: Mapping[str, Attribute]
) -> None:
    """ONNX's native code, which writes the bodies, trusts the node to match its schema."""
    if not schema.min_input <= len(inputs) <= schema.max_input or None in inputs[: schema.min_input]:
        b.fail(f"expected {schema.min_input} to {schema.max_input} inputs, got {sum(map(bool, inputs))}")
    if not schema.min_output <= len(b.wanted) <= schema.max_output:
        b.fail(f"expected {schema.min_output} to {schema.max_output} outputs, got {len(b.wanted)}")
    declared: Mapping[str, Any] = schema.attributes
    for name, attribute in attributes.items():
        if name not in declared:
            b.unsupported(f"attribute {name!r} is not supported")
        if attribute.proto.type != int(declared[name].type):
            b.fail(f"attribute {name!r} must be {declared[name].type.name.lower()}")
    for name, each in declared.items():
        if each.required and name not in attributes:
            b.fail(f"attribute {name!r} is missing")


def _kind_proto(kind: Kind) -> onnx.TypeProto:
    import onnx

    if kind.element is None:
        return onnx.helper.make_tensor_type_proto(CODES[kind.name], kind.shape)
    if kind.name == "map":
        return onnx.helper.make_map_type_proto(CODES[kind.key], _kind_proto(kind.element))
    make = onnx.helper.make_sequence_type_proto if kind.name == "seq" else onnx.helper.make_optional_type_proto
    return make(_kind_proto(kind.element))


def bound_kinds(
    b: Context, schema: OpSchema | None, typed_like: Sequence[int | None], inputs: Sequence[Value | None]
) -> list[Kind | None]:
    """For each output, the kind that it shares with an input whose storage does not tell its kind.

    The schema says which input that is, and `typed_like` where ONNX has no schema.
    It refuses handles where the operator takes none, since arithmetic on them would be meaningless.
    """
    marked = {index: b.kinds[value] for index, value in enumerate(inputs) if value is not None and value in b.kinds}
    for index, kind in marked.items():
        allowed = _slot(schema.inputs, index).types if schema and schema.inputs else ()
        if kind.storage == "int64" and not any(_same_family(kind, each) for each in allowed):
            b.fail(f"input {index} cannot be of type {kind}")
    outputs = range(len(b.wanted))
    if schema is None:
        sources = [_slot(typed_like, index) for index in outputs]  # the input whose type each output has
        return [None if like is None else marked.get(like) for like in sources]
    shared: dict[str, Kind] = {}
    for index, kind in marked.items():
        shared.setdefault(_slot(schema.inputs, index).type_str, kind)
    return [shared.get(_slot(schema.outputs, index).type_str) for index in outputs]


def _slot(slots: Sequence[Slot], index: int) -> Slot:
    """The last slot repeats."""
    return slots[min(index, len(slots) - 1)]


def _same_family(kind: Kind, allowed: str) -> bool:
    return allowed == str(kind) if kind.element is None else allowed.startswith(kind.name)
