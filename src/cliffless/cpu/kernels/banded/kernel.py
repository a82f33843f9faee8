"""A depthwise convolution with its neighbours, run band by band: an expansion before, a projection or a pool after.

The expansion writes a panel of channels into a ring of rows that fits in L1, where the depthwise filter reads
it at once. The last layer reads the band from L1 or L2. So neither inner tensor exists whole.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels.banded.bands import FEWEST_BANDS, Band, Banding
from cliffless.cpu.kernels.banded.blocks import Block, channels_of, projection_tile
from cliffless.cpu.kernels.banded.ring import Ring, pointwise_microkernel
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.convolutions.depthwise import DepthwiseRow, run_length
from cliffless.cpu.kernels.convolutions.images import Span, Sweep, sweeps
from cliffless.cpu.kernels.epilogue import Epilogue, Matrix
from cliffless.cpu.kernels.lookahead import Lookahead, tick_count
from cliffless.cpu.kernels.loops import panels
from cliffless.cpu.kernels.pools.channels import PoolRow
from cliffless.cpu.kernels.products.packing import pack
from cliffless.cpu.kernels.products.tiles import Tile
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.steps import THREADS


@dataclass(frozen=True)
class _Filter:
    """The depthwise layer, for one band."""

    band: Band
    row: DepthwiseRow
    weights: Pointer
    epilogue: Epilogue  # at the band's first pixel

    def emit(self, row_at: Callable[[Index, Register], Pointer], first_channel: Index) -> None:
        """`row_at` takes an image, counted from the band's first, and a row of it."""
        band, row = self.band, self.row
        taps = row.down.taps * row.across.taps
        weights = self.weights + first_channel * taps
        for pixel, y, later in band.lines():
            row.emit(y, band.left, band.width, partial(row_at, later), weights, self.epilogue.at(pixel, first_channel))


def _expand_and_filter(filtering: _Filter, ring: Ring, banding: Banding, number: Register, own_panels: Span) -> None:
    """Panel by panel, expands the rows that the ring lacks, and filters them. `number` is the band's."""
    band = filtering.band
    kernel = band.kernel
    down = filtering.row.down
    width = filtering.row.channels
    first, last = own_panels
    oldest = band.reach.at_least(0)
    continues = kernel.previous.equals(kernel.chunk - 1) & (number > 0)
    fresh = continues.select((band.reach + (down.span - down.stride)).at_least(0), oldest)
    for panel, real in panels(kernel, first, last, band.block.channels, width):
        assert isinstance(real, int)
        # A lone band keeps nothing for the next, so one ring serves all its panels.
        own = kernel.argument(sizes.less(1, banding.bands)) * (panel - first)
        ring.fill(own, panel, real, band.sample, fresh, band.end)
        narrowed = replace(filtering, row=replace(filtering.row, channels=real))
        narrowed.emit(partial(ring.row, own, ring.turn(oldest)), panel * width)


def _project(layer: CpuTask, tile: Tile, banding: Banding, middle: Matrix, band: Band, lookahead: Lookahead) -> None:
    kernel = band.kernel
    _, columns = channels_of(layer)
    microkernel, weights = pointwise_microkernel(layer, tile, banding.pixels, kernel)
    microkernel = replace(microkernel, tick=lookahead.tick)
    epilogue = Epilogue.of(layer, kernel).at(band.first_pixel, 0)
    for panel, real in panels(kernel, 0, math.ceil(columns / tile.width), columns, tile.width):
        packed = weights + panel * microkernel.panel_size
        here = epilogue.at(0, panel * tile.width)
        microkernel.emit(band.pixels, lambda pixel: middle.moved(pixel, 0).pointer, packed, real, here)


def _pool(layer: CpuTask, middle: Matrix, band: Band) -> None:
    kernel = band.kernel
    _, down, across = sweeps(layer)

    def windows(sweep: Sweep, start: Register, stop: Register) -> Span:
        last = (stop + (sweep.stride - 1)) // sweep.stride
        return start // sweep.stride, last.at_most(kernel.argument(sweep.positions))

    def row_at(y: Register) -> Pointer:
        return middle.moved((y - band.top) * band.width - band.left, 0).pointer

    row = PoolRow(layer, kernel, band.width * middle.row_stride, middle.row_stride)
    epilogue = Epilogue.of(layer, kernel, starts_from_bias=False)
    with kernel.loop(*windows(down, band.top, band.bottom)) as y:
        line = band.sample * kernel.argument(down.positions) + y
        left, right = windows(across, band.left, band.right)
        row.emit(y, left, right, row_at, epilogue.at(line * kernel.argument(across.positions), 0))


