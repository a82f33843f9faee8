"""A depthwise convolution with its neighbours, run band by band: an expansion before, a projection or a pool after.

The expansion writes a panel of channels into a ring of rows that fits in L1, where the depthwise filter reads
it at once. The last layer reads the band from L1 or L2. So neither inner tensor exists whole.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels.banded.blocks import Block, channels_of
from cliffless.cpu.kernels.banded.ring import Ring, pointwise_product
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk, shared_blocks
from cliffless.cpu.kernels.convolutions.depthwise import DepthwiseRow, run_length
from cliffless.cpu.kernels.convolutions.images import Sweep, sweeps
from cliffless.cpu.kernels.convolutions.pooling import PoolRow
from cliffless.cpu.kernels.epilogue import Epilogue, Matrix
from cliffless.cpu.kernels.lookahead import Lookahead
from cliffless.cpu.kernels.loops import panels
from cliffless.cpu.kernels.products.packing import pack
from cliffless.cpu.kernels.products.tiles import Tile, choose_tile
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.steps import THREADS

_FEWEST_BANDS = 4  # for each thread, below which threads share out channels or columns as well
_ROWS_IN_FLIGHT = 16
_FEWEST_BAND_PIXELS = 48  # that make a pass over the projection's weights worth while
Span = tuple[Register, Register]


def _bands(block: Block, tile: Tile | None) -> tuple[Dim, Dim, Dim, Dim]:
    """A band's height, the bands down the image, a band's width, and the bands across. Only flat bands are narrow."""
    target, (_, down, across), (rows, columns) = block.filter.target, sweeps(block.filter), block.shrinkage
    pixel_bytes = FLOAT32.itemsize * (tile.width * down.stride * 2 if tile else block.channels)
    most = target.l1_bytes // (pixel_bytes * (across.size if tile else across.positions))
    if not block.tail:
        return (*even_blocks(down.positions, most), across.positions, 1)
    most = sizes.clamp(most, sizes.ceil_divide(_FEWEST_BAND_PIXELS, across.positions), down.positions // 2)
    if tile:
        return (*shared_blocks(down.positions, most, rows), across.positions, 1)
    # The rows that one band leaves for the next must stay in L2, beside those that are on their way.
    widest = max(target.l2_bytes // (_ROWS_IN_FLIGHT * pixel_bytes * across.stride), 2 * _FEWEST_BAND_PIXELS)
    wanted = sizes.ceil_divide(_FEWEST_BANDS * (THREADS - 1) * rows, block.filter.output.shape[0] * down.positions)
    shared = sizes.maximum(sizes.ceil_divide(across.positions, sizes.maximum(wanted, 1)), _FEWEST_BAND_PIXELS // 2)
    width, strips = even_blocks(across.positions, sizes.minimum(widest, shared), columns)  # a low image has few rows
    is_split = sizes.less(1, strips)
    height, count = shared_blocks(down.positions, sizes.select(is_split, 1, most), rows)
    return height, count, sizes.minimum(width, across.positions), strips


class _Band:
    """The pixels of the filter's output that a chunk computes."""

    def __init__(self, kernel: Kernel, block: Block, sample: Register, rows: Span, columns: Span):
        _, down, across = sweeps(block.filter)
        self.kernel, self.sample, (self.top, self.bottom), (self.left, self.right) = kernel, sample, rows, columns
        self.width = self.right - self.left
        self.pixels = (self.bottom - self.top) * self.width
        self.first_pixel = (sample * kernel.argument(down.positions) + self.top) * kernel.argument(across.positions)
        self.first_pixel += self.left
        # The rows of the image that it reads.
        self.reach = self.top * down.stride - kernel.argument(down.before)
        self.end = self.reach + (self.bottom - self.top - 1) * down.stride + down.span
        self.end = self.end.at_most(kernel.argument(down.size))


