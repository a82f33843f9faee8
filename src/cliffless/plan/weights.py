"""Where each constant lies among a program's weights."""

from __future__ import annotations

from collections.abc import Iterator

from cliffless.graph import sizes
from cliffless.plan.schedule import Choice
from cliffless.plan.views import Buffer

_LEAST_SPARE_TABLE_BYTES = 2**23


class Section:
    """Constants in the order of their first use, which is the order in which a run reads them."""

    def __init__(self, alignment: int):
        self._alignment = alignment
        self.offsets: dict[Buffer, int] = {}
        self.size = 0

    def offset_of(self, buffer: Buffer) -> int:
        """Places the buffer if it is new."""
        assert buffer.constant is not None
        if buffer not in self.offsets:
            self.offsets[buffer] = self.size
            self.size += -(-buffer.constant.nbytes // self._alignment) * self._alignment
        return self.offsets[buffer]


class Weights:
    """The usual weights, and then the spare ones: large tables, and those of alternatives for other shapes.

    Spare weights take no memory until they are read, where the program is mapped from a file.
    """

    def __init__(self, alignment: int):
        self.usual = Section(alignment)
        self.spare = Section(alignment)

    @property
    def size(self) -> int:
        return self.usual.size + self.spare.size

    def set_aside(self, choice: Choice) -> None:
        """Places the constants that the choice does not read at the nominal shape."""
        read = {view.buffer for step in choice.steps if sizes.nominal(step.taken) for view in step.views}
        for buffer in (view.buffer for step in choice.steps for view in step.views):
            if buffer.constant is not None and buffer not in read and buffer not in self.usual.offsets:
                self.spare.offset_of(buffer)

    def section_of(self, buffer: Buffer) -> Section:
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
