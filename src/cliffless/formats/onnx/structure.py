"""Graphs and functions as plain records: nodes in running order, without those that no output needs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from cliffless.errors import ModelError
from cliffless.formats.onnx import messages
from cliffless.formats.onnx.kinds import text

MOST_OPERATIONS = 250_000
MOST_NESTING = 24  # of subgraphs and functions
StoredTensor = messages.TensorProto | messages.SparseTensorProto


@dataclass(frozen=True, eq=False)
class Attribute:
    proto: messages.AttributeProto
    body: Body | None = None  # if it is a graph


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    domain: str
    operator: str
    overload: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Attribute]
    reads: tuple[str, ...]  # its inputs, and the outer values that its subgraphs read


@dataclass(frozen=True, eq=False)
class Body:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    initializers: Mapping[str, StoredTensor]
    operations: tuple[Operation, ...]
    outer: tuple[str, ...]  # the names that it reads and does not define
    declared: Mapping[str, messages.TypeProto] = field(default_factory=dict)  # of its inputs

    def giving(self, wanted: Sequence[bool]) -> Body:
        """The body with only some of its outputs."""
        outputs = tuple(name for name, is_wanted in zip(self.outputs, wanted) if is_wanted)
        if outputs == self.outputs:
            return self
        return replace(self, outputs=outputs, operations=_needed(self.operations, outputs)[0])

    def tensors(self) -> Iterator[messages.TensorProto]:
        """Every tensor that it stores, in its attributes and subgraphs too."""
        stored = list(self.initializers.values())
        for operation in self.operations:
            for attribute in operation.attributes.values():
                if attribute.body is not None:
                    yield from attribute.body.tensors()
                elif attribute.proto.type in (attribute.proto.TENSOR, attribute.proto.SPARSE_TENSOR):
                    stored += attribute.proto.t, attribute.proto.sparse_tensor
        for tensor in stored:
            yield from [tensor] if isinstance(tensor, messages.TensorProto) else [tensor.values, tensor.indices]


@dataclass(frozen=True, eq=False)
class Function:
    body: Body
    opsets: Mapping[str, int]
    defaults: Mapping[str, Attribute]


def canonical_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else text(domain)


def read_opsets(imports: Iterable[messages.OperatorSetIdProto]) -> dict[str, int]:
    return {canonical_domain(entry.domain): entry.version for entry in imports}


def read_initializers(graph: messages.GraphProto) -> dict[str, StoredTensor]:
    initializers: dict[str, StoredTensor] = {text(tensor.name): tensor for tensor in graph.initializer}
    return initializers | {text(tensor.values.name): tensor for tensor in graph.sparse_initializer}


def read_graph(
    graph: messages.GraphProto, extra_outputs: Sequence[str] = (), depth: int = 0, overridden: Collection[str] = ()
) -> Body:
    """An input that has an initializer is a constant, unless it is `overridden`."""
    initializers = {name: tensor for name, tensor in read_initializers(graph).items() if name not in overridden}
    declared = {text(value.name): value.type for value in graph.input if text(value.name) not in initializers}
    inputs = tuple(name for value in graph.input if (name := text(value.name)) in declared)
    outputs = (*(text(value.name) for value in graph.output), *extra_outputs)
    operations, outer = _schedule(graph.node, {*inputs, *initializers}, outputs, depth)
    return Body(inputs, outputs, initializers, operations, outer, declared)


def read_function(function: messages.FunctionProto) -> Function:
    inputs, outputs = tuple(map(text, function.input)), tuple(map(text, function.output))
    operations, _ = _schedule(function.node, set(inputs), outputs, 0)
    defaults = read_attributes(function.attribute_proto)
    return Function(Body(inputs, outputs, {}, operations, ()), read_opsets(function.opset_import), defaults)


def read_attributes(protos: Iterable[messages.AttributeProto], depth: int = 0) -> dict[str, Attribute]:
    return {
        text(proto.name): Attribute(proto, read_graph(proto.g, (), depth + 1) if proto.HasField("g") else None)
        for proto in protos
        if not text(proto.name).startswith("__")  # ONNX keeps such names for tools' own notes
    }


def _read_operation(node: messages.NodeProto, index: int, depth: int) -> Operation:
    attributes, inputs = read_attributes(node.attribute, depth), tuple(map(text, node.input))
    captured = [name for attribute in attributes.values() if attribute.body for name in attribute.body.outer]
    operator, domain = text(node.op_type), canonical_domain(node.domain)
    name = text(node.name) or f"{operator}_{index}"
    reads = (*filter(None, inputs), *captured)
    return Operation(name, domain, operator, node.overload, inputs, tuple(map(text, node.output)), attributes, reads)


def _schedule(
    nodes: Sequence[messages.NodeProto], given: set[str], outputs: Sequence[str], depth: int
) -> tuple[tuple[Operation, ...], tuple[str, ...]]:
    """The operations that the outputs need, in the file's order where that can run, and the outer names read."""
    if depth > MOST_NESTING:
        raise ModelError(f"subgraphs are nested past the limit of {MOST_NESTING} levels")
    if len(nodes) > MOST_OPERATIONS:
        raise ModelError(f"a graph of {len(nodes)} nodes is past the limit of {MOST_OPERATIONS}")
    operations = [_read_operation(node, index, depth) for index, node in enumerate(nodes)]
    producers: dict[str, Operation] = {}
    for operation in operations:
        for name in filter(None, operation.outputs):
            if name in producers or name in given:
                raise ModelError(f"node {operation.name!r} defines {name!r}, which already has a definition")
            producers[name] = operation
    kept, needed = _needed(_sorted(operations, producers), outputs)
    return kept, tuple(name for name in needed if name not in producers and name not in given)


def _needed(operations: Sequence[Operation], outputs: Sequence[str]) -> tuple[tuple[Operation, ...], list[str]]:
    needed, kept = dict.fromkeys(outputs), []
    for operation in reversed(operations):
        if any(name in needed for name in operation.outputs):
            needed.update(dict.fromkeys(operation.reads))
            kept.append(operation)
    return tuple(reversed(kept)), list(needed)


def _sorted(operations: Sequence[Operation], producers: Mapping[str, Operation]) -> list[Operation]:
    done: dict[Operation, None] = {}
    for root in operations:
        path = {root: iter(root.reads)}  # a stack, since chains may be far deeper than Python's
        while path:
            operation = next(reversed(path))
            waiting = next((producers[n] for n in path[operation] if n in producers and producers[n] not in done), None)
            if waiting is None:
                done[path.popitem()[0]] = None
            elif waiting in path:
                raise ModelError(f"node {waiting.name!r} ({waiting.operator}) depends on its own output")
            else:
                path[waiting] = iter(waiting.reads)
    return list(done)
