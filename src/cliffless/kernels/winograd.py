"""Winograd convolution: patches of the image are transformed so that their outputs share multiplications.

A thread transforms a block of patches into its scratch. For each group of output channels it then does one
matrix product per position of the patch, and transforms the sums back, straight into the epilogue.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from cliffless.codegen.function import Function, Routine
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Register
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32, INT64, Array
from cliffless.graph.sizes import Dim, nominal
from cliffless.kernels.bilinear import Filter, minimal_filter, transform_inputs, transform_outputs
from cliffless.kernels.epilogue import Epilogue, Matrix, Sum
from cliffless.kernels.images import Sweep, sweeps
from cliffless.kernels.lookahead import Lookahead
from cliffless.kernels.loops import vectors
from cliffless.kernels.packing import pack_array
from cliffless.kernels.product import Product, prefetches_for
from cliffless.kernels.task import Task, algorithm
from cliffless.kernels.tiles import Tile
from cliffless.kernels.views import View
from cliffless.kernels.writer import CACHE_LINE, Kernel, even_blocks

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
    channels: int
    columns: int
    tile: Tile
    batch: Dim
    l2_bytes: int

    @cached_property
    def outputs(self) -> tuple[int, int]:
        return len(self.vertical.outputs), len(self.horizontal.outputs)

    @cached_property
    def grid(self) -> tuple[Dim, Dim]:
        height, width = self.outputs
        return sizes.ceil_divide(self.down.positions, height), sizes.ceil_divide(self.across.positions, width)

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
        return max(n for n in range(1, max(columns // self.tile.width, 1) + 1) if self.panels % n == 0)

    @cached_property
    def weight_bytes(self) -> int:
        matrices = len(self.vertical.weights) * len(self.horizontal.weights)
        return matrices * self.channels * self.panels * self.tile.width * FLOAT32.itemsize

    def strides(self, count: int) -> tuple[int, int]:
        """Of a patch and of a position, in scratch that holds `count` floats for each."""
        return _odd_lines(self.positions * _odd_lines(count)), _odd_lines(count)

    @cached_property
    def most_patches(self) -> int:
        """Of a block: what fits in L2 if the weights do too, or else enough to be worth a pass over the weights."""
        patch_bytes = self.positions * (self.channels + self.group_panels * self.tile.width) * FLOAT32.itemsize
        fitting = (self.l2_bytes * 3 // 4 - self.weight_bytes) // patch_bytes
        least = 24 if self.weight_bytes < 8 * self.l2_bytes else 54
        return math.ceil((min(fitting, 24) if fitting >= 12 else least) / self.tile.rows) * self.tile.rows

    def cycles(self) -> float:
        patches, lanes = max(nominal(self.patches), 1), self.tile.lanes
        blocks = math.ceil(patches / self.most_patches)
        products = self.tile.cycles(math.ceil(patches / blocks), self.panels * self.tile.width, self.channels)
        products = blocks * self.positions * (products + 30 * self.panels)
        streaming = self.weight_bytes / _BYTES_PER_CYCLE
        moved = 6 * math.ceil(self.channels / lanes) + 4.5 * math.ceil(self.columns / lanes) + 3
        return max(products, streaming) + 0.3 * min(products, streaming) + patches * self.positions * moved


def _plan(task: Task, outputs: int) -> Plan | None:
    assert isinstance(task.primitive, p.Convolution)
    image, down, across = sweeps(task)
    if task.primitive.groups > 1 or image.dtype != FLOAT32 or {down.dilation, across.dilation} != {1}:
        return None
    vertical, horizontal = (minimal_filter(outputs if s.taps > 1 else 1, s.taps, s.stride) for s in (down, across))
    channels, columns = map(nominal, task.inputs[1].shape[-2:])
    if task.inputs[1].array is None or not vertical or not horizontal or down.taps * across.taps == 1 or not channels:
        return None
    tiles = [Tile(rows, count, task.lanes) for rows, count in task.target.tiles]
    geometry = down, across, vertical, horizontal, channels, columns
    plan = min((Plan(*geometry, tile, image.shape[0], task.target.l2_bytes) for tile in tiles), key=Plan.cycles)
    return plan if plan.positions <= _MOST_POSITIONS and plan.weight_bytes <= _MOST_WEIGHT_BYTES else None


def _transform_weights(plan: Plan, weights: Array, packed: Array) -> None:
    """Writes (groups, matrices, panels of a group, channels, tile width): the order in which they are read."""
    both = np.kron(plan.vertical.weights, plan.horizontal.weights).astype(np.float32)
    taps = pack_array(weights.reshape(both.shape[1], plan.channels, plan.columns), plan.tile.width)
    for group, matrices in zip(np.split(taps, len(packed), axis=1), packed):
        np.matmul(both, group.reshape(len(taps), -1), out=matrices.reshape(len(both), -1))


def _input_routine(task: Task, plan: Plan) -> Routine:
    """(a table of the addresses of a patch's pixels, destination)."""
    height, width = plan.vertical.inputs.shape[1], plan.horizontal.inputs.shape[1]
    code = Function(f"winograd_input_{height}x{width}", task.target, 2)
    table, destination = code.pointer_to(code.parameters[0], INT64), code.pointer_to(code.parameters[1], FLOAT32)
    for channel, real in vectors(code, plan.channels, task.lanes):
        rows = []
        for y in range(height):
            pixels = [
                (code.pointer_to(table[y * width + x], FLOAT32) + channel).load(task.lanes, real) for x in range(width)
            ]
            rows.append(transform_inputs(plan.horizontal.inputs, pixels))
        for x, column in enumerate(zip(*rows)):
            for y, vector in enumerate(transform_inputs(plan.vertical.inputs, column)):
                (destination + channel + (y * len(rows[0]) + x) * plan.strides(plan.channels)[1]).store(vector)
    return code.finish()


def _product_routine(task: Task, plan: Plan) -> Routine:
    """(patches, their transforms at one position, that position's weights for a group, its sums)."""
    tile, code = plan.tile, Function(f"winograd_product_{plan.tile}", task.target, 4)
    source, weights, sums = (code.pointer_to(address, FLOAT32) for address in code.parameters[1:])
    source_stride, sums_stride = (plan.strides(count)[0] for count in (plan.channels, plan.group_panels * tile.width))
    rows = min(nominal(plan.patches), plan.most_patches)
    streamed = plan.weight_bytes if plan.weight_bytes > plan.l2_bytes // 2 else 0
    product = Product(tile, plan.channels, (), prefetches_for(tile, rows, streamed, task.target))
    with code.loop(0, plan.group_panels) as panel:
        here, packed = (
            Epilogue.plain(Matrix(sums + panel * tile.width, sums_stride)),
            weights + panel * product.panel_size,
        )
        product.emit(code.parameters[0], lambda row: source + row * source_stride, packed, tile.width, here)
    return code.finish()


def _locate(kernel: Kernel, plan: Plan, patch: Register) -> tuple[Register, Register, Register]:
    """A patch's sample, and its first output row and column."""
    sample, y, x = kernel.unravel(patch, [kernel.argument(count) for count in plan.grid])
    return sample, y * plan.outputs[0], x * plan.outputs[1]


def _transform_patch(task: Task, kernel: Kernel, plan: Plan, patch: Register, destination: Pointer) -> None:
    image = task.channels_last(sweeps(task)[0])
    height, width = plan.vertical.inputs.shape[1], plan.horizontal.inputs.shape[1]
    zeros, table = kernel.pointer(task.constant(np.zeros(plan.channels, FLOAT32))), kernel.stack(INT64, height * width)
    sample, y, x = _locate(kernel, plan, patch)
    top = y * plan.down.stride - kernel.argument(plan.down.before)
    left = x * plan.across.stride - kernel.argument(plan.across.before)
    sample_stride, row_stride, pixel_stride = map(kernel.argument, image.strides[:3])
    corner = kernel.pointer(image) + (sample * sample_stride + left * pixel_stride)
    with kernel.loop(0, height) as row:
        limit = (top + row).within(kernel.argument(image.shape[1])).select(kernel.argument(image.shape[2]), 0)
        for column in range(width):
            pixel = corner + ((top + row) * row_stride + pixel_stride * column)
            table[row * width + column] = pixel.only_if((left + column).within(limit), zeros).address
    kernel.call_routine(_input_routine(task, plan), table, destination)


def _finish_patch(
    kernel: Kernel, plan: Plan, patch: Register, sums: Pointer, first: Register, epilogue: Epilogue
) -> None:
    """Transforms one patch's sums for the group of channels that starts at `first`."""
    lanes, group_width = plan.tile.lanes, plan.group_panels * plan.tile.width
    (height, width), positions = plan.outputs, len(plan.horizontal.inputs)
    sample, y, x = _locate(kernel, plan, patch)
    image_height, image_width = kernel.argument(plan.down.positions), kernel.argument(plan.across.positions)
    corner, rows = (sample * image_height + y) * image_width + x, (image_height - y).at_most(height)
    # Pixels past the right edge land on the last real one, which is stored after them.
    offsets = [(image_width - x - 1).at_most(column) for column in range(width)]
    halfway = kernel.stack(FLOAT32, height * positions * lanes)

    def finish(channel: Register, real: int | None) -> None:
        for column in range(positions):
            places = range(column, plan.positions, positions)
            loaded = [(sums + (channel - first) + place * plan.strides(group_width)[1]).load(lanes) for place in places]
            for row, vector in enumerate(transform_outputs(plan.vertical.outputs, loaded)):
                (halfway + (row * positions + column) * lanes).store(vector)
        with kernel.loop(0, rows) as index:
            loaded = [
                (halfway + index * (positions * lanes) + column * lanes).load(lanes) for column in range(positions)
            ]
            results = zip(transform_outputs(plan.horizontal.outputs, loaded), offsets)
            epilogue.at(corner + index * image_width, channel).store([Sum(v, o, 0, real) for v, o in results][::-1])

    whole = plan.columns // lanes * lanes
    with kernel.loop(first, (first + group_width).at_most(whole), lanes) as channel:
        finish(channel, None)
    if whole < plan.columns:
        with kernel.when((whole - first).within(group_width)):
            finish(kernel.index(whole), plan.columns - whole)


def _next_rows(task: Task, kernel: Kernel, plan: Plan, first: Register, last: Register, group: Register) -> Lookahead:
    """Each block fetches its share of the rows that the next row of patches will read and write."""
    lookahead = Lookahead(kernel, plan.positions, (group, group + 1, plan.panels // plan.group_panels))
    (height, width), (sample, y, x) = plan.outputs, _locate(kernel, plan, first)
    count, strides = (last - first) * (height * width), plan.down.stride * plan.across.stride
    below = sample * kernel.argument(plan.down.size) + y * plan.down.stride - kernel.argument(plan.down.before)
    below += plan.vertical.inputs.shape[1]
    lookahead.add(task.inputs[0], below * kernel.argument(plan.across.size) + x * (height * strides), count * strides)
    row = sample * kernel.argument(plan.down.positions) + y + height
    for view in (task.output, *task.operands):
        lookahead.add(view, row * kernel.argument(plan.across.positions) + x * height, count)
    return lookahead


def _cost(task: Task, outputs: int) -> float | None:
    plan = _plan(task, outputs) if "winograd" not in task.disabled else None
    return plan.cycles() if plan else None


def _winograd(task: Task, outputs: int) -> None:
    plan, weights = _plan(task, outputs), task.inputs[1].array
    assert plan is not None
    assert weights is not None
    groups, group_width = plan.panels // plan.group_panels, plan.group_panels * plan.tile.width
    group_size = plan.weight_bytes // FLOAT32.itemsize // groups
    packed = View.of_recipe((groups, group_size), FLOAT32, partial(_transform_weights, plan, weights))
    order = np.array(sorted(enumerate(plan.weight_of), key=lambda pair: pair[1]), INT64)
    block_size, blocks = even_blocks(plan.patches, plan.most_patches, plan.tile.rows)
    patch_stride, sums_stride = plan.strides(plan.channels)[0], plan.strides(group_width)[0]

    kernel = task.kernel(f"{plan.down.taps}x{plan.across.taps}", plan.tile)
    transformed, sums = (kernel.scratch(block_size * stride, FLOAT32) for stride in (patch_stride, sums_stride))
    block, group = kernel.unravel(kernel.chunk, [groups])
    first, last = kernel.span(block, block_size, plan.patches)
    with (
        kernel.when(~(kernel.previous - (kernel.chunk - group)).within(groups)),
        kernel.loop(first, last) as patch,
    ):
        _transform_patch(task, kernel, plan, patch, transformed + (patch - first) * patch_stride)
    own = kernel.pointer(packed) + group * group_size
    lookahead, turns = _next_rows(task, kernel, plan, first, last, group), kernel.pointer(task.constant(order))
    with kernel.loop(0, plan.positions) as turn:
        position, matrix = turns[2 * turn], own + turns[2 * turn + 1] * (plan.channels * group_width)
        here = transformed + position * plan.strides(plan.channels)[1], sums + position * plan.strides(group_width)[1]
        lookahead.tick()
        kernel.call_routine(_product_routine(task, plan), last - first, here[0], matrix, here[1])
    epilogue = Epilogue.of(task, kernel, starts_from_bias=False)
    with kernel.loop(first, last) as patch:
        _finish_patch(kernel, plan, patch, sums + (patch - first) * sums_stride, group * group_width, epilogue)

    taps = plan.down.taps * plan.across.taps
    share = plan.positions / (taps * math.prod(plan.outputs))
    reason = f"Winograd patches of {plan.outputs[0]}x{plan.outputs[1]} outputs need {share:.0%} of the multiplications"
    task.add(
        kernel, blocks * groups, reason, flops=2 * taps * plan.channels * task.output.count, in_place=task.operands
    )


for _outputs in (2, 3, 4):
    algorithm(f"winograd{_outputs}", p.Convolution, partial(_cost, outputs=_outputs))(
        partial(_winograd, outputs=_outputs)
    )
