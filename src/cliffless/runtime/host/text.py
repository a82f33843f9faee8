"""Strings, and `unique`, which takes either strings or numbers."""

from __future__ import annotations

import numpy as np

from cliffless.errors import InputError
from cliffless.runtime.host import patterns
from cliffless.runtime.host.objects import Objects, Prepared, keep_strings, string_array, string_list
from cliffless.runtime.program import Array

_SPELLINGS = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}


def strings(objects: Objects, *, texts: list[str]) -> Array:
    return keep_strings(objects, texts)


def string_equal(objects: Objects, x: Array, y: Array) -> Array:
    return np.asarray(string_array(objects, x) == string_array(objects, y), bool)


def string_concat(objects: Objects, x: Array, y: Array) -> Array:
    pairs = np.broadcast(string_array(objects, x), string_array(objects, y))
    return keep_strings(objects, [first + second for first, second in pairs], pairs.shape)


def string_split(objects: Objects, x: Array, *, delimiter: str, most: int) -> tuple[Array, Array]:
    rows: list[list[str]] = [
        text.split(delimiter or None, most) if text else [] for text in string_array(objects, x).flat
    ]
    width = max(map(len, rows), default=0)
    padded = [part for row in rows for part in row + [""] * (width - len(row))]
    return keep_strings(objects, padded, (*x.shape, width)), np.array(list(map(len, rows)), np.int64).reshape(x.shape)


def tokenize(
    *, pattern: str, separators: list[str], shortest: int, marked: bool, filler: str, dialect: str = "python"
) -> Prepared:
    """Each string's matches of `pattern`, or else its parts between the `separators`, which apply in turn."""
    split = patterns.tokenizer(dialect, pattern, separators, max(shortest, 1))

    def step(objects: Objects, x: Array) -> Array:
        rows = list(map(split, string_list(objects, x)))
        if marked and (any(rows) or dialect == "python"):
            rows = [["\2", *row, "\3"] for row in rows]
        width = max(map(len, rows), default=0)
        padded = [token for row in rows for token in row + [filler] * (width - len(row))]
        return keep_strings(objects, padded, (*x.shape, width))

    return step


def regex_match(*, pattern: str, dialect: str = "python") -> Prepared:
    matches = patterns.full_matcher(dialect, pattern)

    def step(objects: Objects, x: Array) -> Array:
        return np.array(list(map(matches, string_list(objects, x))), bool).reshape(x.shape)

    return step


def format_numbers(objects: Objects, x: Array, *, dtype: str) -> Array:
    texts = [f"{number:.8g}" if x.dtype.kind == "f" else str(int(number)) for number in x.ravel().tolist()]
    return keep_strings(objects, [_SPELLINGS.get(text, text) for text in texts], x.shape)


def parse_numbers(objects: Objects, x: Array, *, dtype: str) -> Array:
    is_whole = np.dtype(dtype).kind in "iu"

    def parse(text: str) -> float:
        try:
            return int(text) if is_whole and text.strip().lstrip("+-").isdigit() else float(text)
        except ValueError:
            raise InputError(f"{text!r} is not a number") from None

    return np.array([parse(text) for text in string_array(objects, x).flat], dtype).reshape(x.shape)


def unique(objects: Objects, x: Array, *, axis: int, ordered: bool, strings: bool) -> tuple[Array, ...]:
    """Of the distinct slices along an axis: where each first occurs, which one each slice is, and their counts."""
    if strings:
        x = np.unique(string_array(objects, x), return_inverse=True)[1].reshape(x.shape)
    _, first, inverse, counts = np.unique(x, True, True, True, axis if x.ndim > 1 else None)
    order = np.arange(len(first)) if ordered else np.argsort(first)
    return tuple(part.astype(np.int64) for part in (first[order], np.argsort(order)[inverse.ravel()], counts[order]))
