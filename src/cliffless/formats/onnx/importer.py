"""Walks ONNX graphs, subgraphs and functions, and builds each node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from cliffless.errors import CliffError, ModelError
from cliffless.formats.onnx import (
    messages,
    operators,  # noqa: F401  (fills the registry)
)
from cliffless.formats.onnx.context import Context, RanksDifferError, Subgraph, Tensor
from cliffless.formats.onnx.functions import bound_kinds, has_body, standard_function
from cliffless.formats.onnx.kinds import Kind, declared_kind, text
from cliffless.formats.onnx.registry import DEFINITIONS, find_schema
from cliffless.formats.onnx.structure import MOST_NESTING, MOST_OPERATIONS, Attribute, Body, Function, Operation
from cliffless.formats.onnx.tensors import TensorReader
from cliffless.graph.builder import Branch
from cliffless.graph.model import SourceNode, Value
from cliffless.graph.stored import StoredMatrix

MOST_FORKS = 32
Scope = dict[str, Value | None]  # None is an optional input that a function's caller left out
# What Python and NumPy raise when an operator meets attributes or ranks that make no sense for it.
_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, StopIteration)


@dataclass(frozen=True)
class Frame:
    """The model or the function call within which nodes are read."""

    opsets: Mapping[str, int]
    attributes: Mapping[str, Attribute] = field(default_factory=dict)  # the caller's
    prefix: str = ""
    source: SourceNode | None = None  # set within ONNX's own functions, whose nodes the user never saw
    depth: int = 0


class Importer:
    def __init__(self, tensors: TensorReader, functions: Mapping[tuple[str, str, str], Function], size: int):
        """`size` is the number of nodes with the model's functions inlined."""
        self.b = Context()
        self._tensors, self._functions = tensors, functions
        self._decoded: dict[object, Tensor] = {}
        self._matrices: dict[object, tuple[StoredMatrix, Kind] | None] = {}
        self._forks = 0
        # A loop's body is read until its sizes settle, and what follows a fork twice, so nesting multiplies the work.
        self._readings_left = min(10_000 + 50 * size, 4 * MOST_OPERATIONS)

    def build(self, body: Body, scope: Scope, frame: Frame, start: int = 0) -> list[Value]:
        """Builds the operations from `start` on, adding their outputs to `scope`, and gives the body's outputs."""
        for index in range(start, len(body.operations)):
            operation = body.operations[index]
            with self._reading(operation, frame):
                for name in operation.reads:
                    self._look_up(name, body, scope)
                try:
                    self._assign(operation, self._apply(operation, scope, frame), scope)
                except RanksDifferError as fork:
                    return self._fork(fork, body, scope, frame, index)
        return [value for name in body.outputs if (value := self._look_up(name, body, scope)) is not None]

    def _look_up(self, name: str, body: Body, scope: Scope) -> Value | None:
        if name not in scope and name in body.initializers:
            scope[name] = self._initializer((body, name), body.initializers[name])
        if name not in scope:
            self.b.fail(f"{name!r} is read, but no node, input or initializer defines it")
        return scope[name]

    def _initializer(self, key: object, proto: messages.TensorProto | messages.SparseTensorProto) -> Value:
        if is_new := key not in self._matrices:
            self._matrices[key] = self._tensors.read_stored(proto)
        if (found := self._matrices[key]) is None:
            return self.b.stored(self._tensor(key, proto))
        matrix, kind = found
        if is_new:
            self.b.folding_allowance += 128 * matrix.codes.nbytes
            self.b.weight_bytes += matrix.codes.nbytes
        return self.b.as_kind(self.b.reshape(self.b.widen(matrix, kind.storage), proto.dims), kind)

    def _tensor(self, key: object, proto: messages.TensorProto | messages.SparseTensorProto) -> Tensor:
        if key not in self._decoded:
            self._decoded[key] = Tensor(*self._tensors.read(proto))
            array = self._decoded[key].array
            # Bytes may each hold two weights, which are unpacked, widened, shifted and scaled.
            self.b.folding_allowance += (64 if array.itemsize == 1 else 8) * array.nbytes
            self.b.weight_bytes += array.nbytes
        return self._decoded[key]

    @contextmanager
    def _reading(self, operation: Operation, frame: Frame) -> Iterator[None]:
        b = self.b
        outer = b.sources, b.version, b.wanted
        source = frame.source or SourceNode(frame.prefix + operation.name, operation.operator)
        b.sources, b.wanted = (source,), tuple(map(bool, operation.outputs))
        b.version = frame.opsets.get(operation.domain, 1)
        self._readings_left -= frame.source is None
        if self._readings_left < 0:
            b.unsupported("loops that change their sizes are nested past the limit: flatten some of them")
        if frame.depth > MOST_NESTING:
            b.unsupported(f"subgraphs and functions are nested past the limit of {MOST_NESTING} levels")
        try:
            yield
        except CliffError as error:
            if not str(error).startswith("node "):
                error.args = (f"{source}: {error}",)
            raise
        except _MALFORMED as error:
            raise ModelError(f"{source}: its inputs and attributes do not fit the operator ({error})") from error
        finally:
            b.sources, b.version, b.wanted = outer

    def _assign(self, operation: Operation, results: Sequence[Value | None], scope: Scope) -> None:
        for index, name in enumerate(operation.outputs):
            value = results[index] if index < len(results) else None
            if name and value is None:
                self.b.fail(f"it gives no output {index} ({name!r})")
            if name and value is not None:
                value.name = value.name or name
                scope[name] = value

    def _fork(self, fork: RanksDifferError, body: Body, scope: Scope, frame: Frame, index: int) -> list[Value]:
        """Reads the rest of the body once for each side of a branch."""

        def rest(side: Branch) -> list[Value]:
            own = dict(scope)
            self._assign(body.operations[index], side(), own)
            return self.build(body, own, frame, index + 1)

        self._forks += 1
        try:
            if self._forks <= MOST_FORKS:
                return self.b.choose(fork.condition, lambda: rest(fork.sides[0]), lambda: rest(fork.sides[1]))
        except RanksDifferError:
            pass
        return self.b.ask_for_variant(fork.condition, "the rank of its outputs")

    def _apply(self, operation: Operation, scope: Scope, frame: Frame) -> Sequence[Value | None]:
        b, key = self.b, (operation.domain, operation.operator)
        inputs = [scope[name] if name else None for name in operation.inputs]
        attributes = {}
        for name, attribute in operation.attributes.items():
            reference = attribute.proto.ref_attr_name
            if not reference or reference in frame.attributes:
                attributes[name] = frame.attributes[reference] if reference else attribute
        if function := self._functions.get((*key, operation.overload)):
            inner = replace(frame, prefix=f"{frame.prefix}{operation.name}/")
            return self._call(function, inputs, attributes, inner)
        # ONNX leaves names with two leading underscores to tools, for their own notes.
        attributes = {name: attribute for name, attribute in attributes.items() if not name.startswith("__")}
        definition = DEFINITIONS.get(key)
        if definition is None or not definition.takes_stored:
            inputs = [value and b.plain(value) for value in inputs]
        if definition is None:
            schema = find_schema(*key, b.version)
            if schema is None or not has_body(schema):
                b.unsupported(f"its definition needs {operation.operator}, which is not supported")
            function = standard_function(b, schema, operation, inputs, attributes)
            return self._call(function, inputs, attributes, replace(frame, source=b.sources[0]))
        options = {
            name: self._attribute(attribute, scope, frame)
            for name, attribute in attributes.items()
            if not definition.ignores(name)
        }
        if definition.takes_strings or not any(value in b.kinds for value in inputs):
            return definition(b, inputs, options)
        kinds = bound_kinds(b, find_schema(*key, b.version), definition.typed_like, inputs)
        results = definition(b, inputs, options)
        if definition.sets_kinds:
            return results
        return [b.as_kind(v, kind) if v and kind and v.dtype == kind.storage else v for v, kind in zip(results, kinds)]

    def _call(
        self,
        function: Function,
        inputs: Sequence[Value | None],
        attributes: Mapping[str, Attribute],
        frame: Frame,
    ) -> list[Value | None]:
        names = function.body.inputs
        if any(inputs[len(names) :]):
            self.b.fail(f"expected at most {len(names)} inputs, got {len(inputs)}")
        scope: Scope = {**dict.fromkeys(names), **dict(zip(names, inputs))}
        opsets, given = {**frame.opsets, **function.opsets}, {**function.defaults, **attributes}
        inner = replace(frame, opsets=opsets, attributes=given, depth=frame.depth + 1)
        results = iter(self.build(function.body.giving(self.b.wanted), scope, inner))
        return [next(results, None) if wanted else None for wanted in self.b.wanted]

    def _attribute(self, attribute: Attribute, scope: Scope, frame: Frame) -> tuple[int, object]:
        proto, code = attribute.proto, attribute.proto.type
        if attribute.body is not None:
            return messages.AttributeProto.GRAPH, self._subgraph(attribute.body, scope, frame)
        if code in (proto.UNDEFINED, proto.GRAPH):
            self.b.fail(f"attribute {proto.name!r} has no value")
        if code in (proto.TENSOR, proto.SPARSE_TENSOR):
            return code, self._tensor(attribute, proto.t if code == proto.TENSOR else proto.sparse_tensor)
        if code in (proto.STRING, proto.STRINGS):
            return code, text(proto.s) if code == proto.STRING else list(map(text, proto.strings))
        if code in (proto.INT, proto.FLOAT):
            return code, proto.i if code == proto.INT else proto.f
        if code in (proto.INTS, proto.FLOATS):
            return code, list(proto.ints if code == proto.INTS else proto.floats)
        return code, declared_kind(proto.tp) if code == proto.TYPE_PROTO else None  # no operator takes the others

    def _subgraph(self, body: Body, scope: Scope, frame: Frame) -> Subgraph:
        def build(inputs: Sequence[Value]) -> list[Value]:
            if len(inputs) != len(body.inputs):
                self.b.fail(f"its subgraph must take {len(inputs)} inputs, but takes {len(body.inputs)}")
            own: Scope = {
                name: (value := scope[name]) and self.b.repeated(value) for name in body.outer if name in scope
            }
            return self.build(body, own | dict(zip(body.inputs, inputs)), replace(frame, depth=frame.depth + 1))

        return Subgraph(build, tuple(len(body.declared[name].tensor_type.shape.dim) for name in body.inputs))
