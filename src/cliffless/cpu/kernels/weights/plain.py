"""Weights in the type of the arithmetic, which is usually float32."""

from __future__ import annotations

from collections.abc import Callable

from cliffless.codegen.registers import Register
from cliffless.codegen.targets import Target
from cliffless.cpu.kernels.products.microkernel import Microkernel, multiply_add
from cliffless.cpu.kernels.products.narrow import NarrowMicrokernel
from cliffless.cpu.kernels.products.packing import pack, pack_columns
from cliffless.cpu.kernels.products.tiles import NarrowTile, Tile, narrow_tile
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.weights.format import Arrange, Packed, Segments, Stager, WeightFormat
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph.formula import DType
from cliffless.graph.sizes import Dim


class Plain(WeightFormat):
    """The one format that also has narrow tiles, for fewer columns than lanes."""

    converts_rows = False

    def __init__(self, dtype: DType):
        self.element = self.word = self.sums = dtype

    @staticmethod
    def update(total: Register, left: Register, right: Register) -> Register:
        return multiply_add(total, left, right)

    def stager(self, kernel: Kernel) -> Stager:
        return Stager(kernel, lambda vector: vector, kernel.constant(0, self.element))

    def pack(self, task: CpuTask, arrange: Arrange, runs: int, tile: Tile) -> Packed:
        matrices = arrange(task.inputs[1])
        if isinstance(tile, NarrowTile):
            return Packed(pack_columns(task, matrices))
        return Packed(pack(task, matrices, tile.width))

    def tile(self, target: Target, rows: int, columns: Dim, depth: int, runs: int = 1) -> Tile:
        wide = super().tile(target, rows, columns, depth)
        if not isinstance(columns, int) or not (narrow := narrow_tile(target, self.sums, columns, runs)):
            return wide
        return min(wide, narrow, key=lambda tile: tile.cycles(rows, columns, depth))

    def microkernel(
        self,
        kernel: Kernel,
        tile: Tile,
        rows: Dim,
        words: Dim,
        segments: Segments = (),
        *,
        prefetches: int,
        columns: int,
        tick: Callable[[], None],
    ) -> Microkernel:
        if isinstance(tile, NarrowTile):
            return NarrowMicrokernel(tile, kernel.size(words), segments, tick=tick)
        return super().microkernel(
            kernel, tile, rows, words, segments, prefetches=prefetches, columns=columns, tick=tick
        )
