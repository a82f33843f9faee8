"""Attention in one step: the scores of a few queries are made, weighed and used while they are in L1.

The whole matrix of scores never exists, so memory grows with the length of the sequence and not with its square.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from cliffless.codegen.function import Variable
from cliffless.codegen.mathematics import exp
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register, split
from cliffless.cpu.kernels import arithmetic
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.epilogue import Epilogue, Matrix
from cliffless.cpu.kernels.loops import panels
from cliffless.cpu.kernels.products.microkernel import Microkernel
from cliffless.cpu.kernels.products.packing import matrix_at, pack_panels
from cliffless.cpu.kernels.products.tiles import choose_tile
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.tensors.elementwise import load_operand
from cliffless.cpu.kernels.transposing import transposed
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import INT64, Formula
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.views import View

_FEWEST_ROWS, _MOST_ROWS = 24, 48  # of a block of queries: enough to pay for fetching each panel
_INTERLEAVED = 4  # vectors that go through a pass side by side


def _halved(vector: Register, combine: Callable[[Register, Register], Register], lanes: int = 1) -> Register:
    """Combines a vector's halves until it has this many lanes."""
    while vector.lanes > lanes:
        vector = combine(*split(vector, 2))
    return vector


def _pieces(kernel: Kernel, length: Index, *widths: int) -> Iterator[tuple[Register, int, Index | None]]:
    """Emits loops over a row, widest first, yielding (column, lanes, how many are real if not all) for each body."""
    start: Index = 0
    for wide in widths:
        stop = length // wide * wide
        if not isinstance(stop, int) or stop != start:
            with kernel.loop(start, stop, wide) as column:
                yield column, wide, None
        start = stop
    if not isinstance(rest := length - start, int) or rest:
        with kernel.loop(start, length, widths[-1]) as column:
            yield column, widths[-1], rest


@dataclass(frozen=True)
class _Scores:
    """A block of rows in scratch, each padded to whole vectors, and the operands at the block's first row."""

    kernel: Kernel
    matrix: Matrix
    rows: Register
    keys: Index
    operands: Sequence[tuple[View, Pointer]]

    def _apply(self, formula: Formula, x: Register, row: Register, column: Register, count: Index | None) -> Register:
        kernel, vectors = self.kernel, [x]
        used = {int(term.number) for term in formula.terms() if term.operation == "operand"}
        for number, (view, pointer) in enumerate(self.operands, 1):
            place = pointer + (row * kernel.size(view.strides[-2]) + column * kernel.size(view.strides[-1]))
            vectors.append(load_operand(kernel, place, view.strides[-1], x.lanes, count) if number in used else x)
        return arithmetic.compute(kernel, formula, vectors, x.lanes)

    def weigh(self, attention: p.Attention, most_rows: int) -> None:
        """Turns scores into weights. Each pass covers all rows, so that one row's reduction overlaps the next row."""
        kernel, dtype = self.kernel, self.matrix.pointer.dtype
        lanes, of_row = kernel.target.lanes(dtype), kernel.stack(dtype, most_rows)

        with kernel.loop(0, self.rows) as row:
            line, largest = self.matrix.moved(row, 0).pointer, Variable(kernel.constant(-math.inf, dtype, lanes))
            for column, wide, count in _pieces(kernel, self.keys, _INTERLEAVED * lanes, lanes):
                x = self._apply(attention.scores, (line + column).load(wide), row, column, count)
                if count is not None:
                    x = (kernel.vector(range(wide), np.int32) < kernel.index(count).to(np.int32)).select(x, -math.inf)
                (line + column).store(x)
                # A NaN may be passed over here, since its exponential reaches the sum.
                largest.value = largest.value.at_least(_halved(x, Register.at_least, lanes))
            of_row[row] = _halved(largest.value, Register.at_least)
        with kernel.loop(0, self.rows) as row:
            line, total = self.matrix.moved(row, 0).pointer, Variable(kernel.constant(0, dtype, lanes))
            peak = of_row[row]
            for column, wide, _ in _pieces(kernel, self.keys, _INTERLEAVED * lanes, lanes):
                x = exp((line + column).load(wide) - peak)
                (line + column).store(x)
                total.value += _halved(x, Register.__add__, lanes)
            of_row[row] = 1 / _halved(total.value, Register.__add__)
        with kernel.loop(0, self.rows) as row:
            line, scale = self.matrix.moved(row, 0).pointer, of_row[row]
            for column, wide, count in _pieces(kernel, self.keys, _INTERLEAVED * lanes, lanes):
                x = (line + column).load(wide) * scale
                (line + column).store(self._apply(attention.weights, x, row, column, count))


