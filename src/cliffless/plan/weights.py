"""Where each constant lies among a program's weights."""

from __future__ import annotations

from cliffless.graph import sizes
from cliffless.plan.schedule import Choice
from cliffless.plan.views import Buffer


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
    """The usual weights, and then the spare ones, which only alternatives for other shapes than the nominal one read.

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
        return self.spare if buffer in self.spare.offsets else self.usual

    def write(self, memory: memoryview) -> None:
        for start, section in (0, self.usual), (self.usual.size, self.spare):
            for buffer, offset in section.offsets.items():
                buffer.write_constant(memory, start + offset)
