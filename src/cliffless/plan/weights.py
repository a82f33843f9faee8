"""Where each constant lies among a program's weights."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from cliffless.graph import sizes
from cliffless.plan.schedule import Choice
from cliffless.plan.views import Buffer

_LEAST_SPARE_TABLE_BYTES = 2**23


class Place(NamedTuple):
    """A program finds a constant only through its register, so changing that register moves the constant."""

    register: int
    offset: int
    size: int  # with its padding
    is_spare: bool


class Section:
    """Constants in the order of their first use, which is the order in which a run reads them."""

    def __init__(self, alignment: int):
        self._alignment = alignment
        self.offsets: dict[Buffer, int] = {}
        self.size = 0

    def padded_size(self, buffer: Buffer) -> int:
        assert buffer.constant is not None
        return -(-buffer.constant.nbytes // self._alignment) * self._alignment

    def add(self, buffer: Buffer) -> None:
        if buffer not in self.offsets:
            self.offsets[buffer] = self.size
            self.size += self.padded_size(buffer)


class Weights:
    """The usual weights, and then the spare ones: large tables, and those of alternatives for other shapes.

    Spare weights take no memory until they are read, where the program is mapped from a file.
    """

    def __init__(self, alignment: int):
        self.usual = Section(alignment)
        self.spare = Section(alignment)
        self.places: list[Place] = []

    @property
    def size(self) -> int:
        return self.usual.size + self.spare.size

    def set_aside(self, choice: Choice) -> None:
        """Places the constants that the choice does not read at the nominal shape."""
        read = {view.buffer for step in choice.steps if sizes.nominal(step.taken) for view in step.views}
        for buffer in (view.buffer for step in choice.steps for view in step.views):
            if buffer.constant is not None and buffer not in read and buffer not in self.usual.offsets:
                self.spare.add(buffer)

    def add(self, buffer: Buffer) -> None:
        self._section_of(buffer).add(buffer)

    def settle(self, buffer: Buffer, register: int) -> int:
        """The buffer's offset, for `register` to hold. It is known only once every constant has been added."""
        section = self._section_of(buffer)
        is_spare = section is self.spare
        offset = section.offsets[buffer] + (self.usual.size if is_spare else 0)
        self.places.append(Place(register, offset, section.padded_size(buffer), is_spare))
        return offset

    def _section_of(self, buffer: Buffer) -> Section:
        assert buffer.constant is not None
        is_large_table = buffer.is_table and buffer.constant.nbytes >= _LEAST_SPARE_TABLE_BYTES
        return self.spare if is_large_table or buffer in self.spare.offsets else self.usual

    def take_all(self) -> Iterator[tuple[Buffer, int]]:
        """Each buffer and its offset. It keeps none that it has given."""
        placed = list(self.usual.offsets.items())
        placed += [(buffer, self.usual.size + offset) for buffer, offset in self.spare.offsets.items()]
        self.usual.offsets.clear()
        self.spare.offsets.clear()
        while placed:
            yield placed.pop()
