"""The rows of an expansion that a depthwise filter is about to read, kept where L1 can hold them."""

from __future__ import annotations

from dataclasses import replace

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels.banded.bands import Banding
from cliffless.cpu.kernels.banded.blocks import Block
from cliffless.cpu.kernels.convolutions.images import sweeps
from cliffless.cpu.kernels.epilogue import Epilogue, Matrix
from cliffless.cpu.kernels.products.microkernel import Microkernel, prefetches_for
from cliffless.cpu.kernels.products.tiles import Tile
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.weights.choice import choose_format
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32
from cliffless.graph.sizes import Dim, nominal


def pointwise_microkernel(layer: CpuTask, tile: Tile, rows: Dim, kernel: Kernel) -> tuple[Microkernel, Pointer]:
    """A pointwise layer's microkernel for about `rows` pixels at a time, and its packed weights."""
    depth, columns = map(nominal, layer.inputs[1].shape[-2:])
    weight_format = choose_format(layer)
    packed, _ = weight_format.pack(layer, lambda weights: layer.reshape(weights, (depth, columns)), 1, tile)
    prefetches = prefetches_for(tile, nominal(rows), depth * columns * weight_format.element.itemsize, layer.target)
    microkernel = weight_format.microkernel(
        kernel, tile, rows, depth, prefetches=prefetches, columns=tile.width, tick=lambda: None
    )
    return replace(microkernel, partial=None), kernel.pointer(packed)


class Ring:
    """The last few expanded rows of each panel. Row y lies in slot y modulo the ring's height.

    The rows of a band's later images are numbered on from its first.
    """

    def __init__(self, kernel: Kernel, block: Block, tile: Tile, banding: Banding, panel_count: Dim):
        expand = block.expand
        assert expand is not None
        _, down, across = sweeps(block.filter)
        height = sizes.minimum((banding.height - 1) * down.stride + down.span, sizes.maximum(down.size, 1))
        height += (banding.images - 1) * down.size
        self._kernel = kernel
        self._tile = tile
        self._height = kernel.argument(height)
        self._width = kernel.argument(across.size)
        self._image_height = kernel.argument(down.size)
        self._memory = kernel.scratch(panel_count * height * across.size * tile.width, FLOAT32)
        self._source = expand.rows(choose_format(expand).staged(expand, expand.inputs[0]))
        fresh_pixels = banding.images * banding.height * down.stride * across.size
        self._microkernel, self._weights = pointwise_microkernel(expand, tile, fresh_pixels, kernel)
        self._epilogue = Epilogue.of(expand, kernel, Matrix(self._memory, tile.width))

    def _slot(self, ring: Index, slot: Register) -> Pointer:
        return self._memory + (ring * self._height + slot) * (self._width * self._tile.width)

    def fill(
        self, ring: Index, panel: Register, columns: int, sample: Register, first: Register, last: Register
    ) -> None:
        """Expands image rows `first` to `last`, in one product for each stretch that does not wrap around."""
        kernel = self._kernel
        width = self._tile.width
        row = Variable(first)
        stride = kernel.size(self._source.strides[0])
        with kernel.forever():
            kernel.leave_if(row.value >= last)
            slot = row.value % self._height
            count = (last - row.value).at_most(self._height - slot)
            source = kernel.pointer(self._source) + (sample * self._image_height + row.value) * self._width * stride
            here = replace(self._epilogue.at(0, panel * width), output=Matrix(self._slot(ring, slot), width))
            weights = self._weights + panel * self._microkernel.panel_size
            self._microkernel.emit(count * self._width, lambda pixel: source + pixel * stride, weights, columns, here)
            row.value += count

    def turn(self, oldest: Register) -> Register:
        """The image row that slot 0 stands for, as seen from the oldest row in use."""
        return oldest - oldest % self._height

    def row(self, ring: Index, turn: Register, image: Index, y: Register) -> Pointer:
        slot = self._image_height * image + y - turn
        return self._slot(ring, (slot < self._height).select(slot, slot - self._height))