def _panel_groups(task: CpuTask, block: Block, banding: Banding, width: int) -> tuple[Dim, Dim]:
    """The panels of `width` channels that a chunk takes, and the chunks for each band. A tail needs all channels."""
    _, down, across = sweeps(block.filter)
    count = math.ceil(block.channels / width)
    depth = down.taps * across.taps + task.inputs[0].shape[-1]
    panel_cycles = banding.pixels * width * depth // (2 * task.lanes)
    splits_channels = 0 if block.tail else sizes.less(banding.bands, FEWEST_BANDS * THREADS)
    return even_blocks(count, sizes.select(splits_channels, per_chunk(panel_cycles), count))


def _flops(block: Block) -> Dim:
    layers = [layer for layer in (block.expand, block.filter, block.project) if layer]
    return sum((2 * sizes.product(layer.inputs[1].shape[:-1]) * layer.output.count for layer in layers), 0)


def _cost(task: CpuTask) -> Dim | None:
    block = Block.of(task)
    return block.cycles() if block and block.gains_from_bands() else None


@algorithm("banded", p.Chain, _cost)
def banded(task: CpuTask) -> None:
    block = Block.of(task)
    assert block is not None
    layer = block.filter
    channels = block.channels
    image, down, across = sweeps(layer)
    expansion_tile = block.expansion_tile() if block.expand else None
    width = expansion_tile.width if expansion_tile else channels  # the channels that are filtered at a time
    panel_count = math.ceil(channels / width)
    banding = Banding.of(block, expansion_tile)
    group_panels, groups = _panel_groups(task, block, banding, width)

    kernel = task.kernel("_".join(name for name, part in vars(block).items() if part), f"{down.taps}x{across.taps}")
    counts = [kernel.size(count) for count in (groups, banding.strips, banding.bands)]
    stack, group, strip, number = kernel.unravel(kernel.chunk, counts)
    sample, end = kernel.span(stack, banding.images, image.shape[0])
    rows = kernel.span(number, banding.height, down.positions)
    columns = kernel.span(strip, banding.width, across.positions)
    band = Band(kernel, block, sample, 1 if banding.images == 1 else end - sample, rows, columns)
    first, last = kernel.span(group, group_panels, panel_count)
    filters = layer.reshape(layer.inputs[1], (down.taps * across.taps, channels))
    weights = kernel.pointer(pack(layer, filters, layer.lanes))
    if block.tail:
        stride = math.ceil(channels / layer.lanes) * layer.lanes
        middle = Matrix(kernel.scratch(banding.pixels * stride, layer.output.dtype), stride)
        filtered = Epilogue.of(layer, kernel, middle)
    else:
        filtered = Epilogue.of(layer, kernel).at(band.first_pixel, 0)
    image = image if block.expand else task.channels_last(image)
    row = DepthwiseRow.of(layer, kernel, width, width if block.expand else kernel.size(image.strides[2]))

    # The next band arrives during the layer that has the most arithmetic to hide it behind.
    if block.project:
        _, outputs = channels_of(block.project)
        last_tile = projection_tile(block.project, nominal(banding.pixels))
        ticks = tick_count(band.pixels, last_tile.rows) * math.ceil(outputs / last_tile.width)
        lookahead = Lookahead(kernel, ticks)
    else:
        ticks = (last - first) * tick_count(band.pixels, run_length(across)) * max(width // layer.lanes, 1)
        lookahead = Lookahead(kernel, ticks, (first, last, panel_count))
        row = replace(row, tick=lookahead.tick)
    band.fetch_next(lookahead, task)

    filtering = _Filter(band, row, weights, filtered)
    if expansion_tile:
        ring = Ring(kernel, block, expansion_tile, banding, group_panels)
        _expand_and_filter(filtering, ring, banding, number, (first, last))
    else:
        sample_stride, row_stride = map(kernel.argument, image.strides[:2])
        filtering.emit(lambda later, y: kernel.pointer(image) + ((sample + later) * sample_stride + y * row_stride), 0)
    if block.project:
        _project(block.project, last_tile, banding, middle, band, lookahead)
    elif block.pool:
        _pool(block.pool, middle, band)

    reason = f"the {channels} channels around the depthwise filter stay in cache, a band of rows at a time"
    chunks = sizes.ceil_divide(image.shape[0], banding.images) * groups * banding.strips * banding.bands
    task.add(kernel, chunks, reason, flops=_flops(block), in_place=(block.tail or layer).operands)
