"""Attention for a few queries, which cannot pay for packing: keys and values are read where they lie.

They go by a few at a time, and every row uses those while they are in L1. So a group of heads reads its cache once.
"""

from __future__ import annotations

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.attention.heads import Block, Blocks, Heads
from cliffless.cpu.kernels.attention.pieces import INTERLEAVED, pieces
from cliffless.cpu.kernels.attention.scores import Scores
from cliffless.cpu.kernels.attention.spans import Spans
from cliffless.cpu.kernels.chunks import even_blocks
from cliffless.cpu.kernels.epilogue import Matrix
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.writer import CACHE_LINE
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim
from cliffless.plan.choices import Alternative
from cliffless.plan.steps import THREADS

_LINES_TOGETHER = 16  # rows of a matrix that are mixed before the next query has its turn
_LINES_AHEAD = 32  # how far the prefetches run ahead
_REASON = "scores, softmax and mixing for a few queries, from keys and values where they lie"


def applies(heads: Heads) -> bool:
    return 1 in heads.key.strides[-2:] and heads.value.strides[-1] == 1


def _row_cycles(heads: Heads, keys: Dim, lanes: int) -> Dim:
    return sizes.round_up(keys, lanes) * (heads.depth + heads.columns + 3 * lanes) // lanes + 60


def cost(task: CpuTask, heads: Heads) -> Dim:
    read = heads.keys * (heads.depth + heads.columns) * heads.output.dtype.itemsize
    count = sizes.product(heads.batch)
    arithmetic = count * heads.rows * _row_cycles(heads, heads.keys, task.lanes)
    return sizes.maximum(arithmetic, costs.traffic(count * read, task.target))