def _multiply(
    product: Microkernel, rows: Register, left: Matrix, packed: Pointer, result: Matrix, count: Dim, columns: Dim | None
) -> None:
    """Rows times `count` panels, which are whole unless the `columns` are given."""
    kernel, width = packed.function, product.tile.width
    assert isinstance(kernel, Kernel)

    def emit(panel: Register, real: Index) -> None:
        epilogue, weights = Epilogue.plain(result).at(0, panel * width), packed + panel * product.panel_size
        product.emit(rows, lambda row: left.moved(row, 0).pointer, weights, real, epilogue)

    if columns is None:
        with kernel.loop(0, kernel.size(count)) as panel:
            emit(panel, width)
    else:
        for panel, real in panels(kernel, 0, kernel.size(count), kernel.size(columns), width):
            emit(panel, real)


def _score_one(kernel: Kernel, layout: View, query: Pointer, key: Pointer, scores: Pointer) -> None:
    """One query's dot products with the keys where they lie, a vector of them at a time."""
    (depth, keys), stride = map(kernel.size, layout.shape[-2:]), kernel.size(layout.strides[-1])
    lanes = kernel.target.lanes(layout.dtype)
    with kernel.loop(0, keys, lanes) as first:
        lines = [key + (first + lane).at_most(keys - 1) * stride for lane in range(lanes)]
        sums = [Variable(kernel.constant(0, layout.dtype, lanes)) for _ in lines]
        for column, _, count in _pieces(kernel, depth, lanes):
            factor = (query + column).load(lanes, count)
            for total, line in zip(sums, lines):
                total.value = factor.multiply_add((line + column).load(lanes, count), total.value)
        (scores + first).store(reduce(Register.__add__, transposed([total.value for total in sums])))


def _mix_one(kernel: Kernel, layout: View, weights: Pointer, value: Pointer, result: Pointer) -> None:
    """One query's weighted sum of the values where they lie."""
    (keys, columns), stride = map(kernel.size, layout.shape[-2:]), kernel.size(layout.strides[-2])
    lanes = kernel.target.lanes(layout.dtype)
    for column, wide, count in _pieces(kernel, columns, 2 * _INTERLEAVED * lanes, _INTERLEAVED * lanes, lanes):
        total = Variable(kernel.constant(0, layout.dtype, wide))
        with kernel.loop(0, keys) as row:
            total.value = (value + (row * stride + column)).load(wide, count).multiply_add(weights[row], total.value)
        (result + column).store(total.value, count)


