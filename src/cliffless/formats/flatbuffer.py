"""FlatBuffers and FlexBuffers, read with every offset checked. Their own Python library checks none."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from cliffless.errors import ModelError
from cliffless.graph.formula import Array

_ADVICE = "the file is cut off or damaged, so download or convert it again"
_USUAL_READINGS = 4  # how many times over a file may be read


class Bytes:
    """A buffer that refuses reads outside it, and the far more reading than its size that shared offsets can cause."""

    def __init__(self, data: bytes, readings: int = _USUAL_READINGS):
        self.data, self._allowance = data, readings * len(data) + 2**16

    def spend(self, amount: int) -> None:
        self._allowance -= amount
        if self._allowance < 0:
            raise ModelError(f"its tables refer to the same bytes over and over: {_ADVICE}")

    def check(self, start: int, size: int) -> None:
        if start < 0 or start + size > len(self.data):
            raise ModelError(f"{size} bytes at offset {start} lie outside the {len(self.data)} there are: {_ADVICE}")

    def number(self, code: str, position: int) -> Any:
        self.check(position, struct.calcsize(f"<{code}"))
        return struct.unpack_from(f"<{code}", self.data, position)[0]

    def array(self, dtype: DTypeLike, start: int, count: int) -> Array:
        self.check(start, count * np.dtype(dtype).itemsize)
        return np.frombuffer(self.data, dtype, count, start)


class Table:
    """Fields are found by their slot in the schema. An absent table has only defaults."""

    def __init__(self, source: Bytes, position: int | None):
        self.source, self._position, self._slots = source, position, 0
        if position is not None:
            source.spend(4)
            self._directory = position - source.number("i", position)
            self._slots = source.number("H", self._directory) // 2 - 2

    @staticmethod
    def root(data: bytes, readings: int = _USUAL_READINGS) -> Table:
        source = Bytes(data, readings)
        return Table(source, source.number("I", 0))

    def __bool__(self) -> bool:
        return self._position is not None

    def _field(self, slot: int) -> int | None:
        if self._position is None or slot >= self._slots:
            return None
        offset: int = self.source.number("H", self._directory + 4 + 2 * slot)
        return self._position + offset if offset else None

    def _target(self, slot: int) -> int | None:
        field = self._field(slot)
        return None if field is None else field + self.source.number("I", field)

    def number(self, slot: int, code: str, default: object = 0) -> Any:
        """`code` is one of the `struct` module's."""
        field = self._field(slot)
        return default if field is None else self.source.number(code, field)

    def table(self, slot: int) -> Table:
        return Table(self.source, self._target(slot))

    def array(self, slot: int, dtype: DTypeLike) -> Array:
        """A view of a vector's bytes."""
        if (start := self._target(slot)) is None:
            return np.empty(0, dtype)
        return self.source.array(dtype, start + 4, self.source.number("I", start))

    def _spent(self, slot: int, dtype: DTypeLike) -> Array:
        array = self.array(slot, dtype)
        self.source.spend(array.size)
        return array

    def integers(self, slot: int) -> tuple[int, ...]:
        return tuple(self._spent(slot, "<i4").tolist())

    def numbers(self, slot: int, dtype: DTypeLike) -> list[Any]:
        return list(self._spent(slot, dtype).tolist())

    def content(self, slot: int) -> bytes:
        return self._spent(slot, np.uint8).tobytes()

    def text(self, slot: int) -> str:
        return self.content(slot).decode(errors="replace")

    def _elements(self, slot: int) -> list[int]:
        """Where each element of a vector of tables or strings starts."""
        first = (self._target(slot) or 0) + 4
        return [first + 4 * index + offset for index, offset in enumerate(self.numbers(slot, "<u4"))]

    def tables(self, slot: int) -> list[Table]:
        return [Table(self.source, start) for start in self._elements(slot)]

    def strings(self, slot: int) -> list[bytes]:
        strings = []
        for start in self._elements(slot):
            length = self.source.number("I", start)
            strings.append(self.source.array(np.uint8, start + 4, length).tobytes())
            self.source.spend(length)
        return strings


_UNSIGNED = {1: "B", 2: "H", 4: "I", 8: "Q"}
_FLEX_MAP, _FLEX_INTEGER, _FLEX_UNSIGNED, _FLEX_FLOAT, _FLEX_BOOL = 9, 1, 2, 3, 26
_LONGEST_KEY = 256


def flexible_numbers(data: bytes) -> dict[str, float]:
    """The entries of a FlexBuffers map that are numbers."""
    source = Bytes(data)

    def unsigned(position: int, width: int) -> int:
        if width not in _UNSIGNED:
            raise ModelError(f"a custom option is {width} bytes wide: {_ADVICE}")
        return int(source.number(_UNSIGNED[width], position))

    kind, root_width = unsigned(len(data) - 2, 1), unsigned(len(data) - 1, 1)
    if kind >> 2 != _FLEX_MAP:
        raise ModelError(f"the custom options are not a map: {_ADVICE}")
    root, width = len(data) - 2 - root_width, 1 << (kind & 3)
    values = root - unsigned(root, root_width)
    count, key_width = unsigned(values - width, width), unsigned(values - 2 * width, width)
    keys = values - 3 * width - unsigned(values - 3 * width, width)
    codes = {_FLEX_INTEGER: _UNSIGNED[width].lower(), _FLEX_FLOAT: {4: "f", 8: "d"}.get(width)}
    codes |= dict.fromkeys((_FLEX_UNSIGNED, _FLEX_BOOL), _UNSIGNED[width])
    entries = {}
    for index, packed in enumerate(source.array(np.uint8, values + count * width, count).tolist()):
        key = keys + index * key_width - unsigned(keys + index * key_width, key_width)
        source.check(key, 1)
        if code := codes.get(packed >> 2):
            name = data[key : key + _LONGEST_KEY].partition(b"\0")[0].decode(errors="replace")
            entries[name] = source.number(code, values + index * width)
    return entries
