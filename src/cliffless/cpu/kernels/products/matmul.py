"""Matrix products, and the pointwise convolutions that are the same thing."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.arithmetic import instructions
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.epilogue import Epilogue, Matrix
from cliffless.cpu.kernels.lookahead import Lookahead, tick_count
from cliffless.cpu.kernels.loops import panels
from cliffless.cpu.kernels.products.fed import Problem, gathering_cycles, is_fed
from cliffless.cpu.kernels.products.microkernel import prefetches_for
from cliffless.cpu.kernels.products.shared import SharedMicrokernel
from cliffless.cpu.kernels.products.tiles import NarrowTile, PairedTile, Tile
from cliffless.cpu.kernels.spreading import spread_blocks
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.weights.choice import choose_format
from cliffless.cpu.kernels.weights.format import WeightFormat
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.views import View

_CHUNK_CYCLES = 200  # to call a chunk and find its place, which each matrix of a batch needs twice
_MANY_ROWS = 240
_DEEP_WORDS = 256  # from which a call is about a hundredth of a tile's time
_LONG_EPILOGUE = 8  # instructions, beside which a tile's sums would not all stay in registers anyway
Span = tuple[Register, Register]


class _Sharing(Enum):
    """Which tiles a layer leaves to the routine of `SharedMicrokernel`."""

    NONE = auto()
    LAST_TILES = auto()
    ALL_TILES = auto()


def rows_per_block(task: CpuTask, tile: Tile, row_bytes: Dim, weight_bytes: Dim) -> Dim:
    """Small weights stay in L2 while a few rows pass through L1. Large ones stream past as many rows as L2 holds."""
    target = task.target
    small = sizes.less(weight_bytes, target.l2_bytes // 2)
    room = sizes.select(small, target.l1_bytes // 2, target.l2_bytes * 3 // 8)
    tiles = room // sizes.maximum(row_bytes * tile.rows, 1)
    return sizes.clamp(tiles, sizes.select(small, 4, 9), 48) * tile.rows


@dataclass(frozen=True)
class _Blocking:
    """How a product is cut into chunks. A chunk is a block of rows by a group of panels, of one matrix of the batch."""

    weight_format: WeightFormat
    tile: Tile
    rows: Dim
    depth: Dim
    columns: Dim
    weight_bytes: Dim
    block_rows: Dim
    blocks: Dim
    panels: Dim
    group_panels: Dim
    groups: Dim

    @staticmethod
    def of(task: CpuTask, weight_format: WeightFormat, tile: Tile, rows: Dim, panels: Dim) -> _Blocking:
        depth, columns = task.inputs[1].shape[-2:]
        row_bytes = depth * weight_format.element.itemsize
        weight_bytes = row_bytes * columns
        block_rows, _ = even_blocks(rows, rows_per_block(task, tile, row_bytes, weight_bytes), tile.rows)
        computed_rows = sizes.maximum(sizes.minimum(block_rows, rows), tile.rows)
        row_cycles = (weight_format.words(depth) + 4) * tile.vectors // 2
        group_panels, groups = even_blocks(panels, per_chunk(computed_rows * row_cycles))
        across = groups * Problem.of(task).matrices
        block_rows, blocks = spread_blocks(rows, block_rows, across, group_panels * row_cycles, tile.rows - 1)
        return _Blocking(
            weight_format, tile, rows, depth, columns, weight_bytes, block_rows, blocks, panels, group_panels, groups
        )


def _stage_rows(kernel: Kernel, cut: _Blocking, left: View, rows: Matrix, span: Span, group: Register) -> Matrix:
    """Converts a block's rows into scratch, unless this thread's last chunk was of the same block."""
    weight_format = cut.weight_format
    start, stop = span
    staged = kernel.scratch(cut.block_rows * cut.depth + weight_format.per_word, weight_format.element)
    length = kernel.size(cut.depth)
    with kernel.when(~(kernel.previous - (kernel.chunk - group)).within(kernel.argument(cut.groups))):
        stager = weight_format.stager(kernel)
        if left.strides[-2] == cut.depth:
            stager.move(rows.pointer, staged, (stop - start) * length)
        else:
            with kernel.loop(0, stop - start) as line:
                stager.move(rows.pointer + line * rows.row_stride, staged + line * length, length)
    return Matrix(staged, length)


def _prefetches(task: CpuTask, cut: _Blocking) -> int:
    fewest = min(nominal(cut.block_rows), nominal(cut.rows))
    if isinstance(task.primitive, p.MatMul) and not isinstance(cut.rows, int):
        fewest = min(fewest, cut.tile.rows)  # a sequence may be a few tokens long, and then waits for its weights
    return prefetches_for(cut.tile, fewest, nominal(cut.weight_bytes), task.target)


def _may_have_few_rows(task: CpuTask, rows: Dim, tile: Tile) -> bool:
    """As a recurrent layer has, or a decoder. A convolution or a fed matrix has other kernels for that."""
    if not isinstance(task.primitive, p.MatMul) or is_fed(task):
        return False
    return not isinstance(rows, int) or rows < tile.rows


def _sharing(task: CpuTask, cut: _Blocking) -> _Sharing:
    """A shared tile costs a call, and its sums take a turn through memory. It saves most of a kernel's code."""
    if isinstance(cut.tile, NarrowTile | PairedTile) or is_fed(task) or _may_have_few_rows(task, cut.rows, cut.tile):
        return _Sharing.NONE
    is_deep = nominal(cut.weight_format.words(cut.depth)) >= _DEEP_WORDS
    has_long_epilogue = task.epilogue.dtype == cut.weight_format.sums and instructions(task.epilogue) > _LONG_EPILOGUE
    has_no_full_tile = isinstance(cut.rows, int) and cut.rows < cut.tile.rows
    # A tile of one vector folds its loads into its FMAs, which Intel's cores split again if an address has an index.
    hides_call = (is_deep or has_long_epilogue) and cut.tile.vectors > 1
    return _Sharing.ALL_TILES if hides_call or has_no_full_tile else _Sharing.LAST_TILES


