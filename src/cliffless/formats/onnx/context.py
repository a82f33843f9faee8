"""The builder that ONNX operators are given: it also knows the node being read, ONNX's types, and variants."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cliffless.formats.onnx.kinds import STRING, Kind, native_kind
from cliffless.formats.variants import VariantBuilder
from cliffless.graph import primitives as p
from cliffless.graph.builder import Branch
from cliffless.graph.formula import INT64, Array, DType
from cliffless.graph.model import Node, Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Dim, Shape
from cliffless.graph.stored import StoredMatrix
from cliffless.graph.widening import matrix_of, widened_constant

Ints = Sequence[int]
Floats = Sequence[float]
Strings = Sequence[str]
_NEVER_FOLDED = (p.Host, p.If, p.Loop, p.ReadSizes)
_PICKING = (p.Gather, p.GatherElements, p.Slice, p.Reshape, p.Transpose)


@dataclass(frozen=True)
class Tensor:
    """A tensor attribute."""

    array: Array
    kind: Kind


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute. Each call of `build` adds its nodes anew."""

    build: Callable[[Sequence[Value]], list[Value]]
    ranks: tuple[int, ...]  # of its inputs, as declared


class _Pick(NamedTuple):
    """Strings that were picked from a constant table."""

    texts: list[str]
    positions: Value
    size: int  # of the table, in bytes


class RanksDifferError(Exception):
    """The sides of a branch give different ranks, so what follows has to be read once for each."""

    def __init__(self, condition: Value, sides: tuple[Branch, Branch]):
        self.condition, self.sides = condition, sides