def _fetch_next_band(lookahead: Lookahead, task: CpuTask, block: Block, band: _Band) -> None:
    kernel, (_, down, across), (rows, columns) = band.kernel, sweeps(block.filter), block.shrinkage
    width, lines = kernel.argument(across.size), (band.bottom - band.top) // rows
    below = (band.sample * kernel.argument(down.size) + band.end) * width + band.left * across.stride
    if block.expand:
        lookahead.add(task.inputs[0], below, lines * width * (rows * down.stride))
    for row in range(0 if block.expand else rows * down.stride):
        lookahead.add(task.inputs[0], below + row * lines * width, lines * band.width * across.stride)
    height, width = map(kernel.argument, task.output.shape[1:3])
    below = (band.sample * height + band.bottom // rows) * width + band.left // columns
    for view in (task.output, *(block.tail or block.filter).operands):
        lookahead.add(view, below, lines * band.width // columns)


def _project(stage: CpuTask, tile: Tile, most: Dim, middle: Matrix, band: _Band, lookahead: Lookahead) -> None:
    kernel, columns = band.kernel, channels_of(stage)[1]
    product, weights = pointwise_product(stage, tile, most, kernel)
    product, epilogue = replace(product, tick=lookahead.tick), Epilogue.of(stage, kernel).at(band.first_pixel, 0)
    for panel, real in panels(kernel, 0, math.ceil(columns / tile.width), columns, tile.width):
        packed, here = weights + panel * product.panel_size, epilogue.at(0, panel * tile.width)
        product.emit(band.pixels, lambda pixel: middle.moved(pixel, 0).pointer, packed, real, here)


def _pool(stage: CpuTask, middle: Matrix, band: _Band) -> None:
    kernel, (_, down, across) = band.kernel, sweeps(stage)

    def windows(sweep: Sweep, start: Register, stop: Register) -> Span:
        last = (stop + (sweep.stride - 1)) // sweep.stride
        return start // sweep.stride, last.at_most(kernel.argument(sweep.positions))

    row = PoolRow(stage, kernel, band.width * middle.row_stride, middle.row_stride)
    epilogue = Epilogue.of(stage, kernel, starts_from_bias=False)
    with kernel.loop(*windows(down, band.top, band.bottom)) as y:
        line = band.sample * kernel.argument(down.positions) + y
        row.emit(
            y,
            *windows(across, band.left, band.right),
            lambda y: middle.moved((y - band.top) * band.width - band.left, 0).pointer,
            epilogue.at(line * kernel.argument(across.positions), 0),
        )


@algorithm("banded", p.Chain, lambda task: 0 if (block := Block.of(task)) and block.gains_from_bands() else None)
def banded(task: CpuTask) -> None:
    block = Block.of(task)
    assert block is not None
    expand, stage, project, channels = block.expand, block.filter, block.project, block.channels
    image, down, across = sweeps(stage)
    tile, taps = block.expansion_tile() if expand else None, down.taps * across.taps
    width = tile.width if tile else channels
    band_height, bands, band_width, strips = _bands(block, tile)
    count, most = math.ceil(channels / width), band_height * band_width
    panel_cycles = most * width * (taps + task.inputs[0].shape[-1]) // (2 * stage.lanes)
    splits_channels = 0 if block.tail else sizes.less(bands, _FEWEST_BANDS * THREADS)
    together, groups = even_blocks(count, sizes.select(splits_channels, per_chunk(panel_cycles), count))

    kernel = task.kernel("_".join(name for name, part in vars(block).items() if part), f"{down.taps}x{across.taps}")
    sample, group, strip, number = kernel.unravel(kernel.chunk, list(map(kernel.size, (groups, strips, bands))))
    rows, columns = kernel.span(number, band_height, down.positions), kernel.span(strip, band_width, across.positions)
    band, (first, last) = _Band(kernel, block, sample, rows, columns), kernel.span(group, together, count)
    filters = kernel.pointer(pack(stage, stage.reshape(stage.inputs[1], (taps, channels)), stage.lanes))
    if block.tail:
        stride = math.ceil(channels / stage.lanes) * stage.lanes
        middle = Matrix(kernel.scratch(most * stride, FLOAT32), stride)
        filtered = Epilogue.of(stage, kernel, middle)
    else:
        filtered = Epilogue.of(stage, kernel).at(band.first_pixel, 0)

    image = image if tile else task.channels_last(image)
    row = DepthwiseRow.of(stage, kernel, width, width if tile else kernel.size(image.strides[2]))
    # The next band arrives during the stage that has the most arithmetic to hide it behind.
    if project:
        depth, outputs = channels_of(project)
        last_tile = choose_tile(task.target, FLOAT32, nominal(most), outputs, depth)
        lookahead = Lookahead(kernel, band.pixels // last_tile.rows * math.ceil(outputs / last_tile.width))
    else:
        ticks = (last - first) * (band.pixels // run_length(across)) * max(width // stage.lanes, 1)
        lookahead = Lookahead(kernel, ticks, (first, last, count))
        row = replace(row, tick=lookahead.tick)
    _fetch_next_band(lookahead, task, block, band)

    def filter_band(row: DepthwiseRow, row_at: Callable[[Register], Pointer], channel: Index) -> None:
        with kernel.loop(band.top, band.bottom) as y:
            here = filtered.at((y - band.top) * band.width, channel)
            row.emit(y, band.left, band.width, row_at, filters + channel * taps, here)

    if expand and tile:
        ring, oldest = Ring(kernel, expand, stage, tile, band_height, together), band.reach.at_least(0)
        continues = kernel.previous.equals(kernel.chunk - 1) & (number > 0)
        fresh = continues.select((band.reach + (down.span - down.stride)).at_least(0), oldest)
        for panel, real in panels(kernel, first, last, channels, width):
            assert isinstance(real, int)
            # A lone band keeps nothing for the next, so one ring serves all its panels.
            own = kernel.argument(sizes.less(1, bands)) * (panel - first)
            ring.fill(own, panel, real, sample, fresh, band.end)
            filter_band(replace(row, channels=real), partial(ring.row, own, ring.turn(oldest)), panel * width)
    else:
        source = kernel.pointer(image) + sample * kernel.argument(image.strides[0])
        filter_band(row, lambda y: source + y * kernel.argument(image.strides[1]), 0)
    if project:
        _project(project, last_tile, most, middle, band, lookahead)
    elif block.pool:
        _pool(block.pool, middle, band)

    flops = sum((2 * sizes.product(s.inputs[1].shape[:-1]) * s.output.count for s in (expand, stage, project) if s), 0)
    reason = f"the {channels} channels around the depthwise filter stay in cache, a band of rows at a time"
    chunks = image.shape[0] * groups * strips * bands
    task.add(kernel, chunks, reason, flops=flops, in_place=(block.tail or stage).operands)
