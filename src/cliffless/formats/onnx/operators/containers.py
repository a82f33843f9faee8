"""Sequences and optionals. While a sequence's members are known, reading it needs no host step."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

from cliffless.formats.layers import movement
from cliffless.formats.onnx.context import Context
from cliffless.formats.onnx.kinds import Kind, element_kind
from cliffless.formats.onnx.registry import operator
from cliffless.graph import sizes
from cliffless.graph.folding import MOST_SYMBOLIC_ELEMENTS
from cliffless.graph.formula import BOOL, INT64
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

_MOST_KNOWN_MEMBERS = 1024
_UNLESS_KNOWN = "unless its members are known"


def _handle(b: Context, function: str, inputs: Sequence[Value], kind: Kind, **attributes: object) -> Value:
    return b.as_kind(b.host(function, inputs, [(INT64, ())], **attributes)[0], kind)


def _content(b: Context, container: Value, name: str = "seq") -> Kind:
    kind = b.kind(container)
    if kind.name == "optional" and name == "seq" and kind.element:  # as a loop may carry it
        kind = kind.element
    if kind.name != name or kind.element is None:
        b.fail(f"expected a value of type {name}, got {kind}")
    return kind.element


def _shape(b: Context, member: Kind) -> tuple[int | None, ...]:
    if member.element is None and member.shape is None:
        b.unsupported("the rank of the tensors that it takes out is not known: declare their shape in the model")
    return member.shape or ()


@operator("SequenceEmpty", host="always", sets_kinds=True)
def sequence_empty(b: Context, *, dtype: int = 1) -> Value:
    return _handle(b, "sequence_construct", [], Kind("seq", element_kind(dtype), items=(), is_unfilled=True))


@operator("SequenceConstruct", host="always", sets_kinds=True)
def sequence_construct(b: Context, first: Value, *others: Value) -> Value:
    items = (first, *others)
    return _handle(b, "sequence_construct", items, Kind("seq", _common_kind(b, map(b.shaped_kind, items)), items=items))


def _common_kind(b: Context, kinds: Iterable[Kind]) -> Kind:
    def merged(first: Kind, second: Kind) -> Kind:
        if str(first) != str(second):
            b.fail(f"a sequence cannot hold both {first} and {second}")
        return first.merged(second)

    return reduce(merged, kinds)


@operator("SequenceInsert", host="always", sets_kinds=True)
def sequence_insert(b: Context, sequence: Value, item: Value, position: Value | None) -> Value:
    kind, member = b.kind(sequence), _common_kind(b, [_content(b, sequence), b.shaped_kind(item)])
    is_known = kind.items is not None and position is None and len(kind.items) < _MOST_KNOWN_MEMBERS
    items = (*(kind.items or ()), item) if is_known else None
    result = Kind("seq", b.shaped_kind(item) if kind.is_unfilled else member, items=items)
    return _handle(b, "sequence_insert", [sequence, item, *filter(None, [position])], result)


@operator("SequenceErase", host="always", sets_kinds=True)
def sequence_erase(b: Context, sequence: Value, position: Value | None) -> Value:
    return _handle(b, "sequence_erase", [sequence, position or constant(-1)], Kind("seq", _content(b, sequence)))


@operator("SequenceLength", host=_UNLESS_KNOWN, sets_kinds=True)
def sequence_length(b: Context, sequence: Value) -> Value:
    items = b.kind(sequence).items
    if sequence in b.unbound:
        x, axis, _ = b.unbound[sequence]
        return b.scalar(x.shape[axis])
    return b.host("sequence_length", [sequence], [(INT64, ())])[0] if items is None else b.scalar(len(items))


@operator("SequenceAt", host=_UNLESS_KNOWN, sets_kinds=True)
def sequence_at(b: Context, sequence: Value, position: Value) -> Value:
    member, items = _content(b, sequence), b.kind(sequence).items
    if items and position.constant is not None and -len(items) <= (index := int(position.constant.item())) < len(items):
        return items[index]
    if sequence in b.unbound:
        x, axis, squeeze = b.unbound[sequence]
        return b.as_kind(b.gather(x, b.reshape(position, () if squeeze else (1,)), axis), member)
    shape = _shape(b, member)
    return b.as_kind(b.host("sequence_at", [sequence, position], [(member.storage, shape)], rank=len(shape))[0], member)


@operator("ConcatFromSequence", host=_UNLESS_KNOWN, sets_kinds=True)
def concat_from_sequence(b: Context, sequence: Value, *, axis: int, new_axis: int = 0) -> Value:
    member = _content(b, sequence)
    if sequence in b.unbound:
        x, source, squeeze = b.unbound[sequence]
        members = movement.move_axis(b, x, source, 0)
        members = members if squeeze else movement.unsqueeze(b, members, [source + 1])
        axis = b.axis(axis, members.rank - (not new_axis))
        x = movement.move_axis(b, members, 0, axis)
        joined = (*x.shape[:axis], sizes.product(x.shape[axis : axis + 2]), *x.shape[axis + 2 :])
        return b.as_kind(x if new_axis else b.reshape(x, joined), member)
    if items := b.kind(sequence).items:
        return b.as_kind(movement.stack(b, items, axis) if new_axis else b.concat(items, axis), member)
    shape = _shape(b, member)
    axis = b.axis(axis, len(shape) + bool(new_axis))
    result = member.storage, (*shape[:axis], None, *shape[axis + (not new_axis) :])
    options = {"axis": axis, "stack": bool(new_axis), "rank": len(shape)}
    return b.as_kind(b.host("sequence_concat", [sequence], [result], **options)[0], member)


@operator("SplitToSequence", host="always", sets_kinds=True)
def split_to_sequence(b: Context, x: Value, split: Value | None, *, axis: int = 0, keepdims: int = 1) -> Value:
    axis, whole = b.axis(axis, x.rank), b.shaped_kind(x)
    lengths, size = split or constant(1), x.shape[axis]
    singly = b.uniform_element(lengths) == 1
    # ONNX ignores `keepdims` beside any split, but ONNX Runtime heeds it beside a scalar 1, and PyTorch relies on that.
    squeeze = singly and not lengths.rank and not keepdims
    if lengths.rank > 1 or lengths.dtype.kind != "i":
        b.fail(f"the lengths must be an integer scalar or vector, got {lengths}")
    known = None
    if lengths.rank and isinstance(lengths.count, int) and lengths.count <= MOST_SYMBOLIC_ELEMENTS:
        known = b.dims(lengths)
    elif not lengths.rank and lengths.constant is not None and isinstance(size, int):
        length = int(lengths.constant)
        if length > 0 and size <= _MOST_KNOWN_MEMBERS * length:
            known = tuple(min(length, size - start) for start in range(0, size, length))
    parts = movement.split(b, x, axis, known) if known else []
    items = tuple(b.as_kind(movement.squeeze(b, part, [axis]) if squeeze else part, whole) for part in parts)
    shape = _shape(b, whole)
    member = replace(whole, shape=(*shape[:axis], *([] if squeeze else [1 if singly else None]), *shape[axis + 1 :]))
    kind = Kind("seq", member, items=items or None)
    sequence = _handle(b, "sequence_split", [x, lengths], kind, axis=axis, squeeze=squeeze)
    if singly:
        if lengths.rank:
            b.same(lengths.count, size, "cannot split an axis of {} into {} parts of 1", size, lengths.count)
        b.unbound[sequence] = x, axis, squeeze
    return sequence


@operator("Optional", host="always", sets_kinds=True)
def optional(b: Context, content: Value | None, *, type: Kind | None = None) -> Value:
    if content is None:
        return _handle(b, "optional_wrap", [], Kind("optional", type or b.fail("it has neither an input nor a type")))
    kind = Kind("optional", replace(b.shaped_kind(content), items=None))
    return b.as_kind(content, kind) if b.kind(content).element else _handle(b, "optional_wrap", [content], kind)


@operator("OptionalHasElement", host="on optionals", sets_kinds=True)
def optional_has_element(b: Context, x: Value | None) -> Value:
    if x is None or b.kind(x).name != "optional":
        return constant(x is not None)
    return b.host("optional_has", [x], [(BOOL, ())])[0]


@operator("OptionalGetElement", host="on optionals", sets_kinds=True)
def optional_get_element(b: Context, x: Value) -> Value:
    if b.kind(x).name != "optional":
        return x
    content = _content(b, x, "optional")
    shape = _shape(b, content)
    rank = None if content.element else len(shape)
    return b.as_kind(b.host("optional_get", [x], [(content.storage, shape)], rank=rank)[0], content)
