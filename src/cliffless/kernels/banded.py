"""A depthwise convolution with the pointwise one before it, the one after it, or both, run band by band.

The expansion writes a panel of channels into a ring of rows that fits in L1, where the depthwise filter reads
it at once. The projection reads the band from L2. So neither wide tensor exists whole.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32
from cliffless.graph.sizes import Dim, nominal
from cliffless.kernels.depthwise import DepthwiseRow, run_length
from cliffless.kernels.epilogue import Epilogue, Matrix
from cliffless.kernels.images import sweeps
from cliffless.kernels.lookahead import Lookahead
from cliffless.kernels.loops import panels
from cliffless.kernels.packing import pack
from cliffless.kernels.product import Product, prefetches_for
from cliffless.kernels.task import Task, algorithm
from cliffless.kernels.tiles import Tile, choose_tile
from cliffless.kernels.writer import THREADS, Kernel, even_blocks, per_chunk, shared_blocks

_FEWEST_BANDS = 4  # for each thread, below which threads share out channels as well
_FEWEST_PIXELS = 400  # of a block that projects, since only its bands can be shared among threads
_TYPICAL_BAND_PIXELS = 120
_FEWEST_BAND_PIXELS = 48  # that make a pass over the projection's weights worth while


def _sizes(stage: Task) -> tuple[int, int]:
    """The input and output channels."""
    return nominal(stage.inputs[0].shape[-1]), nominal(stage.output.shape[-1])


@dataclass(frozen=True)
class Block:
    expand: Task | None
    filter: Task
    project: Task | None

    @staticmethod
    def of(task: Task) -> Block | None:
        stages = task.stages()
        if any(view.dtype != FLOAT32 for stage in stages for view in (*stage.inputs, stage.output)):
            return None
        # Between the stages there are no whole tensors for an operand to line up with.
        if any(sizes.product(view.shape[:-1]) != 1 for stage in stages[:-1] for view in stage.operands):
            return None
        offers = [{offer.name for _, offer in stage.candidates()} & {"pointwise", "depthwise"} for stage in stages]
        match ["".join(names) for names in offers]:
            case ["pointwise", "depthwise", "pointwise"]:
                return Block(*stages)
            case ["pointwise", "depthwise"]:
                return Block(stages[0], stages[1], None)
            case ["depthwise", "pointwise"]:
                return Block(None, stages[0], stages[1])
        return None

    @property
    def channels(self) -> int:
        return _sizes(self.filter)[1]

    def expansion_tile(self) -> Tile:
        assert self.expand is not None
        return choose_tile(self.filter.target, FLOAT32, _TYPICAL_BAND_PIXELS, self.channels, _sizes(self.expand)[0])


def _cost(task: Task) -> float | None:
    block = Block.of(task)
    if block is None or _sizes(block.filter)[0] != block.channels:
        return None
    _, down, across = sweeps(block.filter)
    if len(task.output.shape) != 4 or down.dilation > 2 or down.stride > down.span:
        return None
    # It pays where the inner tensors are much wider than the outer ones, and would otherwise leave L2.
    if 2 * nominal((task.inputs[0] if block.expand else task.output).shape[-1]) > block.channels:
        return None
    wide = block.filter.inputs[0] if block.expand else block.filter.output
    if nominal(sizes.product(wide.shape[1:])) * FLOAT32.itemsize < task.target.l2_bytes // 2:
        return None
    if block.project and nominal(down.positions * across.positions) < _FEWEST_PIXELS:
        return None
    return 0


def _product(stage: Task, tile: Tile, rows: Dim, kernel: Kernel) -> tuple[Product, Pointer]:
    depth, columns = _sizes(stage)
    packed = pack(stage, stage.reshape(stage.inputs[1], (depth, columns)), tile.width)
    prefetches = prefetches_for(tile, nominal(rows), depth * columns * FLOAT32.itemsize, stage.target)
    return Product(tile, depth, (), prefetches), kernel.pointer(packed)


class _Ring:
    """The last few expanded rows of each panel. Image row y lies in slot y modulo the ring's height."""

    def __init__(self, kernel: Kernel, block: Block, tile: Tile, band_height: Dim, panel_count: Dim):
        assert block.expand is not None
        _, down, across = sweeps(block.filter)
        height = sizes.minimum((band_height - 1) * down.stride + down.span, sizes.maximum(down.size, 1))
        self._kernel, self._tile, self._height = kernel, tile, kernel.argument(height)
        self._width, self._image_height = kernel.argument(across.size), kernel.argument(down.size)
        self._memory = kernel.scratch(panel_count * height * across.size * tile.width, FLOAT32)
        self._source = block.expand.rows(block.expand.inputs[0])
        self._product, self._weights = _product(block.expand, tile, band_height * down.stride * across.size, kernel)
        self._epilogue = Epilogue.of(block.expand, kernel, Matrix(self._memory, tile.width))

    def _slot(self, ring: Index, slot: Register) -> Pointer:
        return self._memory + (ring * self._height + slot) * (self._width * self._tile.width)

    def fill(
        self, ring: Index, panel: Register, columns: int, sample: Register, first: Register, last: Register
    ) -> None:
        kernel, width, row = self._kernel, self._tile.width, Variable(first)
        stride = kernel.size(self._source.strides[0])
        with kernel.forever():
            kernel.leave_if(row.value >= last)
            slot = row.value % self._height
            count = (last - row.value).at_most(self._height - slot)
            source = kernel.pointer(self._source) + (sample * self._image_height + row.value) * self._width * stride
            here = replace(self._epilogue.at(0, panel * width), output=Matrix(self._slot(ring, slot), width))
            weights = self._weights + panel * self._product.panel_size
            self._product.emit(count * self._width, lambda pixel: source + pixel * stride, weights, columns, here)
            row.value += count

    def turn(self, oldest: Register) -> Register:
        """The image row that slot 0 stands for, as seen from the oldest row in use."""
        return oldest - oldest % self._height

    def row(self, ring: Index, turn: Register, y: Register) -> Pointer:
        slot = y - turn
        return self._slot(ring, (slot < self._height).select(slot, slot - self._height))


