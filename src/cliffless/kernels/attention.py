"""Attention in one step: the scores of a few queries are made, weighed and used while they are in L1.

The whole matrix of scores never exists, so memory grows with the length of the sequence and not with its square.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cliffless.codegen.function import Variable
from cliffless.codegen.mathematics import exp
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register, split
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import Formula
from cliffless.graph.sizes import nominal
from cliffless.kernels import arithmetic
from cliffless.kernels.elementwise import load_operand
from cliffless.kernels.epilogue import Epilogue, Matrix
from cliffless.kernels.packing import matrix_at, pack_panels
from cliffless.kernels.task import Task, algorithm
from cliffless.kernels.tiles import Product, choose_tile, panels
from cliffless.kernels.views import View
from cliffless.kernels.writer import Kernel, even_blocks, per_chunk

_FEWEST_ROWS, _MOST_ROWS = 24, 48  # of a block of queries: enough to pay for fetching each panel
_INTERLEAVED = 4  # vectors that go through a pass side by side


def _halved(vector: Register, combine: Callable[[Register, Register], Register], lanes: int = 1) -> Register:
    """Combines a vector's halves until it has this many lanes."""
    while vector.lanes > lanes:
        vector = combine(*split(vector, 2))
    return vector


@dataclass(frozen=True)
class _Scores:
    """A block of rows in scratch, each padded to whole vectors, and the operands at the block's first row."""

    kernel: Kernel
    matrix: Matrix
    rows: Register
    keys: Index
    operands: Sequence[tuple[View, Pointer]]

    def _pieces(self) -> Iterator[tuple[Register, int, Index | None]]:
        """Emits loops over a row, yielding (column, lanes, how many are real if not all) for the body of each."""
        lanes = self.kernel.target.lanes(self.matrix.pointer.dtype)
        start: Index = 0
        for wide in (_INTERLEAVED * lanes, lanes):
            stop = self.keys // wide * wide
            with self.kernel.loop(start, stop, wide) as column:
                yield column, wide, None
            start = stop
        if not isinstance(rest := self.keys - start, int) or rest:
            with self.kernel.loop(start, self.keys, lanes) as column:
                yield column, lanes, rest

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
            for column, wide, count in self._pieces():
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
            for column, wide, _ in self._pieces():
                x = exp((line + column).load(wide) - peak)
                (line + column).store(x)
                total.value += _halved(x, Register.__add__, lanes)
            of_row[row] = 1 / _halved(total.value, Register.__add__)
        with kernel.loop(0, self.rows) as row:
            line, scale = self.matrix.moved(row, 0).pointer, of_row[row]
            for column, wide, count in self._pieces():
                x = (line + column).load(wide) * scale
                (line + column).store(self._apply(attention.weights, x, row, column, count))


@algorithm("attention", p.Attention, writes_anywhere=True)
def attention(task: Task) -> None:
    primitive, output, target = task.primitive, task.output, task.target
    assert isinstance(primitive, p.Attention)
    if output.strides[-1] != 1 and output.shape[-1] != 1:
        task.copy(task.perform(primitive, task.inputs, View.new(output.shape, output.dtype)), output)
        return
    if primitive.rows_first:
        last = len(output.shape) - 1
        output = output.transposed((*range(last - 2), last - 1, last - 2, last))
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
    most_rows = _MOST_ROWS + first.rows
    # A thread packs a head's keys and values when it first meets that head, so a chunk is worth a packing at least.
    together, groups = even_blocks(blocks, per_chunk(height * stride * (depth + columns + 24) // (8 * task.lanes)))

    kernel = task.kernel(first, second)
    packed_keys = kernel.scratch(stride * depth, dtype)
    packed_values = kernel.scratch(value_panels * second.width * keys, dtype)
    scores = Matrix(kernel.scratch(height * stride, dtype), kernel.size(stride))
    head, group = kernel.unravel(kernel.chunk, [kernel.argument(groups)])
    position = kernel.unravel(head, [kernel.argument(size) for size in batch[1:]])
    with kernel.when(~(kernel.previous - (kernel.chunk - group)).within(kernel.argument(groups))):
        for view, packed, width in (key, packed_keys, first.width), (value, packed_values, second.width):
            count = kernel.size(sizes.ceil_divide(view.shape[-1], width))
            pack_panels(kernel, view, matrix_at(kernel, view, position), packed, width, 0, count)

    with kernel.loop(*kernel.span(group, together, blocks)) as block:
        start, stop = kernel.span(block, height, queries)
        rows = stop - start

        def here(view: View) -> Matrix:
            return Matrix(matrix_at(kernel, view, position), kernel.size(view.strides[-2])).moved(start, 0)

        scoring, mixing = Product(first, kernel.size(depth)), Product(second, kernel.size(keys))
        left = here(query)
        with kernel.loop(0, kernel.size(key_panels)) as panel:
            epilogue = Epilogue.plain(scores).at(0, panel * first.width)
            weights = packed_keys + panel * scoring.panel_size
            scoring.emit(rows, lambda row: left.moved(row, 0).pointer, weights, first.width, epilogue)
        placed = [(view, here(view).pointer) for view in operands]
        _Scores(kernel, scores, rows, kernel.size(keys), placed).weigh(primitive, most_rows)
        result = Epilogue.plain(here(output))
        for panel, real in panels(kernel, 0, kernel.size(value_panels), kernel.size(columns), second.width):
            weights = packed_values + panel * mixing.panel_size
            mixing.emit(
                rows, lambda row: scores.moved(row, 0).pointer, weights, real, result.at(0, panel * second.width)
            )

    reason = "scores, softmax and mixing, for a block of queries at a time in cache"
    flops = sizes.product((*batch, queries, keys)) * (2 * (depth + columns) + 16)
    task.add(kernel, sizes.product(batch) * groups, reason, flops=flops)
