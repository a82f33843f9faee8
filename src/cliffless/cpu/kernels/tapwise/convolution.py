"""Convolution for images that are small, narrow or many, or whose windows lie mostly in the padding.

A block is any stretch of the output's pixels, across lines and images. For each tap, a thread lists the block's pixels
that have that tap inside the image, and adds their product with the tap's weights to their sums. So padding costs no
arithmetic, and the weights of a tap that no pixel uses are never read. Each sum takes its taps in the same order,
whatever the block.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import INT64, Register
from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.convolutions.gemm import ImplicitGemm
from cliffless.cpu.kernels.convolutions.images import Sweep, reordering_cost, sweeps
from cliffless.cpu.kernels.epilogue import Epilogue, Sum
from cliffless.cpu.kernels.loops import lane_counts
from cliffless.cpu.kernels.products.packing import pack_array
from cliffless.cpu.kernels.products.tiles import Tile
from cliffless.cpu.kernels.spreading import spread_blocks
from cliffless.cpu.kernels.tapwise.product import Tap, lowest_tile, product_routine
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.weights.choice import choose_format
from cliffless.cpu.kernels.weights.format import WeightFormat
from cliffless.cpu.kernels.weights.operands import centered_weights, is_plain
from cliffless.cpu.kernels.weights.quads import Quads
from cliffless.cpu.kernels.weights.widened import widened
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import INT32
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.views import View

_FEWEST_BLOCK_PIXELS, _MOST_BLOCK_PIXELS = 96, 384
_LISTING_CYCLES = 2  # to test one tap of one pixel
_SLOWDOWN = 1.1  # beside the direct kernel, whose rows are staged and whose depth is built in
_ROW_CYCLES = 8  # to find a pixel, and to load and store its sums
_TAP_CYCLES = 60  # to call the product and start its loops


def _weight_format(task: CpuTask) -> WeightFormat:
    """Only formats in which each tap's product stands alone will do."""
    chosen = choose_format(task)
    return chosen if is_plain(task) or type(chosen) is Quads else widened(task)


def _gemm(task: CpuTask) -> ImplicitGemm:
    """Each tap is a run. Panels are computed whole, and the tile goes by the columns alone, so that layers share it."""
    assert isinstance(task.primitive, p.Convolution)
    groups = task.primitive.groups
    *window, channels, outputs = map(nominal, task.inputs[1].shape)
    columns = outputs // groups
    weight_format = _weight_format(task)
    lanes = task.target.lanes(weight_format.sums)
    tiles = [Tile(rows, vectors, lanes) for rows, vectors in weight_format.fitted(task.target).tiles]
    tile = min(
        tiles, key=lambda tile: tile.cycles(_MOST_BLOCK_PIXELS, nominal(sizes.round_up(columns, tile.width)), 64)
    )
    taps = math.prod(window)
    return ImplicitGemm(
        groups, sizes.product(task.output.shape[:-1]), columns, taps * channels, taps, weight_format, tile
    )


