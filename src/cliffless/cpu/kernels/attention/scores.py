"""Turns a block of scores into weights: the mask, the softmax, and whatever follows it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from cliffless.codegen.function import Variable
from cliffless.codegen.mathematics import exp
from cliffless.codegen.registers import Index, Register, split
from cliffless.cpu.kernels.attention.heads import Block, Heads
from cliffless.cpu.kernels.attention.masks import SEEN_ABOVE, Operands, Search, hiding_rule
from cliffless.cpu.kernels.attention.pieces import INTERLEAVED, halved, pieces
from cliffless.cpu.kernels.epilogue import Matrix
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim


class Scores:
    """A block's rows in scratch, each padded to whole vectors. They hold `count` keys from `first` on.

    Each pass covers all rows, so that one row's reduction overlaps the next row. Where the block has only a span of
    the keys, `span_keys` is the most that it may have.
    """

    def __init__(self, kernel: Kernel, heads: Heads, block: Block, height: Dim, span_keys: Dim | None = None):
        dtype = heads.output.dtype
        self._kernel = kernel
        self._attention = heads.primitive
        self._rows = block.rows
        self._operands = Operands(kernel, block.operands)
        self._lanes = kernel.target.lanes(dtype)
        self._span = None if span_keys is None else block.span
        keys = heads.keys if span_keys is None else span_keys
        stride = sizes.round_up(keys, self._lanes) + self._lanes  # so that long rows fall in different sets
        self.matrix = Matrix(kernel.scratch(height * stride, dtype), kernel.size(stride))
        self.peaks = kernel.scratch(3 * height, dtype)
        self.sums = self.peaks + kernel.size(height)
        self.factors = self.sums + kernel.size(height)  # which make each row's sum 1
        self.first: Index = 0
        self.count = block.keys

    def exponentiate(self, multiply: Callable[[], None], multiple: int) -> None:
        """Makes the weights, but for each row's factor. `multiply` emits the products, for a `first` of a multiple."""
        if (rule := hiding_rule(self._attention)) is None:
            multiply()
            self._mask_and_find_peaks()
        else:
            self._score_seen_keys(Search(self._operands, rule, self._rows, self.count, self._lanes), multiply, multiple)
        self._exponentiate()

    def _score_seen_keys(self, search: Search, multiply: Callable[[], None], multiple: int) -> None:
        """A row that sees no key spreads its weight over the hidden ones, so its block is done again, with them all.

        A span cannot tell, and leaves that to the step that joins them.
        """
        kernel = self._kernel
        keys = kernel.index(self.count)
        end = Variable(search.end())
        first = Variable(search.start(end.value, multiple))
        with kernel.forever():
            self.first = first.value
            self.count = count = end.value - self.first
            multiply()
            lowest_peak = self._mask_and_find_peaks()
            kernel.leave_if(count.equals(keys) | (lowest_peak > SEEN_ABOVE) | (self._span is not None))
            first.value = kernel.index(0)
            end.value = keys

    def _pieces(self) -> Iterator[tuple[Register, int, Index | None]]:
        return pieces(self._kernel, self.count, INTERLEAVED * self._lanes, self._lanes)

    def _mask_and_find_peaks(self) -> Register:
        """Returns the lowest of the peaks."""
        kernel = self._kernel
        lowest = Variable(kernel.constant(math.inf, self.peaks.dtype))
        # In a span, scores that are all -inf must give weights of 0, and not NaN.
        floor = -math.inf if self._span is None else float(np.finfo(self.peaks.dtype).min)
        with kernel.loop(0, self._rows) as row:
            line = self.matrix.moved(row, 0).pointer
            largest = Variable(kernel.constant(floor, line.dtype, self._lanes))
            for column, wide, count in self._pieces():
                x = (line + column).load(wide)
                x = self._operands.apply(self._attention.scores, x, row, column + self.first, count)
                if count is not None:
                    x = (kernel.vector(range(wide), np.int32) < kernel.index(count).to(np.int32)).select(x, -math.inf)
                (line + column).store(x)
                # A NaN may be passed over here, since its exponential reaches the sum.
                largest.value = largest.value.at_least(halved(x, Register.at_least, self._lanes))
            peak = halved(largest.value, Register.at_least)
            if self._attention.sink:
                peak = peak.at_least(self._sink(row))
            self.peaks[row] = peak
            lowest.value = lowest.value.at_most(peak)
        return lowest.value

    def _exponentiate(self) -> None:
        kernel = self._kernel
        with kernel.loop(0, self._rows) as row:
            line = self.matrix.moved(row, 0).pointer
            total = Variable(kernel.constant(0, line.dtype, self._lanes))
            peak = self.peaks[row]
            for column, wide, _ in self._pieces():
                x = exp((line + column).load(wide) - peak)
                (line + column).store(x)
                for vector in split(x, wide // self._lanes):  # in order, so that skipping keys changes no bit
                    total.value += vector
            row_sum = halved(total.value, Register.__add__)
            if self._attention.sink:
                row_sum += exp(self._sink(row) - peak)
            self.sums[row] = row_sum
            # A sum is at least its peak's 1, unless there are no keys, whose mix must be 0.
            self.factors[row] = 1 / row_sum.at_least(0.5)

    def _sink(self, row: Register) -> Register:
        """Of several spans, the first has it."""
        assert self._attention.sink
        unused = self._kernel.constant(0, self.peaks.dtype)
        sink = self._operands.apply(self._attention.sink, unused, row, self._kernel.index(0), None)
        return sink if self._span is None else self._span.equals(0).select(sink, -math.inf)

    def scale(self) -> None:
        """Finishes the weights."""
        with self._kernel.loop(0, self._rows) as row:
            line = self.matrix.moved(row, 0).pointer
            factor = self.factors[row]
            for column, wide, count in self._pieces():
                x = (line + column).load(wide) * factor
                (line + column).store(self._operands.apply(self._attention.weights, x, row, column + self.first, count))