def _lane_sums(vectors: list[Register]) -> Register:
    """A vector whose lane i is the sum of vector i. Each round halves both the vectors and the terms of each sum."""
    lanes = len(vectors)
    while (half := len(vectors) // 2) > 0:
        low = [lane + lanes - half if lane & half else lane for lane in range(lanes)]
        high = [lane + half for lane in low]
        vectors = [a.shuffle(low, b) + a.shuffle(high, b) for a, b in zip(vectors[:half], vectors[half:])]
    return vectors[0]


def attend(task: CpuTask, heads: Heads) -> None:
    spans = Spans(heads)

    def by_spans(side: CpuTask) -> None:
        _Unpacked(side, heads, is_for_spans=True).emit_spans(spans)

    task.choose(Alternative("many keys", spans.are_several, by_spans), Alternative("few keys", 1, lambda _: None))
    _Unpacked(task, heads).emit(spans)


class _Unpacked:
    """Plans a kernel, and emits it."""

    def __init__(self, task: CpuTask, heads: Heads, *, is_for_spans: bool = False):
        self._task = task
        self._heads = heads
        self._lanes = task.lanes
        self._kernel = task.kernel("unpacked_spans" if is_for_spans else "unpacked")
        self._is_for_spans = is_for_spans

    def _height(self, spans: Dim) -> Dim:
        """A head's rows are parted only where threads would otherwise be idle. No row's result depends on another."""
        heads = self._heads
        parts = sizes.maximum(THREADS // sizes.maximum(sizes.product(heads.batch) * spans, 1), 1)
        return even_blocks(heads.rows, sizes.ceil_divide(heads.rows, parts))[0]

    def emit_spans(self, spans: Spans) -> None:
        heads = self._heads
        kernel = self._kernel
        height = self._height(spans.count)
        blocks = Blocks(heads, height, height * _row_cycles(heads, spans.keys, self._lanes), spans.count)
        with blocks.loop(kernel) as whole:
            block = spans.narrowed(kernel, whole)
            scores = Scores(kernel, heads, block, height, spans.keys)
            self._attend(block, scores)
            spans.finish_records(kernel, block, scores)
        self._task.add(kernel, blocks.chunks, f"{_REASON}, a span of the keys at a time", flops=heads.flops)

    def emit(self, spans: Spans) -> None:
        """Joins the spans if there are several, and otherwise attends to all the keys."""
        heads = self._heads
        kernel = self._kernel
        height = self._height(1)
        keys = sizes.select(spans.are_several, spans.count, heads.keys)  # joining a span costs about what a key does
        blocks = Blocks(heads, height, height * _row_cycles(heads, keys, self._lanes))
        with blocks.loop(kernel) as block:
            if spans.are_several == 0:
                self._attend(block, Scores(kernel, heads, block, height))
            else:
                with kernel.when(~spans.cover(kernel, block)):
                    self._attend(block, Scores(kernel, heads, block, height))
                spans.join(kernel, block)
        reason = _REASON if spans.are_several == 0 else f"{_REASON}; after a step over spans, it joins their results"
        self._task.add(kernel, blocks.chunks, reason, flops=heads.flops * (1 - spans.are_several))

    def _attend(self, block: Block, scores: Scores) -> None:
        scores.exponentiate(lambda: self._score(block, scores), max(self._lanes, _LINES_TOGETHER))
        scores.scale()
        values = block.value.moved(scores.first, 0)
        self._mix(block.rows, scores.matrix, values, block.output, scores.count, self._kernel.size(self._heads.columns))

    def _score(self, block: Block, scores: Scores) -> None:
        kernel = self._kernel
        lanes = self._lanes
        depth = kernel.size(self._heads.depth)
        if self._heads.key.strides[-2] != 1:  # each feature has a row of all keys
            self._mix(block.rows, block.query, block.key.moved(0, scores.first), scores.matrix, depth, scores.count)
            return
        keys = Matrix(block.key.pointer, kernel.size(self._heads.key.strides[-1])).moved(scores.first, 0)
        whole = scores.count // lanes * lanes
        share = (lanes - 1) // block.rows + 1
        with kernel.loop(0, whole, lanes) as first, kernel.loop(0, block.rows) as row:
            self._prefetch(keys.moved(first + row * share, 0), share, depth)
            lines = [keys.moved(first, 0).moved(lane, 0).pointer for lane in range(lanes)]
            scores.matrix.moved(row, first).pointer.store(self._dot_products(block.query.moved(row, 0).pointer, lines))
        with kernel.loop(whole, scores.count, lanes) as first, kernel.loop(0, block.rows) as row:
            lines = [keys.moved((first + lane).at_most(scores.count - 1), 0).pointer for lane in range(lanes)]
            scores.matrix.moved(row, first).pointer.store(self._dot_products(block.query.moved(row, 0).pointer, lines))

    def _dot_products(self, query: Pointer, lines: list[Pointer]) -> Register:
        kernel = self._kernel
        lanes = self._lanes
        sums = [Variable(kernel.constant(0, query.dtype, lanes)) for _ in lines]
        for column, _, count in pieces(kernel, kernel.size(self._heads.depth), lanes):
            factor = (query + column).load(lanes, count)
            for total, line in zip(sums, lines):
                total.value = factor.multiply_add((line + column).load(lanes, count), total.value)
        return _lane_sums([total.value for total in sums])

    def _mix(self, rows: Register, weights: Matrix, matrix: Matrix, result: Matrix, lines: Index, width: Index) -> None:
        """Each row of `result` becomes a weighted sum of the matrix's lines."""
        kernel = self._kernel
        lanes = self._lanes
        share = (_LINES_TOGETHER - 1) // rows + 1
        with kernel.loop(0, kernel.index(lines).at_least(1), _LINES_TOGETHER) as first, kernel.loop(0, rows) as row:
            # What follows a span is most often the same thread's next work.
            with kernel.when((first + _LINES_AHEAD < lines) | self._is_for_spans):
                self._prefetch(matrix.moved(first + row * share, 0), share, width)
            factors = weights.moved(row, 0).pointer
            for column, wide, count in pieces(kernel, width, 2 * INTERLEAVED * lanes, INTERLEAVED * lanes, lanes):
                place = result.moved(row, column).pointer
                total = Variable(kernel.constant(0, place.dtype, wide))
                with kernel.loop(first, (first + _LINES_TOGETHER).at_most(lines)) as line:
                    terms = matrix.moved(line, column).pointer.load(wide, count)
                    total.value = terms.multiply_add(factors[line], total.value)
                with kernel.when(first > 0):  # added last, so that no turn waits for the one before
                    total.value += place.load(wide, count)
                place.store(total.value, count)

    def _prefetch(self, matrix: Matrix, lines: Register, width: Index) -> None:
        """Each row asks for its share of later lines, so that memory is kept busy while the rows take turns."""
        kernel = self._kernel
        step = CACHE_LINE // matrix.pointer.dtype.itemsize
        with kernel.loop(_LINES_AHEAD, lines + _LINES_AHEAD) as line:
            start = matrix.moved(line, 0).pointer
            if isinstance(width, int) and width <= 16 * step:
                for column in range(0, width, step):
                    (start + column).prefetch(level=2)
            else:
                with kernel.loop(0, width, step) as position:
                    (start + position).prefetch(level=2)
