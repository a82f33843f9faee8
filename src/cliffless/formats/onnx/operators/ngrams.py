"""TfIdfVectorizer. Items become their numbers in a vocabulary, and n-grams are then found a member at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np

from cliffless.formats.layers.hashing import positions_in
from cliffless.formats.onnx.context import Context, Floats, Ints, Strings
from cliffless.formats.onnx.kinds import STRING
from cliffless.formats.onnx.operators.classical import look_up
from cliffless.formats.onnx.registry import operator
from cliffless.graph.formula import FLOAT32, INT64
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

_MOST_COLUMNS = 2**26
# Past these a host step counts. Each member takes steps of its own, and each skip takes memory.
_MOST_MEMBERS, _MOST_SKIPS = 8, 8


class _Entry(NamedTuple):
    column: int
    weight: float


Gram = tuple[int | str, ...]
Entries = dict[Gram, _Entry]
_UNLISTED = _Entry(0, 0.0)


@operator("TfIdfVectorizer", host="on strings")
def tf_idf_vectorizer(
    b: Context,
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints = (),
    pool_strings: Strings = (),
    weights: Floats = (),
) -> Value:
    pool: list[int | str] = [*pool_int64s, *pool_strings]
    bounds = [*ngram_counts, len(pool)]
    if x.rank not in (1, 2) or bounds != sorted(bounds) or bounds[0] < 0:
        b.fail(f"expected one or two axes and rising ngram_counts within the pool, got {x} and {list(ngram_counts)}")
    if not 0 <= min(ngram_indexes) <= max(ngram_indexes) < _MOST_COLUMNS:
        b.fail(f"ngram_indexes must be from 0 to {_MOST_COLUMNS}")
    if max_skip_count < 0:
        b.fail(f"max_skip_count must not be negative, got {max_skip_count}")
    is_weighted = b.choice("mode", mode, ("TF", "IDF", "TFIDF")) != "TF" and weights
    if is_weighted and len(weights) != len(ngram_indexes):
        b.fail(f"expected a weight for each of {len(ngram_indexes)} n-grams, got {len(weights)}")
    spans = enumerate(pairwise(bounds), 1)
    grams = [pool[start : start + length] for length, (first, end) in spans for start in range(first, end, length)]
    used = {
        tuple(gram): _Entry(column, weight)
        for gram, column, weight in zip(grams, ngram_indexes, weights if is_weighted else repeat(1.0))
        if min_gram_length <= len(gram) <= max_gram_length
    }
    width = max(ngram_indexes) + 1
    is_compiled = 0 < max(map(len, used), default=0) <= _MOST_MEMBERS and max_skip_count <= _MOST_SKIPS
    if is_compiled and mode != "IDF":
        return _totals(b, x, used, max_skip_count, width)
    column_weights = dict(used.values())
    if is_compiled and all(weight >= 0 for weight in column_weights.values()):
        # Any occurrence raises its column to its weight, which spares a pass over all the columns.
        alike = {gram: _Entry(entry.column, column_weights[entry.column]) for gram, entry in used.items()}
        return _totals(b, x, alike, max_skip_count, width, "max")
    unweighted = {gram: _Entry(entry.column, 1.0) for gram, entry in used.items()}
    counts = (_totals if is_compiled else _counts_on_host)(b, x, unweighted, max_skip_count, width)
    if mode == "IDF":
        counts = b.map("min", counts, 1)
    if not is_weighted:
        return counts
    scales = np.zeros(width, np.float32)
    for column, weight in column_weights.items():
        scales[column] = weight
    return b.multiply(counts, constant(scales))


def _counts_on_host(b: Context, x: Value, entries: Entries, skips: int, width: int) -> Value:
    rows = b.with_rank(x, 2)
    table = {"grams": list(map(list, entries)), "columns": [each.column for each in entries.values()], "width": width}
    options = {"skips": skips, "strings": b.kind(x) == STRING}
    (counts,) = b.host("count_ngrams", [rows], [(FLOAT32, (rows.shape[0], width))], **table, **options)
    return b.reshape(counts, (*x.shape[:-1], width))


def _totals(b: Context, x: Value, entries: Entries, skips: int, width: int, operation: str = "add") -> Value:
    """Each occurrence of an n-gram combines its weight with its column."""
    rows = b.with_rank(x, 2).shape[0]
    row_starts = b.reshape(b.multiply(b.iota(rows), width), (rows, 1, 1))
    places, amounts = [], []
    for found, prefixes in _occurrences(b, x, entries, skips):
        if entries.keys().isdisjoint(prefixes):
            continue
        columns, weights = zip(*(entries.get(prefix, _UNLISTED) for prefix in prefixes), _UNLISTED)
        place = b.add(b.gather(constant(columns, INT64), found, 0), row_starts)
        places.append(b.reshape(place, [found.count]))
        amounts.append(b.reshape(b.gather(constant(weights, FLOAT32), found, 0), (found.count, 1)))
    zeros = b.broadcast(constant(0, FLOAT32), (rows * width, 1))
    totals = b.scatter(zeros, b.concat(places, 0), b.concat(amounts, 0), operation)
    return b.reshape(totals, (*x.shape[:-1], width))


def _occurrences(b: Context, x: Value, grams: Collection[Gram], skips: int) -> Iterator[tuple[Value, Collection[Gram]]]:
    """For each length: which prefix of an n-gram starts at each row, stride and item, and those prefixes.

    A prefix is known by its place among them. One past the last stands for any other.
    """
    distinct = dict.fromkeys(item for gram in grams for item in gram)
    numbers = {item: number for number, item in enumerate(distinct)}
    unknown = len(numbers)
    items = b.with_rank(look_up(b, x, list(numbers)), 2)
    rows, count = items.shape
    strides = b.reshape(b.add(b.iota(skips + 1), 1), (skips + 1, 1))
    padded = b.pad(items, (0, 0), (0, 1), unknown)
    prefixes: dict[Gram, int] = {(item,): number for item, number in numbers.items()}
    found = b.reshape(items, (rows, 1, count))
    yield found, prefixes
    for length in range(2, max(map(len, grams)) + 1):
        longer = dict.fromkeys(gram[:length] for gram in grams if len(gram) >= length)
        keys = np.array([prefixes[prefix[:-1]] * (unknown + 1) + numbers[prefix[-1]] for prefix in longer], INT64)
        ahead = b.map("min", b.add(b.iota(count), b.multiply(strides, length - 1)), b.scalar(count))
        found = positions_in(b, b.add(b.multiply(found, unknown + 1), b.gather(padded, ahead, 1)), keys)
        prefixes = {prefix: place for place, prefix in enumerate(longer)}
        yield found, prefixes
