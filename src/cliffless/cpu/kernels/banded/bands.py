"""How a block's image is cut into bands, and the band that one chunk computes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels.banded.blocks import Block
from cliffless.cpu.kernels.chunks import even_blocks, shared_blocks
from cliffless.cpu.kernels.convolutions.images import Span, sweeps
from cliffless.cpu.kernels.lookahead import Lookahead
from cliffless.cpu.kernels.products.tiles import Tile
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32
from cliffless.graph.sizes import Dim
from cliffless.plan.steps import THREADS

FEWEST_BANDS = 4  # for each thread, below which threads share out channels or columns as well
_ROWS_IN_FLIGHT = 16
_FEWEST_BAND_PIXELS = 48  # that make a pass over the projection's weights worth while


@dataclass(frozen=True)
class Banding:
    """In pixels of the filter's output. Only bands that are one row high are narrower than the image."""

    height: Dim
    bands: Dim  # down the image
    width: Dim
    strips: Dim  # across it
    images: Dim = 1  # of a band. Where there are several, it holds the whole of each.

    @staticmethod
    def of(block: Block, tile: Tile | None) -> Banding:
        """`tile` is the expansion's, if the block has one."""
        _, down, across = sweeps(block.filter)
        rows, _ = block.shrinkage
        pixel_bytes = FLOAT32.itemsize * (tile.width * down.stride * 2 if tile else block.channels)
        fitting = block.filter.target.l1_bytes // (pixel_bytes * (across.size if tile else across.positions))
        fewest = sizes.ceil_divide(_FEWEST_BAND_PIXELS, across.positions)
        most = sizes.maximum(sizes.minimum(fitting, down.positions // 2), fewest)
        if not block.tail:
            banding = Banding(*even_blocks(down.positions, fitting), across.positions, 1)
        elif tile:
            banding = Banding(*shared_blocks(down.positions, most, rows), across.positions, 1)
        else:
            width, strips = _strips(block, pixel_bytes)
            height, bands = shared_blocks(down.positions, sizes.select(sizes.less(1, strips), 1, most), rows)
            banding = Banding(height, bands, sizes.minimum(width, across.positions), strips)
        return banding if block.pool else banding._spanning_images(block, fewest)

    def _spanning_images(self, block: Block, rows: Dim) -> Banding:
        """Tiny images go several to a band of about so many rows, or they would leave its tiles mostly empty."""
        image, down, across = sweeps(block.filter)
        most = sizes.minimum(rows // sizes.maximum(down.positions, 1), image.shape[0] // THREADS)
        is_tiny = sizes.at_most(2 * down.positions, rows) * sizes.less(1, most)

        def either(spanning: Dim, usual: Dim) -> Dim:
            return sizes.select(is_tiny, spanning, usual)

        height, width = either(down.positions, self.height), either(across.positions, self.width)
        return Banding(height, either(1, self.bands), width, either(1, self.strips), either(most, 1))

    @property
    def pixels(self) -> Dim:
        return self.images * self.height * self.width


def _strips(block: Block, pixel_bytes: int) -> tuple[Dim, Dim]:
    """The width and the number of strips, for a block without a ring."""
    _, down, across = sweeps(block.filter)
    rows, columns = block.shrinkage
    # The rows that one band leaves for the next must stay in L2, beside those that are on their way.
    fitting = block.filter.target.l2_bytes // (_ROWS_IN_FLIGHT * pixel_bytes * across.stride)
    widest = max(fitting, 2 * _FEWEST_BAND_PIXELS)
    # A low image has too few rows for all threads.
    lines = block.filter.output.shape[0] * down.positions
    wanted = sizes.maximum(sizes.ceil_divide(FEWEST_BANDS * (THREADS - 1) * rows, lines), 1)
    shared = sizes.maximum(sizes.ceil_divide(across.positions, wanted), _FEWEST_BAND_PIXELS // 2)
    return even_blocks(across.positions, sizes.minimum(widest, shared), columns)


class Band:
    """The pixels of the filter's output that a chunk computes."""

    def __init__(self, kernel: Kernel, block: Block, sample: Register, images: Index, rows: Span, columns: Span):
        _, down, across = sweeps(block.filter)
        self.kernel = kernel
        self.block = block
        self.sample = sample  # the first of its images
        self.images = images
        self.top, self.bottom = rows
        self.left, self.right = columns
        self.width = self.right - self.left
        self.pixels = (self.bottom - self.top) * self.width * images
        line = sample * kernel.argument(down.positions) + self.top
        self.first_pixel = line * kernel.argument(across.positions) + self.left
        # The first row of the image that it reads, which may lie in the padding, and the end of those rows.
        self.reach = self.top * down.stride - kernel.argument(down.before)
        end = self.reach + (self.bottom - self.top - 1) * down.stride + down.span
        image_height = kernel.argument(down.size)
        self.end = end.at_most(image_height) + image_height * (images - 1)

    def lines(self) -> Iterator[tuple[Register, Register, Index]]:
        """Emits a loop over its rows, yielding each one's first pixel in the band, its row and its image."""
        kernel = self.kernel
        if isinstance(self.images, int):
            with kernel.loop(self.top, self.bottom) as y:
                yield (y - self.top) * self.width, y, 0
            return
        with kernel.loop(0, self.images) as image, kernel.loop(self.top, self.bottom) as y:
            yield (image * (self.bottom - self.top) + y - self.top) * self.width, y, image

    def fetch_next(self, lookahead: Lookahead, task: CpuTask) -> None:
        """Adds what the band below will read and write."""
        kernel, block = self.kernel, self.block
        _, down, across = sweeps(block.filter)
        rows, columns = block.shrinkage
        width = kernel.argument(across.size)
        lines = (self.bottom - self.top) // rows
        below = (self.sample * kernel.argument(down.size) + self.end) * width + self.left * across.stride
        if block.expand:
            lookahead.add(task.inputs[0], below, lines * width * (rows * down.stride))
        else:
            for row in range(rows * down.stride):
                lookahead.add(task.inputs[0], below + row * lines * width, lines * self.width * across.stride)
        height, width = map(kernel.argument, task.output.shape[1:3])
        below = (self.sample * height + self.bottom // rows) * width + self.left // columns
        for view in (task.output, *(block.tail or block.filter).operands):
            lookahead.add(view, below, lines * self.width // columns)
