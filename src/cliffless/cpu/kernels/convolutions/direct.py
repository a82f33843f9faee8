"""Convolution for any window, stride, dilation, padding and grouping.

A thread copies a small block of the image into its scratch, with its border of zeros. The tiles then need
no test for padding, and the copy is where a planar input becomes channels-last.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.convolutions.gemm import ImplicitGemm
from cliffless.cpu.kernels.convolutions.images import Sweep, reordering_cost, sweeps
from cliffless.cpu.kernels.convolutions.staging import MOST_PLANES, Extent, stage, staged_length
from cliffless.cpu.kernels.epilogue import Epilogue
from cliffless.cpu.kernels.lookahead import Lookahead, tick_count
from cliffless.cpu.kernels.loops import panels
from cliffless.cpu.kernels.products.microkernel import prefetches_for
from cliffless.cpu.kernels.spreading import spread_blocks
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.weights.format import Packed
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import INT64, Formula
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.views import View

_FEWEST_BLOCK_PIXELS, _MOST_BLOCK_PIXELS = 48, 1024
_NARROWEST_STRIP = 64
_BLOCK_CYCLES = 150  # to find a block and start its loops
_LINE_CYCLES = 20  # to start the copy of one of its rows


@dataclass(frozen=True)
class _Blocking:
    """How the output is cut up. A block is some whole rows or, of a very wide image, part of one."""

    height: Dim
    width: Dim
    bands: Dim  # blocks down an image
    strips: Dim  # blocks across it
    part_panels: Dim  # the panels of weights that one chunk applies to a block
    parts: Dim  # chunks for each block

    @staticmethod
    def of(task: CpuTask, gemm: ImplicitGemm, channels: int, down: Sweep, across: Sweep) -> _Blocking:
        l2_bytes = task.target.l2_bytes
        pixel_bytes = max(channels * gemm.weight_format.element.itemsize * across.stride, 1)
        widest = max(l2_bytes // (pixel_bytes * down.taps), _NARROWEST_STRIP)
        width, strips = even_blocks(across.positions, widest)
        # Weights too large to stay in L2 are read again for each block, so they get larger blocks.
        room = l2_bytes // 8 if gemm.weight_bytes < l2_bytes // 2 else l2_bytes // 2
        fitting = room // (width * pixel_bytes * down.stride)
        most_rows = sizes.clamp(fitting, _FEWEST_BLOCK_PIXELS // width, _MOST_BLOCK_PIXELS // width)
        height, _ = even_blocks(down.positions, sizes.select(sizes.less(1, strips), 1, most_rows))
        row_cycles = width * gemm.depth * gemm.tile.vectors // 2
        part_panels, parts = even_blocks(gemm.panels, per_chunk(height * row_cycles))
        others = task.output.shape[0] * strips * parts
        height, bands = spread_blocks(down.positions, height, others, row_cycles, gemm.tile.rows // width)
        return _Blocking(height, width, bands, strips, part_panels, parts)

    @property
    def pixels(self) -> Dim:
        return self.height * self.width


class _Block:
    """The block that a chunk works on, and its copy in the thread's scratch."""

    def __init__(
        self, kernel: Kernel, gemm: ImplicitGemm, blocking: _Blocking, image: View, down: Sweep, across: Sweep
    ):
        self._kernel = kernel
        self._gemm = gemm
        self._blocking = blocking
        self._image = image
        self._channels = nominal(image.shape[3])
        staged_pixels = staged_length(down, blocking.height) * staged_length(across, blocking.width)
        overread = gemm.weight_format.per_word - 1
        self._copy = kernel.scratch(staged_pixels * self._channels + overread, gemm.weight_format.element)
        self._offsets = kernel.scratch(blocking.pixels, INT64)
        self._parts = kernel.argument(blocking.parts)
        counts = [kernel.argument(blocking.bands), kernel.argument(blocking.strips), self._parts]
        self._sample, band, strip, self.part = kernel.unravel(kernel.chunk, counts)
        self._rows = Extent(kernel, down, band, blocking.height)
        self._columns = Extent(kernel, across, strip, blocking.width)
        self._row_stride = self._columns.length * self._channels

    def pixels(self) -> Register:
        return self._rows.positions * self._columns.positions

    def stage(self, conversions: Sequence[Formula]) -> None:
        """Copies the block, unless the thread's last chunk was another part of it."""
        kernel = self._kernel
        is_staged = (kernel.previous - (kernel.chunk - self.part)).within(self._parts)
        with kernel.when(~is_staged):
            stager = self._gemm.weight_format.stager(kernel)
            stage(stager, self._image, conversions, self._sample, self._copy, self._rows, self._columns)

    def list_windows(self) -> None:
        """Notes where each window starts in the copy. Blocks of whole rows are alike, so a thread does that once."""
        kernel = self._kernel
        width = self._columns.positions
        down, across = self._rows.sweep, self._columns.sweep
        with (
            kernel.when((kernel.previous < 0) | (kernel.argument(self._blocking.strips) > 1)),
            kernel.loop(0, kernel.argument(self._blocking.height)) as y,
            kernel.loop(0, width) as x,
        ):
            self._offsets[y * width + x] = y * down.stride * self._row_stride + x * (across.stride * self._channels)

    def group_start(self, group: Register) -> Pointer:
        return self._copy + group * (self._channels // self._gemm.groups)

    def window(self, group_start: Pointer, pixel: Index) -> Pointer:
        return group_start + self._offsets[pixel]

    def segments(self) -> list[tuple[int, Index]]:
        """The (count, stride) of the loops that reach each run of a window."""
        down, across = self._rows.sweep, self._columns.sweep
        segments: list[tuple[int, Index]] = [(down.taps, self._row_stride * self._rows.tap_step)]
        if self._gemm.runs > down.taps:
            segments.append((across.taps, self._columns.tap_step * self._channels))
        return segments

    def first_pixel(self) -> Register:
        """Of the output."""
        kernel, rows, columns = self._kernel, self._rows, self._columns
        row = self._sample * kernel.argument(rows.sweep.positions) + rows.first
        return row * kernel.argument(columns.sweep.positions) + columns.first

    def fetch_next_input(self, lookahead: Lookahead) -> None:
        image, rows, columns = self._image, self._rows, self._columns
        next_row = self._sample * rows.size + rows.pixel(rows.length - 1) + 1
        unread = next_row * columns.size + columns.first
        wanted = self.pixels() * (rows.sweep.stride * columns.sweep.stride)
        is_planar = not image.is_dense and image.transposed((0, 3, 1, 2)).is_dense
        if not is_planar:
            lookahead.add(image, unread, wanted)
            return
        plane = rows.size * columns.size
        elements = replace(image, shape=(image.count, 1), strides=(1, 1))
        for channel in range(self._channels):
            lookahead.add(elements, unread + (self._sample * (self._channels - 1) + channel) * plane, wanted)


def _skipping_unread(image: View, axis: int, sweep: Sweep) -> tuple[View, Sweep]:
    """A strided window of one tap reads only some pixels: view just those."""
    if sweep.taps > 1 or (sweep.before, sweep.after) != (0, 0):
        return image, sweep
    shape = [sweep.positions if index == axis else size for index, size in enumerate(image.shape)]
    steps = [sweep.stride if index == axis else 1 for index in range(4)]
    return image.sliced([0] * 4, shape, steps), replace(sweep, stride=1, size=sweep.positions)


def _multiply(
    task: CpuTask, kernel: Kernel, gemm: ImplicitGemm, blocking: _Blocking, block: _Block, packed: Packed
) -> None:
    """The block's windows times the chunk's panels, while the next block's pixels are prefetched."""
    tile = gemm.tile
    segments = block.segments()
    first_pixel = block.first_pixel()
    low, high = kernel.span(block.part, blocking.part_panels, gemm.panels)
    tiles = (high - low) * tick_count(block.pixels(), tile.rows)
    lookahead = Lookahead(kernel, tiles, (low, high, max(gemm.panels, 1)))
    block.fetch_next_input(lookahead)
    for view in (task.output, *task.operands):
        lookahead.add(view, first_pixel + block.pixels(), block.pixels())
    microkernel = gemm.weight_format.microkernel(
        kernel,
        tile,
        blocking.pixels,
        gemm.depth // gemm.runs,
        segments,
        prefetches=prefetches_for(tile, nominal(blocking.pixels), gemm.weight_bytes, task.target),
        columns=gemm.columns * gemm.groups,
        tick=lookahead.tick,
    )
    epilogue = Epilogue.of(task, kernel).at(first_pixel, 0)
    with kernel.loop(low, high) as index:
        group, within = kernel.unravel(index, [max(gemm.group_panels, 1)])
        window_at = partial(block.window, block.group_start(group))
        weights = kernel.pointer(packed.panels) + index * microkernel.panel_size
        with_outliers = replace(microkernel, extra=partial(packed.outliers.steps, kernel, index))
        for panel, real in panels(kernel, within, within + 1, gemm.columns, tile.width):
            here = epilogue.at(0, group * gemm.columns + panel * tile.width)
            with_outliers.emit(block.pixels(), window_at, weights, real, here)


def direct_cost(task: CpuTask) -> Dim:
    """No tile spans two images, and each image is staged with all its padding."""
    image, down, across = sweeps(task)
    gemm = ImplicitGemm.of(task)
    batch = image.shape[0]
    staged_rows = staged_length(down, down.positions) if down.taps > 1 else down.positions
    staged_columns = staged_length(across, across.positions) if across.taps > 1 else across.positions
    staging = costs.times(staged_rows * staged_columns, nominal(image.shape[3]) / 8) + staged_rows * _LINE_CYCLES
    arithmetic = batch * (gemm.cycles(down.positions * across.positions) + staging + _BLOCK_CYCLES)
    passes = 1 if gemm.weight_bytes < task.target.l2_bytes else batch
    reordering = reordering_cost(task, reads_planes=nominal(image.shape[3]) <= MOST_PLANES)
    return costs.overlapped(arithmetic, passes * costs.streaming_weights(gemm.weight_bytes, task.target)) + reordering


@algorithm("direct", p.Convolution, direct_cost)
def direct(task: CpuTask, raw: View | None = None, conversions: Sequence[Formula] = ()) -> None:
    """With `raw`, each channel of the image is its conversion of that view's channel."""
    image, down, across = sweeps(replace(task, inputs=[raw or task.inputs[0]]))
    image, down = _skipping_unread(image, 1, down)
    image, across = _skipping_unread(image, 2, across)
    channels = nominal(image.shape[3])
    gemm = ImplicitGemm.of(task)
    task = gemm.weight_format.corrected(task)
    if channels > MOST_PLANES:
        image = task.channels_last(image)
    packed = gemm.pack(task)
    blocking = _Blocking.of(task, gemm, channels, down, across)

    kernel = task.kernel(f"{down.taps}x{across.taps}", gemm.tile)
    block = _Block(kernel, gemm, blocking, image, down, across)
    block.stage(conversions)
    block.list_windows()
    _multiply(task, kernel, gemm, blocking, block, packed)

    tile = gemm.tile
    reason = (
        f"direct convolution; the {tile} tile wastes least on {nominal(gemm.pixels)} pixels by {gemm.columns} channels"
    )
    slow = gemm.groups > 1 and 4 * gemm.columns <= min(tile.lanes, tile.width)
    if slow:
        reason += ", though its groups fill few of a vector's lanes"
    chunks = image.shape[0] * blocking.bands * blocking.strips * blocking.parts
    task.add(kernel, chunks, reason, flops=2 * gemm.depth * task.output.count, slow=slow, in_place=task.operands)