@algorithm("attention", p.Attention, writes_anywhere=True)
def attention(task: CpuTask) -> None:
    primitive, output, target = task.primitive, task.output, task.target
    assert isinstance(primitive, p.Attention)
    if output.strides[-1] != 1 and output.shape[-1] != 1:
        task.copy(task.perform(primitive, task.inputs, View.new(output.shape, output.dtype)), output)
        return
    order = list(range(len(output.shape)))
    order.insert(len(order) - 2, order.pop(-2 - primitive.head_axes))
    output = output.transposed(order)
    (query, key, value, *operands), (*batch, queries, columns), dtype = task.inputs, output.shape, output.dtype
    depth, keys = query.shape[-1], value.shape[-2]
    query = task.channels_last(query).broadcast((*batch, queries, depth))
    key, value = key.broadcast((*batch, key.shape[-2], keys)), value.broadcast((*batch, keys, columns))
    operands = [view.broadcast((*batch, queries, keys)) for view in operands]

    first = choose_tile(target, dtype, _FEWEST_ROWS, nominal(keys), nominal(depth))
    second = choose_tile(target, dtype, _FEWEST_ROWS, nominal(columns), nominal(keys))
    key_panels, value_panels = sizes.ceil_divide(keys, first.width), sizes.ceil_divide(columns, second.width)
    stride = key_panels * first.width
    fitting = sizes.clamp(target.l1_bytes // 2 // sizes.maximum(stride * dtype.itemsize, 1), _FEWEST_ROWS, _MOST_ROWS)
    height, blocks = even_blocks(queries, fitting, first.rows)
    together, groups = even_blocks(blocks, per_chunk(height * stride * (depth + columns + 24) // (8 * task.lanes)))

    kernel = task.kernel(first, second)
    packed_keys = kernel.scratch(stride * depth, dtype)
    packed_values = kernel.scratch(value_panels * second.width * keys, dtype)
    scores = Matrix(kernel.scratch(height * stride, dtype), kernel.size(stride))
    head, group = kernel.unravel(kernel.chunk, [kernel.argument(groups)])
    position = kernel.unravel(head, [kernel.argument(size) for size in batch[1:]])
    key_start, value_start = (matrix_at(kernel, view, position) for view in (key, value))
    packed_from = kernel.scratch(2, INT64)

    def pack_unless_packed() -> None:
        """The thread's last chunk may have been of the same head, or of one that shares its keys and values."""
        is_same = packed_from[0].equals(key_start.address) & packed_from[1].equals(value_start.address)
        with kernel.when((kernel.previous < 0) | ~is_same):
            packed_from[0], packed_from[1] = key_start.address, value_start.address
            pack_panels(kernel, key, key_start, packed_keys, first.width, 0, kernel.size(key_panels))
            pack_panels(kernel, value, value_start, packed_values, second.width, 0, kernel.size(value_panels))

    # A decoder asks for one query at a time, which cannot pay for packing.
    may_be_alone = key.strides[-2] == 1 and value.strides[-1] == 1 and sizes.equal(queries, 1) != 0
    is_alone = kernel.argument(queries).equals(1)

    def ways() -> Iterable[bool]:
        return kernel.either(is_alone) if may_be_alone else [False]

    for alone in ways():
        if not alone:
            pack_unless_packed()
    with kernel.loop(*kernel.span(group, together, blocks)) as block:
        start, stop = kernel.span(block, height, queries)
        left, result, *placed = (
            Matrix(matrix_at(kernel, view, position), kernel.size(view.strides[-2])).moved(start, 0)
            for view in (query, output, *operands)
        )
        for alone in ways():
            if alone:
                _score_one(kernel, key, left.pointer, key_start, scores.pointer)
            else:
                _multiply(
                    Microkernel(first, kernel.size(depth)), stop - start, left, packed_keys, scores, key_panels, None
                )
        pointers = [(view, matrix.pointer) for view, matrix in zip(operands, placed)]
        _Scores(kernel, scores, stop - start, kernel.size(keys), pointers).weigh(primitive, _MOST_ROWS + first.rows)
        for alone in ways():
            if alone:
                _mix_one(kernel, value, scores.pointer, value_start, result.pointer)
            else:
                mixing = Microkernel(second, kernel.size(keys))
                _multiply(mixing, stop - start, scores, packed_values, result, value_panels, columns)

    reason = "scores, softmax and mixing, for a block of queries at a time in cache"
    flops = sizes.product((*batch, queries, keys)) * (2 * (depth + columns) + 16)
    task.add(kernel, sizes.product(batch) * groups, reason, flops=flops)