def _usual_rows(task: CpuTask, rows: Dim) -> int:
    """To choose the tile for. A fed matrix is worth packing only for many rows, since other kernels take the few."""
    return max(nominal(rows), _MANY_ROWS) if is_fed(task) and not isinstance(rows, int) else nominal(rows)


def _cost(task: CpuTask) -> Dim:
    _, rows, depth, columns = problem = Problem.of(task)
    weight_format = choose_format(task)
    usual_rows = max(_usual_rows(task, rows), 1)
    tile = weight_format.tile(task.target, usual_rows, columns, nominal(depth))
    # A last panel of unknown width is computed whole, and so is a last tile of few rows.
    padded = columns if isinstance(columns, int) else sizes.round_up(columns, tile.width)
    # A narrow tile ends by adding up the lanes of each sum.
    row_work = padded * (depth + (4 * tile.lanes if isinstance(tile, NarrowTile) else 4))
    usual_work = max(usual_rows, tile.last_rows) * nominal(row_work)
    rate = weight_format.cycles(tile, usual_rows, nominal(padded), nominal(depth)) / max(usual_work, 1)
    matrix_cycles = costs.times(sizes.maximum(rows, tile.last_rows) * row_work, rate)
    arithmetic = problem.matrices * (matrix_cycles + _CHUNK_CYCLES)

    left, right = task.inputs[:2]
    packed_bytes = (
        sizes.product(right.shape[:-1]) * sizes.round_up(columns, tile.width) * weight_format.element.itemsize
    )
    tensor_bytes = left.count * left.dtype.itemsize + task.output.count * task.output.dtype.itemsize
    total = costs.overlapped(arithmetic, costs.traffic(tensor_bytes + packed_bytes, task.target))
    if right.buffer.constant is not None:
        return total
    total += gathering_cycles(task)
    # Panel by panel, the rows of a large output are written in short pieces, which the hardware does not prefetch.
    output_bytes = task.output.count * task.output.dtype.itemsize
    total += sizes.less(task.target.l2_bytes, output_bytes) * sizes.less(8 * tile.width, columns) * (output_bytes // 16)
    turning = 0 if right.strides[-1] == 1 else packed_bytes // 8
    return total + costs.STEP_CYCLES + turning + costs.traffic(packed_bytes, task.target)


@algorithm("matmul", p.MatMul, _cost)
def matrix_product(task: CpuTask) -> None:
    weight_format = choose_format(task)
    task = weight_format.corrected(task)
    left, right = task.inputs[:2]
    depth, columns = right.shape[-2:]
    is_batched = len(right.shape) > 2  # otherwise all rows share one matrix, and count as one
    batch = task.output.shape[:-2] if is_batched else ()
    left = task.channels_last(left) if is_batched else task.rows(left)
    rows = left.shape[-2]
    usual_rows = _usual_rows(task, rows)
    tile = weight_format.tile(task.target, usual_rows, columns, nominal(depth))
    packed, outliers = weight_format.pack(task, lambda weights: weights, 1, tile)
    left = left.broadcast((*batch, rows, depth))
    packed = packed.broadcast((*batch, *packed.shape[-3:]))
    cut = _Blocking.of(task, weight_format, tile, rows, packed.shape[-3])

    sharing = _Sharing.NONE if len(outliers.words) else _sharing(task, cut)
    is_generic = sharing is _Sharing.ALL_TILES  # layers that differ only in their sizes then have one kernel

    kernel = task.kernel(tile)
    size = kernel.argument if is_generic else kernel.size
    matrix, block, group = kernel.unravel(kernel.chunk, [kernel.argument(cut.blocks), kernel.argument(cut.groups)])
    first_row = kernel.pointer(left)
    weights = kernel.pointer(packed)
    position = kernel.unravel(matrix, [kernel.argument(size) for size in batch[1:]])
    for axis, index in enumerate(position[: len(batch)]):
        first_row += index * kernel.argument(left.strides[axis])
        weights += index * kernel.argument(packed.strides[axis])
    start, stop = kernel.span(block, cut.block_rows, rows)
    stride = size(left.strides[-2])
    source = Matrix(first_row + start * stride, stride)
    if weight_format.converts_rows:
        source = _stage_rows(kernel, cut, left, source, (start, stop), group)
    epilogue = Epilogue.of(task, kernel, generic=is_generic).at(matrix * kernel.argument(rows) + start, 0)

    first, last = kernel.span(group, cut.group_panels, cut.panels)
    tiles = (last - first) * tick_count(stop - start, tile.rows)
    lookahead = Lookahead(kernel, tiles, (first, last, kernel.argument(cut.panels)))
    for view in (left, task.output, *task.operands):
        lookahead.add(view, matrix * kernel.argument(rows) + stop, stop - start)
    microkernel = weight_format.microkernel(
        kernel,
        tile,
        sizes.minimum(cut.block_rows, rows),
        depth,
        prefetches=_prefetches(task, cut),
        columns=nominal(columns),
        tick=lookahead.tick,
    )

    microkernel = replace(microkernel, may_have_few_rows=_may_have_few_rows(task, rows, tile))
    if sharing is not _Sharing.NONE:
        microkernel = SharedMicrokernel.of(microkernel, has_own_tile=not is_generic)
    if is_generic and microkernel.partial is None:
        microkernel = replace(microkernel, depth=kernel.argument(weight_format.words(depth)))

    def row_at(row: Index) -> Pointer:
        return source.pointer + row * source.row_stride

    full_panels = size(columns // tile.width) if is_generic and nominal(columns) >= tile.width else None
    for panel, real in panels(kernel, first, last, kernel.size(columns), tile.width, full_panels):
        here = epilogue.at(0, panel * tile.width)
        with_outliers = replace(microkernel, extra=partial(outliers.steps, kernel, panel))
        with_outliers.emit(stop - start, row_at, weights + panel * microkernel.panel_size, real, here)

    reason = f"a matrix product; the {tile} tile wastes least on {usual_rows} rows by {nominal(columns)} columns"
    chunks = sizes.product(batch) * cut.blocks * cut.groups
    task.add(kernel, chunks, reason, flops=2 * depth * task.output.count, in_place=task.operands)
