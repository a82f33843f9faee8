"""Look-ups in a model's tables. Each function builds its table, and returns the step that reads it."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np

from cliffless.runtime.host.objects import Objects, Prepared, keep_strings, string_list
from cliffless.runtime.program import Array

_ONE = np.float32(1)  # `add.at` is quick only where it has nothing to convert


def strings_at(*, texts: list[str]) -> Prepared:
    """The texts at the given positions."""
    table = np.array(texts, object)

    def step(objects: Objects, positions: Array) -> Array:
        if positions.size < len(texts):
            return keep_strings(objects, table[positions.ravel()].tolist(), positions.shape)
        return keep_strings(objects, texts).take(positions)

    return step


def look_up(*, keys: list[Any], strings: bool) -> Prepared:
    """Each element's position in `keys`, or the number of keys. A key of None stands for NaN."""
    positions = {key: position for position, key in enumerate(keys)}

    def step(objects: Objects, x: Array) -> Array:
        items: Iterable[Any] = string_list(objects, x) if strings else x.ravel().tolist()
        if x.dtype.kind == "f":
            items = [item if item == item else None for item in items]
        found = map(positions.get, items, repeat(len(keys)))
        return np.fromiter(found, np.int64, x.size).reshape(x.shape)

    return step


def vectorize_map(*, keys: list[Any], dtype: str) -> Prepared:
    """A row with a map's value for each of `keys`, or 0."""
    columns: dict[Any, list[int]] = {}  # a key may be listed twice
    for column, key in enumerate(keys):
        columns.setdefault(key, []).append(column)

    def step(objects: Objects, handle: Array) -> Array:
        row = np.zeros((1, len(keys)), dtype)
        for key, value in objects[handle.item()].items():
            for column in columns.get(key, ()):
                row[0, column] = value
        return row

    return step


def string_normalize(*, case: str, case_sensitive: bool, stopwords: list[str]) -> Prepared:
    fold = str if case_sensitive else str.lower
    change = {"LOWER": str.lower, "UPPER": str.upper}.get(case, str)
    dropped = set(map(fold, stopwords))

    def step(objects: Objects, x: Array) -> Array:
        kept = [change(text) for text in string_list(objects, x) if fold(text) not in dropped]
        return keep_strings(objects, kept or [""], (*x.shape[:-1], -1))

    return step


def count_ngrams(*, grams: list[list[Any]], columns: list[int], width: int, skips: int, strings: bool) -> Prepared:
    """For each row, how often each of `grams` occurs with up to `skips` items between its members."""
    # Columns count from 1 here, so that `filter` drops the misses and no line of Python runs for an item.
    singles = {gram[0]: column + 1 for gram, column in zip(grams, columns) if len(gram) == 1}
    longer = {tuple(gram): column + 1 for gram, column in zip(grams, columns) if len(gram) > 1}
    lengths = set(map(len, longer))

    def columns_in(items: list[Any]) -> list[int]:
        found = list(filter(None, map(singles.get, items)))
        for length in lengths:
            widest = min(skips + 1, (len(items) - 1) // (length - 1))
            for stride in range(1, widest + 1):
                members = [items[place * stride :] for place in range(length)]
                found += filter(None, map(longer.get, zip(*members)))
        return found

    def step(objects: Objects, x: Array) -> Array:
        rows, length = x.shape
        items = string_list(objects, x) if strings else x.ravel().tolist()
        counts = np.zeros(1 + rows * width, np.float32)
        for row in range(rows):
            found = columns_in(items[row * length : (row + 1) * length])
            np.add.at(counts[row * width :], np.fromiter(found, np.int64, len(found)), _ONE)
        return counts[1:].reshape(rows, width)

    return step
