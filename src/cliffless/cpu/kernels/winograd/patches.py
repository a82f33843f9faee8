"""How a Winograd convolution is cut into patches, blocks and groups of channels, and what that costs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cliffless.codegen.targets import Target
from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.convolutions.images import Sweep, sweeps
from cliffless.cpu.kernels.products.tiles import Tile
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.weights.choice import choose_format
from cliffless.cpu.kernels.weights.format import WeightFormat
from cliffless.cpu.kernels.weights.operands import centered_weights, is_plain, weight_range
from cliffless.cpu.kernels.weights.plain import Plain
from cliffless.cpu.kernels.weights.widened import widened
from cliffless.cpu.kernels.winograd.matrices import Filter, growth, minimal_filter, noise_gain
from cliffless.cpu.kernels.writer import CACHE_LINE
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import BFLOAT16, FLOAT32, DType
from cliffless.graph.sizes import Dim, nominal

_MOST_POSITIONS = 81
_MOST_WEIGHT_BYTES = 40 * 2**20  # of one layer, once transformed
_GROUP_COLUMNS = 64
_PATCHES_BESIDE_WEIGHTS, _PATCHES_IN_L2, _PATCHES_FOR_A_STREAM = 10, 24, 54
_STREAMED_WEIGHT_BYTES = 2**21  # from which reading the weights again costs more than a block that overflows L2
# The variance of bfloat16's rounding on white noise, over a direct sum's. It is 2.8 for 2x2 patches of a 3x3 window,
# and 23 for 4x4 ones. Neighbouring pixels of real images are alike, which makes it several times less.
_MOST_NOISE, _MOST_NOISE_WITH_LEAVE = 4, 24
_AMPLE_WORK = 32 * 24 * _GROUP_COLUMNS  # patches times columns, of 32 chunks


def _odd_lines(count: int, dtype: DType) -> int:
    """A stride of at least `count` elements that visits every set of the cache."""
    line = CACHE_LINE // dtype.itemsize
    return (math.ceil(count / line) | 1) * line


@dataclass(frozen=True)
class Plan:
    down: Sweep
    across: Sweep
    vertical: Filter
    horizontal: Filter
    depth: int  # the input channels that each output reads
    columns: int
    fan_out: int  # the outputs that read the same channels: all, unless the convolution is grouped
    weight_format: WeightFormat
    tile: Tile
    grid: tuple[Dim, Dim]  # the patches down an image, and across it
    patches: Dim  # in all images
    target: Target

    @property
    def l2_bytes(self) -> int:
        return self.target.l2_bytes

    @cached_property
    def outputs(self) -> tuple[int, int]:
        return len(self.vertical.outputs), len(self.horizontal.outputs)

    @property
    def inputs(self) -> tuple[int, int]:
        """The height and the width of the pixels that a patch reads."""
        return self.vertical.inputs.shape[1], self.horizontal.inputs.shape[1]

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

    @property
    def group_width(self) -> int:
        return self.group_panels * self.tile.width

    @property
    def groups(self) -> int:
        """Of panels. A chunk is one of them, for one block of patches."""
        return self.panels // self.group_panels

    @cached_property
    def slices(self) -> int:
        """The parts of a grouped convolution's channels that are transformed, and used, apart from each other."""
        return self.panels // max(self.group_panels, math.ceil(self.fan_out / self.tile.width))

    @cached_property
    def channels(self) -> int:
        """Of a slice."""
        return self.depth * self.columns // self.fan_out // self.slices

    @cached_property
    def words(self) -> int:
        return nominal(self.weight_format.words(self.depth))

    @cached_property
    def gain(self) -> int:
        return self.vertical.gain * self.horizontal.gain

    @cached_property
    def weight_bytes(self) -> int:
        matrices = len(self.vertical.weights) * len(self.horizontal.weights)
        return matrices * self.words * self.panels * self.tile.width * self.weight_format.word.itemsize

    def _strides(self, count: int, dtype: DType) -> tuple[int, int]:
        return _odd_lines(self.positions * _odd_lines(count, dtype), dtype), _odd_lines(count, dtype)

    @cached_property
    def input_strides(self) -> tuple[int, int]:
        """Of a patch and of a position, in the scratch of transformed patches. A last word may pass the channels."""
        return self._strides(self.channels + self.depth % self.weight_format.per_word, self.weight_format.element)

    @cached_property
    def sum_strides(self) -> tuple[int, int]:
        return self._strides(self.group_width, self.weight_format.sums)

    @cached_property
    def most_patches(self) -> int:
        """Of a block: few enough to leave the weights in L2, or else enough to be worth a pass over the weights."""
        if self.weight_bytes // self.slices <= self.l2_bytes * 3 // 5:
            patches = _PATCHES_BESIDE_WEIGHTS
        elif self.weight_bytes < max(self.l2_bytes * 3 // 2, _STREAMED_WEIGHT_BYTES):
            patches = _PATCHES_IN_L2
        else:
            patches = _PATCHES_FOR_A_STREAM
        return math.ceil(patches / self.tile.rows) * self.tile.rows

    def cycles(self, patches: Dim) -> Dim:
        lanes = self.tile.lanes
        typical = max(nominal(patches), 1)
        blocks = math.ceil(typical / self.most_patches)
        columns = self.panels * self.tile.width
        one_product = self.weight_format.cycles(self.tile, math.ceil(typical / blocks), columns, self.depth)
        typical_products = blocks * self.positions * (one_product + 30 * self.panels)
        products = costs.scaled(typical_products, sizes.maximum(patches, self.tile.last_rows))
        is_int16 = self.weight_format.element.kind == "i"  # any other is transformed as float32
        input_vectors = math.ceil(self.channels / (2 * lanes if is_int16 else lanes))
        transforms = self.slices * (6 * input_vectors + 3) + 4.5 * math.ceil(self.columns / lanes)
        transforming = costs.times(patches, self.positions * transforms)
        return costs.overlapped(products, costs.streaming_weights(self.weight_bytes, self.target)) + transforming


def _is_exact(task: CpuTask, plan: Plan) -> bool:
    """Whether, for any bytes, the transformed operands fit int16, and the sums outlast the loss of the gain's bits."""
    low, high = weight_range(task)
    down, across = plan.vertical, plan.horizontal
    largest_input = 255 * growth(down.inputs, across.inputs)
    largest_weight = max(-low, high) * growth(down.weights, across.weights)
    if max(largest_input, largest_weight) >= 2**15:
        return False
    # An input less its zero point lies in a range of 255 around 0, so weights of opposite signs cannot both gain.
    weights = centered_weights(task).reshape(-1, plan.columns)
    heaviest = max(np.maximum(signed, 0).sum(0, np.int64).max() for signed in (weights, -weights))
    return bool(255 * heaviest * (plan.gain & -plan.gain) < 2**31)


def _weight_format(task: CpuTask, vertical: Filter, horizontal: Filter) -> WeightFormat:
    """Large patches magnify the rounding of their operands, so most multiply bfloat16 weights in float32."""
    if not is_plain(task):
        return widened(task)
    assert isinstance(task.primitive, p.Convolution)
    most_noise = _MOST_NOISE_WITH_LEAVE if task.primitive.may_be_noisy else _MOST_NOISE
    if noise_gain(vertical) * noise_gain(horizontal) > most_noise:
        return Plain(FLOAT32, task.inputs[0].dtype, is_constant=True)
    return choose_format(task)


def _filter_along(sweep: Sweep, outputs: int, is_whole: bool) -> Filter | None:
    if sweep.dilation > 1 and sweep.stride > 1:
        return None
    return minimal_filter(outputs if sweep.taps > 1 else 1, sweep.taps, sweep.stride, is_whole)


def _patches_along(sweep: Sweep, outputs: int) -> Dim:
    if sweep.dilation == 1:
        return sizes.ceil_divide(sweep.positions, outputs)
    period = outputs * sweep.dilation  # which as many patches as the dilation fill between them
    whole, rest = sweep.positions // period, sweep.positions % period
    return whole * sweep.dilation + sizes.minimum(rest, sweep.dilation)


def best_plan(task: CpuTask, outputs: int) -> Plan | None:
    """The plan with the cheapest tile, for patches with a side of `outputs`. None where Winograd does not apply."""
    assert isinstance(task.primitive, p.Convolution)
    image, down, across = sweeps(task)
    is_whole = not is_plain(task)
    depth, columns = map(nominal, task.inputs[1].shape[-2:])
    has_constant_weights = all(view.is_known for view in task.inputs[1::2])
    if not (is_whole or image.dtype in (FLOAT32, BFLOAT16)) or not has_constant_weights:
        return None
    if down.taps * across.taps == 1 or not depth * columns:
        return None
    vertical = _filter_along(down, outputs, is_whole)
    horizontal = _filter_along(across, outputs, is_whole)
    if not vertical or not horizontal or len(vertical.inputs) * len(horizontal.inputs) > _MOST_POSITIONS:
        return None
    weight_format = _weight_format(task, vertical, horizontal)
    fan_out = columns // task.primitive.groups
    geometry = down, across, vertical, horizontal, depth, columns, fan_out, weight_format
    grid = _patches_along(down, len(vertical.outputs)), _patches_along(across, len(horizontal.outputs))
    patches = image.shape[0] * sizes.product(grid)
    tiles = [Tile(rows, count, task.lanes) for rows, count in weight_format.fitted(task.target).tiles]
    if fan_out == columns and depth % 2 == 0 and (paired := weight_format.paired_tile(task.target, columns, depth)):
        tiles = [paired]
    plans = [
        Plan(*geometry, tile, grid, patches, task.target)
        for tile in tiles
        if fan_out == columns or fan_out % tile.width == 0  # no panel may span two groups
    ]
    plan = min(plans, key=lambda plan: nominal(plan.cycles(nominal(plan.patches))), default=None)
    if plan is None or plan.weight_bytes > _MOST_WEIGHT_BYTES:
        return None
    return None if is_whole and not _is_exact(task, plan) else plan
