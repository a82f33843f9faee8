"""Operators on strings."""

from __future__ import annotations

import re
from itertools import pairwise

import numpy as np

from cliffless.formats.onnx.context import Context, Floats, Ints, Strings
from cliffless.formats.onnx.kinds import STRING, text
from cliffless.formats.onnx.registry import MICROSOFT, operator
from cliffless.graph.formula import BOOL, FLOAT32, INT64
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

_MOST_COLUMNS = 2**26


def _expect_strings(b: Context, *values: Value) -> None:
    if any(b.kind(value) != STRING for value in values):
        b.fail(f"expected strings, got {' and '.join(str(b.kind(value)) for value in values)}")


@operator("StringConcat", host="always")
def string_concat(b: Context, x: Value, y: Value) -> Value:
    _expect_strings(b, x, y)
    return b.host("string_concat", [x, y], [(INT64, b.broadcast_shape(x.shape, y.shape))])[0]


@operator("StringSplit", host="always", sets_kinds=True)
def string_split(b: Context, x: Value, *, delimiter: str = "", maxsplit: int = -1) -> list[Value]:
    _expect_strings(b, x)
    results = [(INT64, (*x.shape, None)), (INT64, x.shape)]
    parts, counts = b.host("string_split", [x], results, delimiter=delimiter, most=maxsplit)
    return [b.as_kind(parts, STRING), counts]


@operator("StringNormalizer", host="always", sets_kinds=True)
def string_normalizer(
    b: Context,
    x: Value,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Strings = (),
) -> Value:
    """Cases are Unicode's, whatever the locale."""
    _expect_strings(b, x)
    x = b.assume_shape(x, (1, x.shape[-1])[-min(x.rank, 2) :])
    case = b.choice("case_change_action", case_change_action, ("NONE", "LOWER", "UPPER"))
    options = {"case": case, "case_sensitive": bool(is_case_sensitive), "stopwords": list(stopwords)}
    return b.as_kind(b.host("string_normalize", [x], [(INT64, (*x.shape[:-1], None))], **options)[0], STRING)


def _dialect(b: Context, patterns: Strings) -> str:
    """RE2's, as ONNX specifies. Patterns that RE2 refuses still run if Python's `re` can read them."""
    try:
        import re2
    except ImportError:
        b.unsupported("its regular expressions need RE2: run `pip install google-re2`")
    options = re2.Options()
    options.log_errors = False
    for pattern in patterns:
        try:
            re2.compile(pattern, options)
        except re2.error as error:
            if not all(map(_python_reads, patterns)):
                b.fail(f"RE2 cannot read the pattern {pattern!r}: {text(error.args[0])}")
            return "python"
    return "re2"


def _python_reads(pattern: str) -> bool:
    if "[:" in pattern:  # it would take a POSIX class for a list of characters
        return False
    try:
        re.compile(pattern, re.ASCII)
    except (re.error, ValueError, OverflowError, RecursionError):
        return False
    return True


@operator("RegexFullMatch", host="always")
def regex_full_match(b: Context, x: Value, *, pattern: str = "") -> Value:
    _expect_strings(b, x)
    return b.host("regex_match", [x], [(BOOL, x.shape)], pattern=pattern, dialect=_dialect(b, [pattern]))[0]


@operator("Tokenizer", domain=MICROSOFT, host="always", sets_kinds=True, takes_strings=True)
def tokenizer(
    b: Context, x: Value, *, mark: int, mincharnum: int, pad_value: str, separators: Strings = (), tokenexp: str = ""
) -> Value:
    _expect_strings(b, x)
    if bool(separators) == bool(tokenexp):
        b.fail("it needs either separators or tokenexp")
    if tokenexp == "." or list(separators) == [""]:  # both ask for single characters
        tokenexp, separators = "(?s).", ()
    patterns = {"pattern": tokenexp, "separators": list(separators), "dialect": _dialect(b, [tokenexp, *separators])}
    options = {"shortest": mincharnum, "marked": bool(mark), "filler": pad_value}
    return b.as_kind(b.host("tokenize", [x], [(INT64, (*x.shape, None))], **patterns, **options)[0], STRING)


@operator("TfIdfVectorizer", host="to count")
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
    spans = enumerate(pairwise(bounds), 1)
    grams = [pool[start : start + length] for length, (first, end) in spans for start in range(first, end, length)]
    used = [pair for pair in zip(grams, ngram_indexes) if min_gram_length <= len(pair[0]) <= max_gram_length]
    rows, width = b.with_rank(x, 2), max(ngram_indexes) + 1
    table = {"grams": [gram for gram, _ in used], "columns": [column for _, column in used], "width": width}
    options = {"skips": max_skip_count, "strings": b.kind(x) == STRING}
    (counts,) = b.host("count_ngrams", [rows], [(FLOAT32, (rows.shape[0], width))], **table, **options)
    if b.choice("mode", mode, ("TF", "IDF", "TFIDF")) == "IDF":
        counts = b.map("min", counts, 1)
    if mode != "TF" and weights:
        counts = b.multiply(counts, constant(np.array(weights, np.float32)[:width]))
    return b.reshape(counts, (*x.shape[:-1], width))
