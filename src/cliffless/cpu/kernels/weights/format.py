"""What a product asks of the format of its weights.

The microkernel multiplies words. A word holds one element or, for narrow types, several that are neighbours in depth.
A format says how the weights are packed into words, how the other operand is staged to match, and which instructions
multiply the two.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.codegen.targets import Target
from cliffless.cpu.kernels.loops import widths
from cliffless.cpu.kernels.products.microkernel import Microkernel, partial_sums
from cliffless.cpu.kernels.products.tiles import PairedTile, Tile, choose_tile
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.weights.outliers import NONE, Outliers
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import sizes
from cliffless.graph.formula import DType
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.views import View

Arrange = Callable[[View], View]  # views a task's weights as (..., depth, columns)
Segments = Sequence[tuple[int, Index]]


class Packed(NamedTuple):
    panels: View
    outliers: Outliers = NONE  # what the panels leave out


@dataclass(frozen=True)
class Stager:
    """Copies the left operand into a thread's scratch, in the form that the tiles read."""

    kernel: Kernel
    convert: Callable[[Register], Register]
    padding: Register

    def move(self, source: Pointer | None, destination: Pointer, count: Index) -> None:
        """Copies `count` elements, or writes padding."""
        lanes = self.kernel.target.lanes(destination.dtype)
        for start, stop, wide in widths(count, (4 * lanes, lanes, 1)):
            with self.kernel.loop(start, stop, wide) as index:
                vector = self.padding.splat(wide) if source is None else self.convert((source + index).load(wide))
                (destination + index).store(vector)


class WeightFormat(ABC):
    element: DType  # of the staged left operand
    word: DType
    sums: DType
    slowdown: float = 1  # the time of an `update`, over that of a fused multiply-add
    converts_rows: bool  # whether the left operand must be staged even where it could be read in place
    holds_products: ClassVar[bool] = False  # whether products wait in registers to be added
    goes_in_slices: ClassVar[bool] = True  # whether a deep panel may be taken a slice at a time

    @staticmethod
    @abstractmethod
    def update(total: Register, left: Register, right: Register) -> Register:
        """Adds the products of a word of each operand to each lane."""

    @abstractmethod
    def stager(self, kernel: Kernel) -> Stager: ...

    @abstractmethod
    def pack(self, task: CpuTask, arrange: Arrange, runs: int, tile: Tile) -> Packed:
        """The task's weights as panels of words.

        The depth is `runs` equal runs, each of which zeros fill up to whole words. So a tile may read up to a
        word past a run's end.
        """

    def corrected(self, task: CpuTask) -> CpuTask:
        """The task, with an epilogue that takes off whatever this format adds to the sums."""
        return task

    def staged(self, task: CpuTask, left: View) -> View:
        """All of the left operand as the tiles read it, for a kernel that stages nothing itself."""
        return task.channels_last(left)

    @property
    def per_word(self) -> int:
        return self.word.itemsize // self.element.itemsize

    def words(self, elements: Dim) -> Dim:
        return sizes.ceil_divide(elements, self.per_word)

    def ends_in_half_word(self, run: Dim) -> bool:
        """Whether a tile must leave the second half of a run's last word unread."""
        return False

    def fitted(self, target: Target) -> Target:
        """The target, with tiles low enough to leave the registers that `update` needs."""
        if not self.holds_products:
            return target
        spare = target.registers - 3
        return replace(target, tiles=tuple((min(rows, spare // wide - 1), wide) for rows, wide in target.tiles))

    def cycles(self, tile: Tile, rows: int, columns: int, depth: int) -> float:
        return tile.cycles(rows, columns, nominal(self.words(depth))) * self.slowdown

    def tile(self, target: Target, rows: int, columns: Dim, depth: int, runs: int = 1) -> Tile:
        return choose_tile(self.fitted(target), self.sums, rows, nominal(columns), nominal(self.words(depth)))

    def paired_tile(self, target: Target, columns: Dim, depth: int, runs: int = 1) -> PairedTile | None:
        """A tile for all the columns at once, where this format has one that is faster than its usual ones."""
        return None

    def microkernel(
        self,
        kernel: Kernel,
        tile: Tile,
        rows: Dim,
        run: Dim,
        segments: Segments = (),
        *,
        prefetches: int,
        columns: int,
        tick: Callable[[], None],
    ) -> Microkernel:
        """The loops for up to `rows` at a time, with a `run` of elements in each segment and `columns` in all."""
        words = self.words(run)
        half_word = self.ends_in_half_word(run)
        depth = words * math.prod(count for count, _ in segments)
        partial = partial_sums(kernel, tile, rows, depth, self.sums) if self.goes_in_slices and not half_word else None
        return Microkernel(
            tile,
            kernel.size(words),
            segments,
            prefetches,
            prefetches_output=columns > 2 * tile.width and not self.converts_rows,
            update=self.update,
            sums=self.sums,
            tick=tick,
            partial=partial,
            word=self.word,
            ends_in_half_word=half_word,
        )