def _band_height(block: Block, tile: Tile | None) -> Dim:
    target, (_, down, across) = block.filter.target, sweeps(block.filter)
    if tile:
        most = target.l1_bytes // 2 // (across.size * tile.width * FLOAT32.itemsize * down.stride)
    else:
        most = target.l1_bytes // (across.positions * block.channels * FLOAT32.itemsize)
    if block.project:
        most = sizes.clamp(most, sizes.ceil_divide(_FEWEST_BAND_PIXELS, across.positions), down.positions // 2)
    return most


def _project(stage: Task, kernel: Kernel, middle: Matrix, first: Register, count: Register, most: Dim) -> None:
    depth, columns = _sizes(stage)
    tile = choose_tile(stage.target, FLOAT32, nominal(most), columns, depth)
    product, weights = _product(stage, tile, most, kernel)
    product, epilogue = replace(product, prefetches_output=True), Epilogue.of(stage, kernel).at(first, 0)
    for panel, real in panels(kernel, 0, math.ceil(columns / tile.width), columns, tile.width):
        packed, here = weights + panel * product.panel_size, epilogue.at(0, panel * tile.width)
        product.emit(count, lambda pixel: middle.moved(pixel, 0).pointer, packed, real, here)


@algorithm("banded", p.Chain, _cost)
def banded(task: Task) -> None:
    block = Block.of(task)
    assert block is not None
    expand, stage, project, channels = block.expand, block.filter, block.project, block.channels
    image, down, across = sweeps(stage)
    tile, taps = block.expansion_tile() if expand else None, down.taps * across.taps
    width = tile.width if tile else channels
    band_height, bands = (shared_blocks if project else even_blocks)(down.positions, _band_height(block, tile))
    count = math.ceil(channels / width)
    panel_cycles = band_height * across.positions * width * (taps + task.inputs[0].shape[-1]) // (2 * stage.lanes)
    splits_channels = 0 if project else sizes.less(bands, _FEWEST_BANDS * THREADS)
    together, groups = even_blocks(count, sizes.select(splits_channels, per_chunk(panel_cycles), count))

    kernel = task.kernel("_".join(name for name, part in vars(block).items() if part), f"{down.taps}x{across.taps}")
    sample, group, band = kernel.unravel(kernel.chunk, [kernel.argument(groups), kernel.argument(bands)])
    (top, bottom), (first, last) = kernel.span(band, band_height, down.positions), kernel.span(group, together, count)
    row_length = kernel.argument(across.positions)
    first_pixel, pixels = (sample * kernel.argument(down.positions) + top) * row_length, (bottom - top) * row_length
    filters = kernel.pointer(pack(stage, stage.reshape(stage.inputs[1], (taps, channels)), stage.lanes))
    if project:
        stride = math.ceil(channels / stage.lanes) * stage.lanes
        middle = Matrix(kernel.scratch(band_height * across.positions * stride, FLOAT32), stride)
        filtered = Epilogue.of(stage, kernel, middle)
    else:
        filtered = Epilogue.of(stage, kernel).at(first_pixel, 0)

    image = image if tile else task.channels_last(image)
    row = DepthwiseRow.of(stage, kernel, width, width if tile else kernel.size(image.strides[2]))
    reach = top * down.stride - row.top_pad
    end = ((bottom - 1) * down.stride - row.top_pad + down.span).at_most(row.height)
    ticks = (last - first) * (pixels // run_length(across)) * max(width // stage.lanes, 1)
    lookahead = Lookahead(kernel, ticks, (first, last, count))
    lookahead.add(task.inputs[0], (sample * row.height + end) * row.width, (bottom - top) * down.stride * row.width)
    lookahead.add(task.output, first_pixel + pixels, pixels)
    row = replace(row, tick=lookahead.tick)
    if tile:
        ring, oldest = _Ring(kernel, block, tile, band_height, together), reach.at_least(0)
        continues = kernel.previous.equals(kernel.chunk - 1) & (band > 0)
        fresh, turn = continues.select((reach + (down.span - down.stride)).at_least(0), oldest), ring.turn(oldest)
        for panel, real in panels(kernel, first, last, channels, width):
            assert isinstance(real, int)
            # A lone band keeps nothing for the next, so one ring serves all its panels.
            own = kernel.argument(sizes.less(1, bands)) * (panel - first)
            ring.fill(own, panel, real, sample, fresh, end)
            with kernel.loop(top, bottom) as y:
                here, weights = filtered.at((y - top) * row_length, panel * width), filters + panel * (width * taps)
                replace(row, channels=real).emit(y, 0, row_length, partial(ring.row, own, turn), weights, here)
    else:
        source = kernel.pointer(image) + sample * kernel.argument(image.strides[0])
        row_stride = kernel.argument(image.strides[1])
        with kernel.loop(top, bottom) as y:
            here = filtered.at((y - top) * row_length, 0)
            row.emit(y, 0, row_length, lambda y: source + y * row_stride, filters, here)
    if project:
        _project(project, kernel, middle, first_pixel, pixels, band_height * across.positions)

    flops = sum((2 * sizes.product(s.inputs[1].shape[:-1]) * s.output.count for s in (expand, stage, project) if s), 0)
    reason = f"the {channels} channels around the depthwise filter stay in cache, a band of rows at a time"
    task.add(kernel, image.shape[0] * groups * bands, reason, flops=flops, in_place=(project or stage).operands)
