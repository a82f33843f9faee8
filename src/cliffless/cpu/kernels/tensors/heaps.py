"""A binary heap in generated code, with its worst entry on top."""

from __future__ import annotations

from typing import NamedTuple

from cliffless.codegen.function import Function, Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register


class Entry(NamedTuple):
    key: Register
    position: Register  # in the row that the key came from

    def is_worse_than(self, other: Entry) -> Register:
        """Whether its key is less, or else equal and later in the row."""
        return (self.key < other.key) | (self.key.equals(other.key) & (self.position > other.position))


class Heap:
    """No entry is worse than the one above it."""

    def __init__(self, code: Function, keys: Pointer, positions: Pointer):
        self._code = code
        self._keys = keys
        self._positions = positions

    def __getitem__(self, place: Index) -> Entry:
        return Entry(self._keys[place], self._positions[place])

    def __setitem__(self, place: Index, entry: Entry) -> None:
        self._keys[place], self._positions[place] = entry

    def sink(self, entry: Entry, start: Index, size: Register) -> None:
        """Puts `entry` in the place of the one at `start`, or as far below as it belongs."""
        code = self._code
        place = Variable(code.index(start))
        with code.forever():
            left = 2 * place.value + 1
            code.leave_if(left >= size)
            right = (left + 1).at_most(size - 1)
            child = self[right].is_worse_than(self[left]).select(right, left)
            code.leave_if(~self[child].is_worse_than(entry))
            self[place.value] = self[child]
            place.value = child
        self[place.value] = entry
