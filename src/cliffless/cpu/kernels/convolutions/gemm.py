"""A convolution seen as a matrix product for each group: a row is one window, and a column is one output channel."""

from __future__ import annotations

import math
from dataclasses import dataclass

from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.convolutions.images import sweeps
from cliffless.cpu.kernels.products.tiles import Tile
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.weights.choice import choose_format
from cliffless.cpu.kernels.weights.format import Packed, WeightFormat
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.views import View


@dataclass(frozen=True)
class ImplicitGemm:
    groups: int
    pixels: Dim  # of the output, in all images
    columns: int  # of a group
    depth: int  # the elements of a window, in a group
    runs: int  # of neighbouring elements, that a window consists of
    weight_format: WeightFormat
    tile: Tile

    @staticmethod
    def of(task: CpuTask) -> ImplicitGemm:
        assert isinstance(task.primitive, p.Convolution)
        groups = task.primitive.groups
        weights = task.inputs[1]
        pixels = sizes.product(task.output.shape[:-1])
        columns = nominal(weights.shape[-1]) // groups
        depth = nominal(sizes.product(weights.shape[:-1]))
        _, down, across = sweeps(task)
        row_is_one_run = groups == across.dilation == 1
        runs = down.taps if row_is_one_run else down.taps * across.taps
        weight_format = choose_format(task)
        tile = weight_format.tile(task.target, nominal(pixels), columns, depth, runs)
        return ImplicitGemm(groups, pixels, columns, depth, runs, weight_format, tile)

    @property
    def group_panels(self) -> int:
        return math.ceil(self.columns / self.tile.width)

    @property
    def panels(self) -> int:
        return self.groups * self.group_panels

    @property
    def weight_bytes(self) -> int:
        return self.groups * self.depth * self.columns * self.weight_format.element.itemsize

    def cycles(self, rows: Dim) -> Dim:
        """To multiply this many windows, in tiles that are mostly full."""
        typical = 10 * self.tile.rows
        each = self.groups * self.weight_format.cycles(self.tile, typical, self.columns, self.depth) / typical
        return costs.times(sizes.maximum(rows, self.tile.last_rows), each)

    def pack(self, task: CpuTask) -> Packed:
        """The weights as (groups, panels of a group, words, tile width)."""

        def by_group(weights: View) -> View:
            return task.reshape(weights, (self.depth, self.groups, self.columns)).transposed((1, 0, 2))

        return self.weight_format.pack(task, by_group, self.runs, self.tile)
