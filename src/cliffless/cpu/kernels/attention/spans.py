"""Cuts a head's keys into spans, so that more threads than there are heads can share a token's attention.

One step attends to each span as if it were all the keys. The next joins those results, each weighted by its span's
share of the softmax. The spans follow from the sizes alone, and so does the order of every sum.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from cliffless.codegen.function import Variable
from cliffless.codegen.mathematics import exp
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Register
from cliffless.cpu.kernels.attention.heads import Block, Heads
from cliffless.cpu.kernels.attention.masks import SEEN_ABOVE
from cliffless.cpu.kernels.attention.pieces import INTERLEAVED, pieces
from cliffless.cpu.kernels.attention.scores import Scores
from cliffless.cpu.kernels.epilogue import Matrix
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import formula as formulas
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim
from cliffless.plan.views import View

_LEAST_ELEMENTS = 2**14  # of keys and values in a span: a few microseconds' reading
_ENOUGH_SPANS = 48  # among all the heads
_MULTIPLE = 16  # of a span's keys: whole vectors on any target


def _most_spans(heads: Heads) -> Dim:
    """What follows the softmax needs the finished weights. And a few queries that are their own keys have few."""
    if heads.primitive.weights is not formulas.operand(0, heads.output.dtype) or heads.keys == heads.rows:
        return 1
    return sizes.ceil_divide(_ENOUGH_SPANS, sizes.maximum(sizes.product(heads.batch), 1))


class Spans:
    """For each row and span, a record holds the result, the peak of the scores and the sum of their exponentials."""

    def __init__(self, heads: Heads):
        self._heads = heads
        most = _most_spans(heads)
        least_keys = sizes.ceil_divide(_LEAST_ELEMENTS, sizes.maximum(heads.depth + heads.columns, 1))
        self.keys = sizes.round_up(sizes.maximum(sizes.ceil_divide(heads.keys, most), least_keys), _MULTIPLE)
        self.count = 1 if most == 1 else sizes.ceil_divide(heads.keys, sizes.maximum(self.keys, 1))
        self.are_several = sizes.less(1, self.count)
        self._record = sizes.round_up(heads.columns + 2, _MULTIPLE)
        row = self.are_several * self.count * self._record
        self._records = View.new((*heads.batch, heads.rows, row), heads.output.dtype)

    def narrowed(self, kernel: Kernel, block: Block) -> Block:
        """The block with only the keys of its span, and with its records as the output."""
        heads = self._heads
        first, last = kernel.span(block.span, self.keys, heads.keys)

        def at_first_key(view: View, matrix: Matrix) -> Matrix:
            return matrix._replace(pointer=matrix.pointer + first * kernel.size(view.strides[-1]))

        return block._replace(
            keys=last - first,
            key=at_first_key(heads.key, block.key),
            value=block.value.moved(first, 0),
            output=block.matrix_of(self._records).moved(0, block.span * kernel.size(self._record)),
            operands=[(view, at_first_key(view, matrix)) for view, matrix in block.operands],
        )

    def finish_records(self, kernel: Kernel, narrowed: Block, scores: Scores) -> None:
        with kernel.loop(0, narrowed.rows) as row:
            tail = narrowed.output.moved(row, kernel.size(self._heads.columns)).pointer
            tail[0] = scores.peaks[row]
            tail[1] = scores.sums[row]

    def _rows(self, kernel: Kernel, block: Block) -> Iterator[tuple[Register, Matrix, Register]]:
        """Emits a loop over the block, yielding (row, its records, its highest score)."""
        columns = kernel.size(self._heads.columns)
        with kernel.loop(0, block.rows) as row:
            records = Matrix(block.matrix_of(self._records).moved(row, 0).pointer, kernel.size(self._record))
            peak = Variable(kernel.constant(-math.inf, self._records.dtype))
            with kernel.loop(0, kernel.argument(self.count)) as span:
                peak.value = peak.value.at_least(records.moved(span, columns).pointer[0])
            yield row, records, peak.value

    def cover(self, kernel: Kernel, block: Block) -> Register:
        """Whether `join` gives all the block's rows. A row that saw no key needs the hidden ones, which spans skip."""
        are_several = kernel.argument(self.are_several) > 0
        covered = Variable(are_several)
        with kernel.when(are_several):
            for _, _, peak in self._rows(kernel, block):
                covered.value &= peak > SEEN_ABOVE
        return covered.value

    def join(self, kernel: Kernel, block: Block) -> None:
        """Writes the output of each row that saw a key, if there are several spans."""
        with kernel.when(kernel.argument(self.are_several) > 0):
            for row, records, peak in self._rows(kernel, block):
                with kernel.when(peak > SEEN_ABOVE):
                    self._join_row(kernel, records, peak, block.output.moved(row, 0).pointer)

    def _join_row(self, kernel: Kernel, records: Matrix, peak: Register, output: Pointer) -> None:
        lanes = kernel.target.lanes(output.dtype)
        columns = kernel.size(self._heads.columns)
        count = kernel.argument(self.count)
        shares = kernel.scratch(self.count, output.dtype)
        total = Variable(peak.like(0))
        with kernel.loop(0, count) as span:
            tail = records.moved(span, columns).pointer
            share = tail[1] * exp(tail[0] - peak)
            shares[span] = share
            total.value += share
        for column, wide, real in pieces(kernel, columns, INTERLEAVED * lanes, lanes):
            mixed = Variable(kernel.constant(0, output.dtype, wide))
            with kernel.loop(0, count) as span:
                result = records.moved(span, column).pointer.load(wide, real)
                mixed.value = result.multiply_add(shares[span], mixed.value)
            (output + column).store(mixed.value / total.value, real)