class Context(VariantBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.version = 0  # of the operator set that the node belongs to
        self.weight_bytes = 0  # of the tensors read so far
        self.wanted: tuple[bool, ...] = ()  # which of the node's outputs have a name
        self.kinds: dict[Value, Kind] = {}  # only of values whose storage does not tell
        # For a sequence of single slices: the tensor, the axis, and whether the members drop that axis.
        self.unbound: dict[Value, tuple[Value, int, bool]] = {}
        self._picks: dict[Value, _Pick] = {}
        # What would be constant if stored weights were widened, and those of them that an operator needed so.
        self._deferred: dict[Value, Node] = {}
        self._widened: dict[Value, Value] = {}

    def record(self, primitive: p.Primitive, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        super().record(primitive, inputs, outputs)
        unknown = [value for value in inputs if value.constant is None]
        follows = bool(unknown) and all(value in self._deferred for value in unknown)
        if isinstance(primitive, p.Widen) or (follows and not isinstance(primitive, _NEVER_FOLDED)):
            self._deferred[outputs[0]] = self.nodes[-1]

    def plain(self, value: Value) -> Value:
        """`value` as a constant, if only the stored width of some weights kept it from being one."""
        if (node := self._deferred.get(value)) is None:
            return value
        if (result := self._widened.get(value)) is not None:
            return result
        if isinstance(node.primitive, p.Widen):
            result = widened_constant(node)
        else:
            result = self.emit(node.primitive, list(map(self.plain, node.inputs)), value.shape, value.dtype)
        result = self.as_kind(result, self.kind(value))
        if result.constant is not None:
            self._widened[value] = result
        return result

    def repeated(self, value: Value) -> Value:
        """Stored weights of an outer graph, built anew in a subgraph, whose passes can then see them."""
        if (node := self._deferred.get(value)) is None:
            return value
        result = Value(value.dtype, value.shape)
        self.record(node.primitive, list(map(self.repeated, node.inputs)), [result])
        return self.as_kind(result, self.kind(value))

    def stored_form(self, value: Value) -> StoredMatrix | None:
        """The matrix that `value` is widened from, and then at most reshaped."""
        node = self._deferred.get(value)
        if node is not None and isinstance(node.primitive, p.Reshape):
            return self.stored_form(node.inputs[0])
        return matrix_of(node) if node is not None and isinstance(node.primitive, p.Widen) else None

    def wants(self, output: int) -> bool:
        return output < len(self.wanted) and self.wanted[output]

    def choice(self, name: str, given: str, allowed: Iterable[str]) -> str:
        if given not in allowed:
            self.unsupported(f"{name} {given!r} is not supported; expected one of {', '.join(allowed)}")
        return given

    def kind(self, value: Value) -> Kind:
        return self.kinds.get(value) or native_kind(value.dtype)

    def shaped_kind(self, value: Value) -> Kind:
        return replace(self.kind(value), shape=tuple(dim if isinstance(dim, int) else None for dim in value.shape))

    def as_kind(self, value: Value, kind: Kind) -> Value:
        """The same stored elements, taken as another of ONNX's types."""
        kind = kind if kind.shape is None else replace(kind, shape=None)
        if value.dtype != kind.storage:
            self.fail(f"expected {kind}, got {self.kind(value)}")
        if self.kind(value) == kind:
            return value
        if not value.name and value not in self.kinds:  # no other node has seen it yet
            self.kinds[value] = kind
            return value
        alias = Value(value.dtype, value.shape, constant=value.constant)
        if value.constant is None:
            self.record(p.Reshape(), [value], [alias])
        if not kind.is_native:
            self.kinds[alias] = kind
        return alias

    def stored(self, tensor: Tensor) -> Value:
        if tensor.kind == STRING:
            return self.strings(list(tensor.array.flat), tensor.array.shape)
        return self.as_kind(constant(tensor.array), tensor.kind)

    def strings(self, texts: Strings, shape: Shape | None = None) -> Value:
        listed = list(texts)
        (handles,) = self.host("strings", [], [(INT64, (len(listed),))], texts=listed)
        size = sum(map(sys.getsizeof, listed))
        self._picks[handles] = _Pick(listed, constant(np.arange(len(listed)), INT64), size)
        return self.as_kind(handles if shape is None else self.reshape(handles, shape), STRING)

    def emit(self, primitive: p.Primitive, inputs: Sequence[Value], shape: Iterable[Dim], dtype: DType) -> Value:
        """Picks from constant strings by their positions, so that a call makes handles only for those that it picks."""
        if not isinstance(primitive, _PICKING) or inputs[0] not in self._picks or self.folding_allowance <= 0:
            return super().emit(primitive, inputs, shape, dtype)
        texts, positions, size = self._picks[inputs[0]]
        positions = super().emit(primitive, [positions, *inputs[1:]], shape, dtype)
        (handles,) = self.host("strings_at", [positions], [(INT64, positions.shape)], texts=texts)
        self._picks[handles] = _Pick(texts, positions, size)
        self.folding_allowance -= size  # the program has a copy of them for each step
        return handles

    def dims(self, given: Value | Sequence[Dim]) -> Shape:
        """The sizes in an attribute, or in a short tensor."""
        if not isinstance(given, Value):
            return tuple(given)
        self.static(given.count, "the length of a list of sizes")
        return self.read_sizes(self.cast(given, INT64))

    def integers(self, given: Value | Ints, what: str) -> list[int]:
        """The numbers in an attribute, or in a tensor that has to be known at compile time."""
        return [int(n) for n in self.known(given, what).flat] if isinstance(given, Value) else list(given)

    def real(self, dim: Dim, like: Value) -> Value:
        """A size as a scalar of the type of `like`."""
        return self.cast(self.scalar(dim), like.dtype)

    def choose(self, condition: Value, if_true: Branch, if_false: Branch) -> list[Value]:
        """`branch`, keeping ONNX's types. Raises `RanksDifferError` where the sides cannot be joined."""
        seen: list[Sequence[Value]] = []

        def watched(side: Branch) -> Sequence[Value]:
            seen.append(side())
            if len(seen[0]) == len(seen[-1]) and any(a.rank != b.rank for a, b in zip(seen[0], seen[-1])):
                raise RanksDifferError(condition, (if_true, if_false))
            return seen[-1]

        results = self.branch(condition, lambda: watched(if_true), lambda: watched(if_false))
        if len(seen) == 1:
            return results
        return [self.as_kind(r, self.kind(a).merged(self.kind(b))) for r, a, b in zip(results, *seen)]
