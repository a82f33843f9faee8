"""A TFLite or Circle file as plain records, in which every index has been checked."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from cliffless.errors import ModelError, UnsupportedError
from cliffless.formats.flatbuffer import Table
from cliffless.formats.identifiers import CIRCLE
from cliffless.formats.tflite.names import CIRCLE_OPERATORS, CIRCLE_TYPES, OPERATORS, TYPES
from cliffless.graph.formula import Array
from cliffless.graph.recorder import MOST_AXES

T = TypeVar("T")
_VERSION = 3
_CIRCLE_VERSIONS = (0, _VERSION)  # ONE's own converters write 0
_TYPES = dict(enumerate(TYPES))
SECOND_OPTIONS = 1000  # added to the codes of the schema's second union of options


@dataclass(frozen=True, eq=False)
class Tensor:
    index: int
    name: str
    label: str  # the name, made unique
    type: str
    shape: tuple[int, ...]
    signature: tuple[int, ...]  # the shape, with -1 for each free axis
    content: Array  # bytes
    quantization: Table
    sparsity: Table
    is_variable: bool
    is_external: bool
    is_compressed: bool = False


class Operator(NamedTuple):
    kind: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options_code: int
    options: Table
    custom_options: Array


class Subgraph(NamedTuple):
    name: str
    tensors: list[Tensor]
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]


class Signature(NamedTuple):
    """A named entry point: a subgraph, and the indices of its tensors by their public names."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


class File(NamedTuple):
    description: str
    subgraphs: list[Subgraph]
    signatures: dict[str, Signature]
    size: int  # in bytes


def at(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise ModelError(f"{what} {index} is named, but there are only {len(items)}: the file is damaged")
    return items[index]


def parse(data: bytes) -> File:
    model = Table.root(data)
    is_circle = data[4:8] == CIRCLE
    version = model.number(0, "I")
    if is_circle and version not in _CIRCLE_VERSIONS:
        raise UnsupportedError(
            f"expected version 0 or {_VERSION} of the Circle schema, got {version}: convert it again"
        )
    if not is_circle and version != _VERSION:
        raise UnsupportedError(f"expected version {_VERSION} of the TFLite schema, got {version}: convert it again")
    kinds = [_operator_kind(table, is_circle) for table in model.tables(1)]
    buffers = [_content(table, 0, 1) for table in model.tables(4)] or [np.empty(0, np.uint8)]
    subgraphs = [_subgraph(table, kinds, buffers, is_circle) for table in model.tables(2)]
    signatures = {table.text(2): _signature(table, subgraphs) for table in model.tables(7)}
    return File(model.text(3), subgraphs, signatures, len(data))


def operator_name(short_code: int, long_code: int, is_circle: bool) -> str:
    """The first field ran out of bits, and a writer may leave either one at 0."""
    if is_circle and (code := min(short_code, long_code)) < 0:
        return CIRCLE_OPERATORS.get(code, f"builtin operator {code}")
    code = max(short_code, long_code)
    return OPERATORS[code] if 0 <= code < len(OPERATORS) else f"builtin operator {code}"


def _operator_kind(table: Table, is_circle: bool) -> str:
    kind = operator_name(table.number(0, "b"), table.number(3, "i"), is_circle)
    return f"CUSTOM:{table.text(1)}" if kind == "CUSTOM" else kind


def _content(table: Table, slot: int, offset_slot: int) -> Array:
    """Large models keep their bytes after the flatbuffer, at an offset."""
    if (offset := table.number(offset_slot, "Q")) > 1:
        return table.source.array(np.uint8, offset, table.number(offset_slot + 1, "Q"))
    return table.array(slot, np.uint8)


def _tensor(table: Table, index: int, name: str, label: str, buffers: Sequence[Array], is_circle: bool) -> Tensor:
    shape = table.integers(0)
    signature = table.integers(7)
    code = table.number(1, "b")
    if len(shape) > MOST_AXES:
        raise ModelError(f"tensor {label!r} has {len(shape)} axes, which is past the limit of {MOST_AXES}")
    return Tensor(
        index,
        name,
        label,
        (CIRCLE_TYPES if is_circle and code < 0 else _TYPES).get(code, f"type {code}"),
        shape,
        signature if len(signature) == len(shape) else shape,
        at(buffers, table.number(2, "I"), "buffer"),
        quantization=table.table(4),
        sparsity=table.table(6),
        is_variable=table.number(5, "?"),
        is_external=not is_circle and table.number(10, "I") != 0,  # the two schemas use this slot differently
        is_compressed=is_circle and table.number(10, "b") != 0,
    )


def _subgraph(table: Table, kinds: Sequence[str], buffers: Sequence[Array], is_circle: bool) -> Subgraph:
    if is_circle and table.number(5, "b"):
        raise UnsupportedError("the data format CHANNELS_FIRST is not supported: convert the model to NHWC")
    entries = table.tables(0)
    names = [entry.text(3) for entry in entries]
    counts = Counter(names)
    tensors = [
        _tensor(entry, index, name, name if counts[name] == 1 else f"{name}#{index}", buffers, is_circle)
        for index, (entry, name) in enumerate(zip(entries, names))
    ]

    def listed(holder: Table, slot: int) -> list[Tensor]:
        return [at(tensors, index, "tensor") for index in holder.integers(slot)]

    def operator(entry: Table) -> Operator:
        inputs = [None if index == -1 else at(tensors, index, "tensor") for index in entry.integers(1)]
        second = entry.number(11, "B")
        options = (SECOND_OPTIONS + second, entry.table(12)) if second else (entry.number(3, "B"), entry.table(4))
        kind = at(kinds, entry.number(0, "I"), "operator code")
        return Operator(kind, inputs, listed(entry, 2), *options, _content(entry, 5, 9))

    return Subgraph(table.text(4), tensors, listed(table, 1), listed(table, 2), list(map(operator, table.tables(3))))


def _signature(table: Table, subgraphs: Sequence[Subgraph]) -> Signature:
    index = table.number(4, "I")
    tensors = at(subgraphs, index, "subgraph").tensors
    inputs, outputs = (
        {entry.text(0): at(tensors, entry.number(1, "I"), "tensor").index for entry in table.tables(slot)}
        for slot in (0, 1)
    )
    return Signature(index, inputs, outputs)