def _block_pixels(task: CpuTask, gemm: ImplicitGemm) -> int:
    """As many as leave their part of the image in L2."""
    pixel_bytes = max(gemm.depth // gemm.runs * gemm.weight_format.element.itemsize, 1)
    return min(max(task.target.l2_bytes // 4 // pixel_bytes, _FEWEST_BLOCK_PIXELS), _MOST_BLOCK_PIXELS)


@dataclass(frozen=True)
class _Axis:
    """A sweep, as the kernel's arguments."""

    positions: Register
    stride: Register
    dilation: Register
    before: Register
    size: Register
    step: Register  # in bytes, from one of the image's rows or columns to the next
    first_tap: Register
    end_tap: Register
    starts: Pointer  # for each pixel of the block, where its window starts

    @staticmethod
    def of(kernel: Kernel, sweep: Sweep, step: Dim, block_pixels: Dim) -> _Axis:
        dims = sweep.positions, sweep.stride, sweep.dilation, sweep.before, sweep.size, step, *sweep.live_taps
        positions, stride, dilation, before, size, step_bytes, first_tap, end_tap = map(kernel.argument, dims)
        starts = kernel.scratch(block_pixels, INT64)
        return _Axis(positions, stride, dilation, before, size, step_bytes, first_tap, end_tap, starts)


class _Block:
    """The pixels that a chunk works on, and where their windows lie."""

    def __init__(self, kernel: Kernel, task: CpuTask, image: View, number: Register, most_pixels: Dim):
        _, down, across = sweeps(task)
        sample_step, row_step, column_step = (stride * image.dtype.itemsize for stride in image.strides[:3])
        self._kernel = kernel
        self._sample_step = kernel.argument(sample_step)
        self._row_taps = kernel.argument(across.taps)
        self.first, end = kernel.span(number, most_pixels, sizes.product(task.output.shape[:-1]))
        self.count = end - self.first
        self.down = _Axis.of(kernel, down, row_step, most_pixels)
        self.across = _Axis.of(kernel, across, column_step, most_pixels)
        self.windows = kernel.scratch(most_pixels, INT64)
        self.listed = kernel.scratch(most_pixels, INT64)

    def locate_windows(self) -> None:
        kernel, down, across = self._kernel, self.down, self.across
        sample, y, x = map(Variable, kernel.unravel(self.first, [down.positions, across.positions]))
        with kernel.loop(0, self.count) as pixel:
            down.starts[pixel] = top = y.value * down.stride - down.before
            across.starts[pixel] = left = x.value * across.stride - across.before
            self.windows[pixel] = sample.value * self._sample_step + top * down.step + left * across.step
            x.value += 1
            with kernel.when(x.value.equals(across.positions)):
                x.value = kernel.index(0)
                y.value += 1
                with kernel.when(y.value.equals(down.positions)):
                    y.value = kernel.index(0)
                    sample.value += 1

    def taps(self) -> Iterator[tuple[Register, Register]]:
        """Emits the loops over the live taps, yielding each one's row and column."""
        down, across = self.down, self.across
        with (
            self._kernel.loop(down.first_tap, down.end_tap) as row,
            self._kernel.loop(across.first_tap, across.end_tap) as column,
        ):
            yield row, column

    def tap_number(self, row: Register, column: Register) -> Register:
        return row * self._row_taps + column

    def next_tap_number(self, row: Register, column: Register, panel_taps: Register) -> Register:
        """Of the live tap after this one. After the last comes the next panel's first."""
        down, across = self.down, self.across
        in_next_panel = self.tap_number(down.first_tap, across.first_tap) + panel_taps
        in_next_row = (row + 1 < down.end_tap).select(self.tap_number(row + 1, across.first_tap), in_next_panel)
        return (column + 1 < across.end_tap).select(self.tap_number(row, column + 1), in_next_row)

    def tap_offset(self, row: Register, column: Register) -> Register:
        """In bytes, from a window's start."""
        return row * self.down.dilation * self.down.step + column * self.across.dilation * self.across.step

    def list_users(self, row: Register, column: Register) -> Register:
        """Lists the pixels that have this tap inside the image, and returns their count."""
        kernel, down, across = self._kernel, self.down, self.across
        count = Variable(kernel.index(0))
        with kernel.loop(0, self.count) as pixel:
            y = down.starts[pixel] + row * down.dilation
            x = across.starts[pixel] + column * across.dilation
            self.listed[count.value] = pixel
            count.value += (y.within(down.size) & x.within(across.size)).to(INT64)
        return count.value


def _excess(task: CpuTask, gemm: ImplicitGemm) -> View | None:
    """What the image's zero point adds to each tap's product, as (groups, panels of a group, taps, tile width)."""
    if not isinstance(gemm.weight_format, Quads):
        return None
    totals = centered_weights(task).sum(-2, INT32).reshape(gemm.runs, gemm.groups, gemm.columns)
    return gemm.weight_format.zero_shares(task, pack_array(totals.swapaxes(0, 1), gemm.tile.width).copy())


def _clear(kernel: Kernel, tile: Tile, sums: Pointer, pixels: Register) -> None:
    with kernel.loop(0, pixels) as pixel:
        (sums + pixel * tile.width).store(kernel.constant(0, sums.dtype, tile.width))


def _finish(
    kernel: Kernel, gemm: ImplicitGemm, sums: Pointer, pixels: Register, within: Register, epilogue: Epilogue
) -> None:
    """Takes the sums of panel `within` of a group through the epilogue."""
    tile = gemm.tile
    rest = gemm.columns % tile.width
    can_be_full = [True] * (gemm.columns >= tile.width) + [False] * bool(rest)
    is_full = within < kernel.argument(gemm.columns // tile.width)
    for full in kernel.either(is_full) if len(can_be_full) > 1 else can_be_full:
        counts = lane_counts(tile.width if full else rest, tile.vectors, tile.lanes)
        columns = range(0, tile.width, tile.lanes)
        with kernel.loop(0, pixels) as pixel:
            row = sums + pixel * tile.width
            finished = [Sum((row + column).load(tile.lanes), 0, column, real) for column, real in zip(columns, counts)]
            epilogue.at(pixel, 0).store(finished)


def _cost(task: CpuTask) -> Dim | None:
    assert isinstance(task.primitive, p.Convolution)
    is_one_product = task.primitive.is_pointwise and task.inputs[0].as_rows()
    if is_one_product or 0 in task.inputs[1].shape:
        return None
    image, down, across = sweeps(task)
    gemm = _gemm(task)
    tile = gemm.tile
    channels = gemm.depth // gemm.runs
    blocks = sizes.ceil_divide(gemm.pixels, _block_pixels(task, gemm))
    taps = down.live_count * across.live_count
    rows = sizes.maximum(image.shape[0] * down.reads * across.reads, taps * lowest_tile(tile))
    multiplying = gemm.weight_format.cycles(tile, tile.rows, tile.width, channels) / tile.rows
    row_cycles = multiplying * _SLOWDOWN + _ROW_CYCLES
    overhead = taps * (gemm.pixels * _LISTING_CYCLES + blocks * _TAP_CYCLES) + gemm.pixels * (2 * tile.vectors + 2)
    arithmetic = (costs.times(rows, row_cycles) + overhead) * gemm.panels
    passes = 1 if gemm.weight_bytes < task.target.l2_bytes else blocks
    streaming = costs.streaming_weights(taps * passes * (gemm.weight_bytes // gemm.runs), task.target)
    converting = 0 if image.dtype == gemm.weight_format.element else costs.copying(image)
    return costs.overlapped(arithmetic, streaming) + converting + reordering_cost(task)


@algorithm("tapwise", p.Convolution, _cost, suits="small or narrow images, or windows that are mostly padding")
def tapwise(task: CpuTask) -> None:
    gemm = _gemm(task)
    tile, weight_format = gemm.tile, gemm.weight_format
    channels = gemm.depth // gemm.runs
    image = weight_format.staged(task, sweeps(task)[0])
    packed = gemm.pack(task).panels
    excess = _excess(task, gemm)
    block_pixels, _ = even_blocks(gemm.pixels, _block_pixels(task, gemm))
    pixel_cycles = gemm.depth * tile.vectors // 2
    part_panels, parts = even_blocks(gemm.panels, per_chunk(sizes.maximum(block_pixels, tile.rows) * pixel_cycles))
    block_pixels, blocks = spread_blocks(gemm.pixels, block_pixels, parts, pixel_cycles, 2 * tile.rows)

    kernel = task.kernel(tile)
    number, part = kernel.unravel(kernel.chunk, [kernel.argument(parts)])
    block = _Block(kernel, task, image, number, block_pixels)
    sums = kernel.scratch(block_pixels * tile.width, weight_format.sums)
    epilogue = Epilogue.of(task, kernel, starts_from_bias=False, generic=True)
    routine = product_routine(task.target, tile, weight_format, channels, excess is not None)
    taps, words = kernel.argument(gemm.runs), kernel.argument(weight_format.words(channels))
    block.locate_windows()
    with kernel.loop(*kernel.span(part, part_panels, gemm.panels)) as panel:
        group, within = kernel.unravel(panel, [kernel.argument(gemm.group_panels)])
        source = (kernel.pointer(image) + group * kernel.argument(channels)).as_type("u1")
        weights = kernel.pointer(packed) + panel * taps * words * tile.width
        _clear(kernel, tile, sums, block.count)
        for row, column in block.taps():
            tap = block.tap_number(row, column)
            users = block.list_users(row, column)
            arguments = Tap(
                users=users,
                pixels=block.listed,
                windows=block.windows,
                image=source + block.tap_offset(row, column),
                words=words,
                weights=weights + tap * words * tile.width,
                ahead=weights + block.next_tap_number(row, column, taps) * words * tile.width,
                sums=sums,
                excess=kernel.pointer(excess) + (panel * taps + tap) * tile.width if excess else sums,
            )
            with kernel.when(users > 0):
                kernel.call_routine(routine, *arguments)
        first_column = group * kernel.argument(gemm.columns) + within * tile.width
        _finish(kernel, gemm, sums, block.count, within, epilogue.at(block.first, first_column))

    reason = "one tap at a time, on the pixels of all images that have it outside the padding"
    task.add(kernel, blocks * parts, reason, flops=2 * gemm.depth * task.output.count, in_place=task.operands)
