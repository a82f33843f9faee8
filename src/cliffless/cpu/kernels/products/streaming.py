"""A product that reads its right operand row by row where it lies, with vectors along the columns.

The depth goes in slices, so that only a few rows of a wide matrix are being read at a time. Between slices the sums
wait in the output.
"""

from __future__ import annotations

from typing import NamedTuple

from cliffless.codegen.function import Variable
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.chunks import even_blocks, shared_blocks
from cliffless.cpu.kernels.epilogue import Matrix
from cliffless.cpu.kernels.loops import widths
from cliffless.cpu.kernels.products import fed
from cliffless.cpu.kernels.products.fed import Operands, Problem
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim

_CHAINS = 4  # of multiply-adds that do not wait for each other, which a tile needs to hide their latency
_SHORT = 4  # the lanes of a short vector
_FEW_ROWS = 8  # with no more, a slice of the right operand is read about once
_FEWEST_BLOCK_ROWS = 48
_MOST_BLOCK_COLUMNS = 1024
_SLICE_DEPTHS = (8, 1024)  # the least and the most


class _Slice(NamedTuple):
    """The operands at a block's corner, for one slice of the depth."""

    kernel: Kernel
    left: Matrix
    left_step: Index  # along the depth
    right: Matrix
    sums: Matrix
    depth: Register
    is_first: Register

    def multiply(self, rows: Register, columns: Register) -> None:
        kernel = self.kernel
        lanes = kernel.target.lanes(self.sums.pointer.dtype)
        tallest, widest = kernel.target.tiles[0]
        whole = columns // lanes * lanes
        for top, bottom, height in widths(rows, (tallest, 2, 1)):
            with kernel.loop(top, bottom, height) as row:
                for first, last, width in widths(columns, [n * lanes for n in dict.fromkeys((widest, 2, 1))]):
                    with kernel.loop(first, last, width) as column:
                        self._tile(row, column, height, width // lanes, lanes)
                with kernel.when(whole < columns):
                    # A long vector would often span two cache lines for the sake of a few lanes.
                    for is_short in kernel.either(columns - whole <= _SHORT) if lanes > _SHORT else [False]:
                        self._tile(row, whole, height, 1, _SHORT if is_short else lanes, columns - whole)

    def _tile(
        self, row: Register, column: Register, height: int, vectors: int, lanes: int, real: Index | None = None
    ) -> None:
        kernel = self.kernel
        dtype = self.sums.pointer.dtype
        cells = [(down, across) for down in range(height) for across in range(vectors)]
        places = [self.sums.moved(row + down, column + across * lanes).pointer for down, across in cells]
        lines = [self.left.moved(row + down, 0).pointer for down in range(height)]
        # A small tile has several sets of sums, which take the terms in turn.
        turns = max(_CHAINS // len(cells), 1)
        chains = [[Variable(kernel.constant(0, dtype, lanes)) for _ in cells] for _ in range(turns)]
        with kernel.when(~self.is_first):
            for total, place in zip(chains[0], places):
                total.value = place.load(lanes, real)
        for start, stop, count in widths(self.depth, list(dict.fromkeys((turns, 1)))):
            with kernel.loop(start, stop, count) as first:
                for turn, totals in enumerate(chains[:count]):
                    source = self.right.moved(first + turn, column).pointer
                    loaded = [(source + across * lanes).load(lanes, real) for across in range(vectors)]
                    factors = [line[(first + turn) * self.left_step] for line in lines]
                    for (down, across), total in zip(cells, totals):
                        total.value = loaded[across].multiply_add(factors[down], total.value)
        for place, (total, *others) in zip(places, zip(*chains)):
            place.store(sum((other.value for other in others), total.value), real)


def _multiply(task: CpuTask, operands: Operands) -> None:
    batch, rows, depth, columns = problem = Problem.of(task)
    target = task.target
    item = operands.left.dtype.itemsize
    tallest, widest = target.tiles[0]
    # Blocks are whole tiles, and slices do not depend on the threads, so each sum keeps its order.
    fitting = target.l1_bytes // sizes.maximum((depth + columns) * item, 1)
    height, bands = even_blocks(rows, sizes.maximum(fitting, _FEWEST_BLOCK_ROWS), 2 * tallest)
    width, strips = shared_blocks(columns, _MOST_BLOCK_COLUMNS, widest * task.lanes)
    room = sizes.select(sizes.at_most(rows, _FEW_ROWS), target.l1_bytes, 4 * target.l1_bytes)
    length = sizes.clamp(room // (sizes.clamp(columns, 1, _MOST_BLOCK_COLUMNS) * item), *_SLICE_DEPTHS)
    slices = sizes.maximum(sizes.ceil_divide(depth, length), 1)
    block_cycles = _cycles(task, sizes.minimum(height, rows), depth, sizes.minimum(width, columns))
    together, chunks = fed.chunk_count(problem.matrices * bands * strips, block_cycles)

    kernel = task.kernel()
    left_step = kernel.size(operands.left.strides[-1])
    for *position, band, strip in fed.blocks_of_chunk(kernel, batch, (bands, strips), together):
        left, right, sums = (fed.matrix(kernel, view, position) for view in operands)
        top, bottom = kernel.span(band, height, rows)
        first, last = kernel.span(strip, width, columns)
        with kernel.loop(0, kernel.argument(slices)) as number:
            start, stop = kernel.span(number, length, depth)
            corner = left.moved(top, start * left_step), left_step, right.moved(start, first), sums.moved(top, first)
            _Slice(kernel, *corner, stop - start, number.equals(0)).multiply(bottom - top, last - first)
    reason = "a matrix that is fed is read row by row where it lies"
    task.add(kernel, chunks, reason, flops=2 * depth * task.output.count)


def _cycles(task: CpuTask, rows: Dim, depth: Dim, columns: Dim) -> Dim:
    vectors = sizes.ceil_divide(columns, task.lanes)
    step = sizes.maximum(4 * vectors + 1, 7)  # a lone vector waits for its broadcast
    return costs.times(depth * sizes.maximum(rows, 2) * step, 0.14) + rows * (2 * vectors + 2)


def _cost(task: CpuTask) -> Dim | None:
    if not fed.is_fed(task):
        return None
    _, rows, depth, columns = Problem.of(task)
    right = task.inputs[1]
    cycles = _cycles(task, rows, depth, columns)
    # Many rows pass over a large matrix again and again, which a packed one suits better.
    is_large = sizes.less(task.target.l2_bytes // 8, depth * columns * right.dtype.itemsize)
    cycles += is_large * sizes.less(4 * _FEW_ROWS, rows) * costs.times(cycles, 0.5)
    return fed.total_cycles(task, cycles, by_columns=False)


@algorithm("streaming", p.MatMul, _cost, suits="a fed matrix that is small, narrow or met by few rows")
def streaming(task: CpuTask) -> None:
    fed.multiply(task, _multiply, by_columns=False)
