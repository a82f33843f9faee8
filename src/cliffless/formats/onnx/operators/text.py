"""Operators on strings."""

from __future__ import annotations

import re

from cliffless.formats.onnx.context import Context, Strings
from cliffless.formats.onnx.kinds import STRING, text
from cliffless.formats.onnx.registry import MICROSOFT, operator
from cliffless.graph.formula import BOOL, INT64
from cliffless.graph.model import Value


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
