"""Weights without zero points. `Plain` ones have the type of the arithmetic, which is usually float32."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from cliffless.codegen.registers import Register
from cliffless.codegen.targets import Target
from cliffless.cpu.kernels.arithmetic import convert
from cliffless.cpu.kernels.products.microkernel import Microkernel, multiply_add
from cliffless.cpu.kernels.products.narrow import NarrowMicrokernel
from cliffless.cpu.kernels.products.packing import pack, pack_columns
from cliffless.cpu.kernels.products.paired import PairedMicrokernel, pack_pairs
from cliffless.cpu.kernels.products.tiles import NarrowTile, PairedTile, Tile, narrow_tile, paired_tile
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.weights.format import Arrange, Packed, Segments, Stager, WeightFormat
from cliffless.cpu.kernels.weights.operands import as_type
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph.formula import DType
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.views import View


class Plain(WeightFormat):
    """It also has narrow and paired tiles, for few columns. A left operand of another type is converted."""

    def __init__(self, dtype: DType, left: DType, *, is_constant: bool = False):
        self._is_constant = is_constant  # as the weights of a paired tile must be
        self.element = self.word = self.sums = dtype
        self.converts_rows = left != dtype

    @staticmethod
    def update(total: Register, left: Register, right: Register) -> Register:
        return multiply_add(total, left, right)

    def stager(self, kernel: Kernel) -> Stager:
        return Stager(kernel, partial(convert, dtype=self.element), kernel.constant(0, self.element))

    def staged(self, task: CpuTask, left: View) -> View:
        return task.channels_last(as_type(task, left, self.element))

    def pack(self, task: CpuTask, arrange: Arrange, runs: int, tile: Tile) -> Packed:
        matrices = arrange(task.inputs[1])
        if isinstance(tile, NarrowTile):
            return Packed(pack_columns(task, matrices))
        if isinstance(tile, PairedTile):
            array = matrices.array
            assert array is not None
            return Packed(task.constant(pack_pairs(array, runs, tile.width)))
        return Packed(self._panels(task, matrices, runs, tile.width))

    def _panels(self, task: CpuTask, matrices: View, runs: int, width: int) -> View:
        return pack(task, matrices, width)

    def tile(self, target: Target, rows: int, columns: Dim, depth: int, runs: int = 1) -> Tile:
        wide = self.paired_tile(target, columns, depth, runs) or super().tile(target, rows, columns, depth)
        if not isinstance(columns, int) or not (narrow := narrow_tile(target, self.sums, columns, runs)):
            return wide
        return min(wide, narrow, key=lambda tile: tile.cycles(rows, columns, nominal(self.words(depth))))

    def paired_tile(self, target: Target, columns: Dim, depth: int, runs: int = 1) -> PairedTile | None:
        if not (self._is_constant and isinstance(columns, int)):
            return None
        return paired_tile(target, self.word, columns, depth, runs)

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
        if isinstance(tile, NarrowTile):
            return NarrowMicrokernel(tile, kernel.size(run), segments, update=self.update, sums=self.sums, tick=tick)
        if isinstance(tile, PairedTile):
            return PairedMicrokernel(tile, kernel.size(run), segments, tick=tick)
        return super().microkernel(kernel, tile, rows, run, segments, prefetches=prefetches, columns=columns, tick=tick)
