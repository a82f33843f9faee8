"""Takes a matrix's rows a batch at a time, where each row needs far more working memory than its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

_BATCH_ELEMENTS = 2**18  # enough to share among threads, and little enough to stay in the caches
_FEWEST_ROWS = 32  # so that reading the model's tables is a small part of a batch's work


def in_batches(b: Builder, rows: Value, row_elements: int, compute: Callable[[Value], Value]) -> Value:
    """`compute(rows)`, for a function that treats each row alone, gives a matrix, and needs `row_elements` for each."""
    count = rows.shape[0]
    most = max(_BATCH_ELEMENTS // max(row_elements, 1), _FEWEST_ROWS)
    batches = sizes.maximum((count + most - 1) // most, 1)
    if batches == 1:
        return compute(rows)
    size = (count + batches - 1) // batches

    def batch(trip: Value, _: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        positions = b.add(b.iota(size), b.multiply(trip, b.scalar(size)))
        inside = b.map("min", positions, b.scalar(count - 1))  # the last batch is filled up with the last row
        return constant(True), [], [compute(b.gather(rows, inside, 0))]

    (stacked,) = b.loop(b.scalar(batches), None, [], batch)
    results = b.reshape(stacked, (stacked.shape[0] * stacked.shape[1], stacked.shape[2]))
    return b.slice(results, 0, 0, count)
