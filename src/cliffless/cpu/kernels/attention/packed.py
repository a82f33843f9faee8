"""Attention for many queries: a head's keys and values are packed once, and blocks of queries go by in tiles."""

from __future__ import annotations

from dataclasses import replace

from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Register
from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.attention.heads import Block, Blocks, Heads
from cliffless.cpu.kernels.attention.scores import Scores
from cliffless.cpu.kernels.chunks import even_blocks
from cliffless.cpu.kernels.epilogue import Epilogue, Matrix
from cliffless.cpu.kernels.loops import panels
from cliffless.cpu.kernels.products.microkernel import Microkernel
from cliffless.cpu.kernels.products.packing import pack_panels
from cliffless.cpu.kernels.products.tiles import choose_tile
from cliffless.cpu.kernels.task import CpuTask
from cliffless.graph import formula as formulas
from cliffless.graph import sizes
from cliffless.graph.formula import INT64
from cliffless.graph.sizes import Dim, nominal

_FEWEST_ROWS, _MOST_ROWS = 24, 48  # of a block of queries: enough to pay for fetching each panel
_NARROW_ROWS = 8  # of the tile for a single vector of keys: enough sums to keep the multipliers busy


def _row_cycles(heads: Heads, lanes: int) -> Dim:
    return sizes.round_up(heads.keys, lanes) * (heads.depth + heads.columns + 24) // (2 * lanes) + 40


def cost(task: CpuTask, heads: Heads) -> Dim:
    packed = sizes.product(heads.batch) // sizes.maximum(heads.group, 1) * heads.keys * (heads.depth + heads.columns)
    packing = costs.traffic(2 * packed * heads.output.dtype.itemsize, task.target)
    return sizes.product(heads.batch) * heads.rows * _row_cycles(heads, task.lanes) + packing


class Packed:
    """Plans the kernel, and emits it."""

    def __init__(self, task: CpuTask, heads: Heads):
        self._task = task
        self._heads = heads
        dtype = heads.output.dtype
        self._scoring = choose_tile(task.target, dtype, _FEWEST_ROWS, nominal(heads.keys), nominal(heads.depth))
        self._mixing = choose_tile(task.target, dtype, _FEWEST_ROWS, nominal(heads.columns), nominal(heads.keys))
        self._key_panels = sizes.ceil_divide(heads.keys, self._scoring.width)
        self._value_panels = sizes.ceil_divide(heads.columns, self._mixing.width)
        self._kernel = kernel = task.kernel(self._scoring, self._mixing)
        self._keys = kernel.scratch(self._key_panels * self._scoring.width * heads.depth, dtype)
        self._values = kernel.scratch(self._value_panels * self._mixing.width * heads.keys, dtype)

    def emit(self) -> None:
        heads = self._heads
        kernel = self._kernel
        fitting = kernel.target.l1_bytes // 2 // sizes.maximum(heads.keys * heads.output.dtype.itemsize, 1)
        height, _ = even_blocks(heads.rows, sizes.clamp(fitting, _FEWEST_ROWS, _MOST_ROWS), self._scoring.rows)
        blocks = Blocks(heads, height, height * _row_cycles(heads, self._task.lanes) // 4)
        packed_from = kernel.scratch(2, INT64)
        with kernel.when(kernel.previous < 0):
            packed_from[0] = -1
        with blocks.loop(kernel) as block:
            self._pack_unless_packed(block, packed_from)
            scores = Scores(kernel, heads, block, height)
            scores.exponentiate(lambda: self._score(block, scores), self._scoring.width)
            self._mix(block, scores)
        reason = "scores, softmax and mixing, for a block of queries at a time in cache"
        self._task.add(kernel, blocks.chunks, reason, flops=heads.flops)

    def _pack_unless_packed(self, block: Block, packed_from: Pointer) -> None:
        """The thread's last block may have been of the same head, or of one that shares its keys and values."""
        kernel = self._kernel
        key, value = block.key.pointer, block.value.pointer
        with kernel.when(~(packed_from[0].equals(key.address) & packed_from[1].equals(value.address))):
            packed_from[0], packed_from[1] = key.address, value.address
            pack_panels(kernel, self._heads.key, key, self._keys, self._scoring.width, 0, kernel.size(self._key_panels))
            panel_count = kernel.size(self._value_panels)
            pack_panels(kernel, self._heads.value, value, self._values, self._mixing.width, 0, panel_count)

    def _score(self, block: Block, scores: Scores) -> None:
        """Whole panels of keys, and then what is left a vector at a time."""
        kernel = self._kernel
        tile = self._scoring
        depth = kernel.size(self._heads.depth)
        keys = self._keys + scores.first * depth

        def multiply(microkernel: Microkernel, panel: Pointer, column: Register, width: int) -> None:
            result = Epilogue.plain(scores.matrix).at(0, column)
            microkernel.emit(block.rows, lambda row: block.query.moved(row, 0).pointer, panel, width, result)

        whole = scores.count // tile.width * tile.width
        if not isinstance(whole, int) or whole:
            with kernel.loop(0, whole, tile.width) as column:
                multiply(Microkernel(tile, depth), keys + column * depth, column, tile.width)
        if not isinstance(rest := scores.count - whole, int) or rest:
            narrow = Microkernel(replace(tile, rows=_NARROW_ROWS), depth)
            with kernel.loop(0, rest, tile.lanes) as lane:
                multiply(narrow, keys + (lane + whole * depth), lane + whole, tile.lanes)

    def _mix(self, block: Block, scores: Scores) -> None:
        """Where nothing follows the softmax, its division is left to the results, which are fewer."""
        kernel = self._kernel
        heads = self._heads
        width = self._mixing.width
        dtype = heads.output.dtype
        result = Epilogue.plain(block.output)
        if heads.primitive.weights is formulas.operand(0, dtype):
            scaled = formulas.apply("mul", result.formula, formulas.operand(1, dtype))
            result = replace(result, formula=scaled, operands=[Matrix(scores.factors, 1, 0)])
        else:
            scores.scale()
        microkernel = Microkernel(self._mixing, scores.count)
        for panel, real in panels(kernel, 0, kernel.size(self._value_panels), kernel.size(heads.columns), width):
            values = self._values + (panel * kernel.size(heads.keys) + scores.first) * width
            here = result.at(0, panel * width)
            microkernel.emit(block.rows, lambda row: scores.matrix.moved(row, 0).pointer, values, real, here)
