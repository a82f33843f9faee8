"""How a Winograd convolution is cut into patches, blocks and groups of channels, and what that costs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32
from cliffless.graph.sizes import Dim, nominal
from cliffless.kernels.bilinear import Filter, minimal_filter
from cliffless.kernels.images import Sweep, sweeps
from cliffless.kernels.task import Task
from cliffless.kernels.tiles import Tile
from cliffless.kernels.writer import CACHE_LINE

_LINE = CACHE_LINE // FLOAT32.itemsize
_MOST_POSITIONS = 81
_MOST_WEIGHT_BYTES = 40 * 2**20  # of one layer, once transformed
_BYTES_PER_CYCLE = 3.5  # that one core streams from memory while it computes
_GROUP_COLUMNS = 64
_AMPLE_WORK = 32 * 24 * _GROUP_COLUMNS  # patches times columns, of 32 chunks


def _odd_lines(count: int) -> int:
    """A stride of at least `count` floats that visits every set of the cache."""
    return (math.ceil(count / _LINE) | 1) * _LINE


@dataclass(frozen=True)
class Plan:
    down: Sweep
    across: Sweep
    vertical: Filter
    horizontal: Filter
    depth: int  # the input channels that each output reads
    columns: int
    fan_out: int  # the outputs that read the same channels: all, unless the convolution is grouped
    tile: Tile
    batch: Dim
    l2_bytes: int

    @cached_property
    def outputs(self) -> tuple[int, int]:
        return len(self.vertical.outputs), len(self.horizontal.outputs)

    @cached_property
    def grid(self) -> tuple[Dim, Dim]:
        def count(sweep: Sweep, outputs: int) -> Dim:
            if sweep.dilation == 1:
                return sizes.ceil_divide(sweep.positions, outputs)
            whole, rest = sweep.positions // (outputs * sweep.dilation), sweep.positions % (outputs * sweep.dilation)
            return whole * sweep.dilation + sizes.minimum(rest, sweep.dilation)

        return count(self.down, self.outputs[0]), count(self.across, self.outputs[1])

    @cached_property
    def patches(self) -> Dim:
        return self.batch * sizes.product(self.grid)

    @cached_property
    def weight_of(self) -> list[int]:
        """For each position of a transformed patch, its matrix of weights."""
        width = len(self.horizontal.weights)
        return [row * width + column for row in self.vertical.weight_of for column in self.horizontal.weight_of]

    @cached_property
    def positions(self) -> int:
        return len(self.vertical.inputs) * len(self.horizontal.inputs)

    @cached_property
    def panels(self) -> int:
        return math.ceil(self.columns / self.tile.width)

    @cached_property
    def group_panels(self) -> int:
        """Wide groups reread the transformed patches less often, but few patches need many groups to share out."""
        columns = _GROUP_COLUMNS if nominal(self.patches) * self.columns >= _AMPLE_WORK else _GROUP_COLUMNS // 2
        counts = [n for n in range(1, max(columns // self.tile.width, 1) + 1) if self.panels % n == 0]
        reading_alike = math.ceil(self.fan_out / self.tile.width)
        return max(n for n in counts if n % reading_alike == 0 or reading_alike % n == 0)

    @cached_property
    def slices(self) -> int:
        """The parts of a grouped convolution's channels that are transformed, and used, apart from each other."""
        return self.panels // max(self.group_panels, math.ceil(self.fan_out / self.tile.width))

    @cached_property
    def channels(self) -> int:
        """Of a slice."""
        return self.depth * self.columns // self.fan_out // self.slices

    @cached_property
    def weight_bytes(self) -> int:
        matrices = len(self.vertical.weights) * len(self.horizontal.weights)
        return matrices * self.depth * self.panels * self.tile.width * FLOAT32.itemsize

    def strides(self, count: int) -> tuple[int, int]:
        """Of a patch and of a position, in scratch that holds `count` floats for each."""
        return _odd_lines(self.positions * _odd_lines(count)), _odd_lines(count)

    @cached_property
    def most_patches(self) -> int:
        """Of a block: what fits in L2 if the weights do too, or else enough to be worth a pass over the weights."""
        patch_bytes = self.positions * (self.channels + self.group_panels * self.tile.width) * FLOAT32.itemsize
        fitting = (self.l2_bytes * 3 // 4 - self.weight_bytes // self.slices) // patch_bytes
        least = 24 if self.weight_bytes < 8 * self.l2_bytes else 54
        return math.ceil((min(fitting, 24) if fitting >= 12 else least) / self.tile.rows) * self.tile.rows

    def cycles(self) -> float:
        patches, lanes = max(nominal(self.patches), 1), self.tile.lanes
        blocks = math.ceil(patches / self.most_patches)
        products = self.tile.cycles(math.ceil(patches / blocks), self.panels * self.tile.width, self.depth)
        products = blocks * self.positions * (products + 30 * self.panels)
        streaming = self.weight_bytes / _BYTES_PER_CYCLE
        moved = self.slices * (6 * math.ceil(self.channels / lanes) + 3) + 4.5 * math.ceil(self.columns / lanes)
        return max(products, streaming) + 0.3 * min(products, streaming) + patches * self.positions * moved


def best_plan(task: Task, outputs: int) -> Plan | None:
    assert isinstance(task.primitive, p.Convolution)
    image, down, across = sweeps(task)
    if image.dtype != FLOAT32 or any(sweep.dilation > 1 and sweep.stride > 1 for sweep in (down, across)):
        return None
    vertical, horizontal = (minimal_filter(outputs if s.taps > 1 else 1, s.taps, s.stride) for s in (down, across))
    depth, columns = map(nominal, task.inputs[1].shape[-2:])
    if (
        task.inputs[1].array is None
        or not vertical
        or not horizontal
        or down.taps * across.taps == 1
        or not depth * columns
    ):
        return None
    tiles = [Tile(rows, count, task.lanes) for rows, count in task.target.tiles]
    fan_out = columns // task.primitive.groups
    tiles = [tile for tile in tiles if fan_out == columns or fan_out % tile.width == 0]  # no panel spans two groups
    if not tiles or len(vertical.inputs) * len(horizontal.inputs) > _MOST_POSITIONS:
        return None
    geometry = down, across, vertical, horizontal, depth, columns, fan_out
    plan = min((Plan(*geometry, tile, image.shape[0], task.target.l2_bytes) for tile in tiles), key=Plan.cycles)
    return plan if plan.weight_bytes <= _MOST_WEIGHT_BYTES else None
