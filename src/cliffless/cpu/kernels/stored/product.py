"""Products with a stored matrix: few rows unpack it in registers, and many rows unpack each panel once."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from cliffless.codegen.function import Routine
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.chunks import even_blocks, even_chunks
from cliffless.cpu.kernels.epilogue import Epilogue, Sum
from cliffless.cpu.kernels.loops import lane_counts, panels
from cliffless.cpu.kernels.stored.arithmetic import Arithmetic, Floats, choose_arithmetic
from cliffless.cpu.kernels.stored.layout import Layout, Lines
from cliffless.cpu.kernels.stored.packing import packed, panel_layout, stored_operand
from cliffless.cpu.kernels.stored.panels import float_routine, float_tile, integer_routine, integer_tiles
from cliffless.cpu.kernels.stored.staging import staged_rows
from cliffless.cpu.kernels.stored.tiles import Tiles, fitting_sums, tiles_routine
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.choices import Alternative
from cliffless.plan.steps import THREADS
from cliffless.plan.views import View

_BYTE = np.dtype(np.uint8)
_MOST_FEW_ROWS = 16
_FEW_HEIGHTS = (4, 3, 2)
_FLOAT_SLICE = 256  # of the depth, unpacked at a time
_INTEGER_SLICE = 256
_GROUP_COLUMNS = 256  # that share a slice of the rows, where whole rows do not stay in L2


@dataclass(frozen=True)
class _Product:
    lines: Lines
    arithmetic: Arithmetic
    weights: View
    rows: View  # the left operand: floats, or staged where it is rounded

    @property
    def layout(self) -> Layout:
        return self.arithmetic.layout

    @property
    def is_rounded(self) -> bool:
        return not isinstance(self.arithmetic, Floats)

    @property
    def panel_bytes(self) -> int:
        return nominal(self.weights.strides[0])

    def add(self, task: CpuTask, kernel: Kernel, chunks: Dim, how: str) -> None:
        reason = f"weights stay {self.lines.matrix.coding}; {how}, and multiply {self.arithmetic.staged_as}"
        task.add(kernel, chunks, reason, flops=2 * self.lines.depth * task.output.count, in_place=task.operands)


def _cost(task: CpuTask) -> Dim:
    multiplying = task.inputs[0].shape[-1] * task.output.count // (2 * task.lanes)
    return costs.overlapped(multiplying, costs.streaming(task.inputs[1].count))


@algorithm("stored", p.StoredMatMul, _cost)
def stored_product(task: CpuTask) -> None:
    primitive = task.primitive
    assert isinstance(primitive, p.StoredMatMul)
    lines = Lines(stored_operand(primitive, task.inputs[1:]), primitive.is_transposed)
    layout = panel_layout(lines, task.target)
    arithmetic = choose_arithmetic(layout, task.target, primitive.coding.multiplies_bytes)
    rows = task.rows(task.inputs[0])
    if not isinstance(arithmetic, Floats):
        rows = staged_rows(task, rows, arithmetic)
    product = _Product(lines, arithmetic, packed(lines, layout), rows)
    is_few = sizes.at_most(rows.shape[0], _MOST_FEW_ROWS)
    task.choose(
        Alternative(f"at most {_MOST_FEW_ROWS} rows", is_few, partial(_few_rows, product)),
        Alternative("more rows", 1, partial(_many_rows, product)),
    )


def _few_rows(product: _Product, task: CpuTask) -> None:
    layout = product.layout
    rows = product.rows.shape[0]
    staged = product.rows if product.is_rounded else staged_rows(task, product.rows, product.arithmetic)
    panel_count, blocks, _ = product.weights.shape
    tallest = fitting_sums(product.arithmetic, task.target) // product.arithmetic.digits
    heights = (*(height for height in _FEW_HEIGHTS if height <= tallest and sizes.less(rows, height) != 1), 1)
    routine = tiles_routine(Tiles(product.arithmetic, heights, task.target))
    together, chunks = even_chunks(panel_count, costs.streaming(product.panel_bytes))

    kernel = task.kernel(layout, "few")
    count = kernel.argument(rows)
    first, last = kernel.span(kernel.chunk, together, panel_count)
    sums = kernel.scratch(_MOST_FEW_ROWS * layout.width, FLOAT32)
    epilogue = Epilogue.of(task, kernel, starts_from_bias=False)
    panel_bytes = kernel.argument(product.panel_bytes)
    with kernel.loop(first, last) as panel:
        weights = kernel.pointer(product.weights) + panel * panel_bytes
        _clear(sums, count * layout.width, layout)
        arguments = kernel.pointer(staged), kernel.argument(staged.strides[0]), count, weights, kernel.argument(blocks)
        kernel.call_routine(routine, *arguments, sums, weights + panel_bytes)
        _store(product, epilogue, sums, count, panel, panel + 1)
    product.add(task, kernel, chunks, "a few rows unpack them in registers")


@dataclass(frozen=True)
class _Slicing:
    """How many rows go through the depth: a slice of whole blocks at a time, unpacked into scratch."""

    routine: Routine
    height: int  # of a tile
    blocks: int  # in a slice
    unpacked_block_bytes: int
    row_block_bytes: int  # what a row has for one block

    @staticmethod
    def of(product: _Product, task: CpuTask) -> _Slicing:
        layout = product.layout
        if not product.is_rounded:
            row_bytes = layout.block * FLOAT32.itemsize
            height = float_tile(layout, task.target).rows
            routine = float_routine(layout, task.target)
            return _Slicing(routine, height, _FLOAT_SLICE // layout.block, row_bytes * layout.width, row_bytes)
        arithmetic = product.arithmetic
        tiles = integer_tiles(arithmetic, task.target)
        row_bytes = layout.block // arithmetic.group * arithmetic.record_bytes
        blocks = _INTEGER_SLICE // layout.block
        return _Slicing(integer_routine(tiles), tiles.heights[0], blocks, layout.as_bytes().block_bytes, row_bytes)


def _many_rows(product: _Product, task: CpuTask) -> None:
    layout = product.layout
    rows = product.rows.shape[0]
    panel_count, blocks, _ = map(nominal, product.weights.shape)
    slicing = _Slicing.of(product, task)
    most_rows = task.target.l2_bytes // (5 * _FLOAT_SLICE * FLOAT32.itemsize)
    block_rows, row_blocks = even_blocks(rows, most_rows, slicing.height)
    rows_stay = sizes.less(block_rows * (blocks * slicing.row_block_bytes), task.target.l2_bytes // 2)
    sharing = sizes.clamp(panel_count * row_blocks // (2 * THREADS), 1, _GROUP_COLUMNS // layout.width)
    together, groups = even_blocks(panel_count, sizes.select(rows_stay, 1, sharing))

    kernel = task.kernel(layout, "many")
    row_block, group = kernel.unravel(kernel.chunk, [kernel.argument(groups)])
    top, bottom = kernel.span(row_block, block_rows, rows)
    first, last = kernel.span(group, together, panel_count)
    count = bottom - top
    stride = kernel.argument(product.rows.strides[0] * product.rows.dtype.itemsize)
    left = kernel.pointer(product.rows).as_type(_BYTE) + top * stride
    unpacked = kernel.scratch(slicing.blocks * slicing.unpacked_block_bytes, _BYTE)
    sums = kernel.scratch(block_rows * together * layout.width, FLOAT32)
    weights = kernel.pointer(product.weights)
    block_count = kernel.argument(blocks)

    def slice_at(panel: Register, block: Index) -> Pointer:
        return weights + (panel * block_count + block) * layout.block_bytes

    _clear(sums, count * (last - first) * layout.width, layout)
    with kernel.loop(0, block_count, slicing.blocks) as block, kernel.loop(first, last) as panel:
        depth = (kernel.argument(product.lines.depth) - block * layout.block).at_most(slicing.blocks * layout.block)
        next_block = block + slicing.blocks
        next_slice = slice_at(first, next_block).only_if(next_block < block_count, slice_at(last, 0))
        ahead = slice_at(panel + 1, block).only_if(panel + 1 < last, next_slice)
        own_sums = sums + (panel - first) * count * layout.width
        arguments = left + block * slicing.row_block_bytes, stride, count, slice_at(panel, block), depth
        kernel.call_routine(slicing.routine, *arguments, unpacked, own_sums, ahead)
    _store(product, Epilogue.of(task, kernel, starts_from_bias=False).at(top, 0), sums, count, first, last)
    product.add(task, kernel, row_blocks * groups, "many rows unpack each panel once")


def _clear(sums: Pointer, count: Register, layout: Layout) -> None:
    code = sums.function
    with code.loop(0, count, layout.width) as index:
        (sums + index).store(code.constant(0, FLOAT32, layout.width))


def _store(
    product: _Product, epilogue: Epilogue, sums: Pointer, rows: Register, first: Register, last: Register
) -> None:
    """Finishes sums of shape (panels from `first` to `last`, rows, width)."""
    code = sums.function
    layout = product.layout
    for panel, columns in panels(code, first, last, product.lines.number, layout.width):
        counts = lane_counts(columns, layout.vectors, layout.lanes)
        with code.loop(0, rows) as row:
            source = sums + ((panel - first) * rows + row) * layout.width
            vectors = [(source + vector * layout.lanes).load(layout.lanes) for vector in range(len(counts))]
            finished = [Sum(vectors[vector], 0, vector * layout.lanes, real) for vector, real in enumerate(counts)]
            epilogue.at(row, panel * layout.width).store(finished)
