"""Regular expressions for the text steps.

ONNX's dialect is "re2". The dialect "python" serves stored programs that name none, and the patterns that only
Python's `re` can read, such as those that look ahead.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from cliffless.errors import UnsupportedError

# One character of a plain set, or a run of them, as most tokenizers have. Such a pattern means the same to Python's
# `re`, which finds all of its matches in one call. RE2 takes a call for each.
_LITERAL = r"[\w ,;:!'\"/\t\n-]"
_ESCAPE = r"\\[wWdDtn.?!,;:()-]"
_CLASS = r"\[\^?(\w-\w|[\w .,;:?!'\"()]|\\[wdtn])++\]"
_ANY_CHARACTER = re.escape("(?s).")
_SIMPLE = re.compile(rf"({_LITERAL}|{_ESCAPE}|{_CLASS})\+?|{_ANY_CHARACTER}", re.ASCII)


def full_matcher(dialect: str, pattern: str) -> Callable[[str], bool]:
    if dialect == "python":
        plain = re.compile(pattern, re.ASCII)
        return lambda text: plain.fullmatch(text) is not None
    expression = _compiled(pattern)
    return lambda text: expression.fullmatch(text.encode()) is not None


def tokenizer(dialect: str, pattern: str, separators: list[str], shortest: int) -> Callable[[str], list[str]]:
    """A function that gives a text's tokens of at least `shortest` characters."""
    if dialect == "python":
        whole = re.compile(pattern, re.ASCII) if pattern else None
        return partial(_python_tokens, whole, [re.compile(each, re.ASCII) for each in separators], shortest)
    _re2()  # a model needs it whatever its patterns are, so that what counts as simple can change
    if not pattern:
        return partial(_parts, list(map(_splitter, separators)), shortest)
    if simple := _simple(pattern):
        return lambda text: [token for token in simple.findall(text) if len(token) >= shortest]
    return partial(_matches, _compiled(pattern), shortest)


def _re2() -> Any:
    try:
        import re2
    except ImportError as error:
        raise UnsupportedError("the model's regular expressions need RE2: run `pip install google-re2`") from error
    return re2


def _compiled(pattern: str) -> Any:
    options = _re2().Options()
    options.longest_match = True
    options.never_capture = True
    options.log_errors = False
    return _re2().compile(pattern, options)


def _next_character(data: bytes, position: int) -> int:
    """RE2 counts in bytes of UTF-8."""
    position += 1
    while position < len(data) and data[position] & 0xC0 == 0x80:
        position += 1
    return position


def _simple(pattern: str) -> re.Pattern[str] | None:
    return re.compile(pattern, re.ASCII) if _SIMPLE.fullmatch(pattern) else None


def _matches(expression: Any, shortest: int, text: str) -> list[str]:
    data = text.encode()
    tokens = []
    position = 0
    while position < len(data):
        for match in expression.finditer(data, position):
            start, end = match.span()
            token = data[start:end].decode()
            if len(token) < shortest:  # a longer match may begin inside this one
                position = _next_character(data, start)
                break
            tokens.append(token)
        else:
            break
    return tokens


def _splitter(separator: str) -> Callable[[str], Iterable[str]]:
    simple = _simple(separator)
    return simple.split if simple else partial(_between, _compiled(separator))


def _parts(splitters: list[Callable[[str], Iterable[str]]], shortest: int, text: str) -> list[str]:
    tokens = [text]
    for split in splitters:
        tokens = [part for token in tokens for part in split(token) if len(part) >= shortest]
    return tokens


def _between(separator: Any, text: str) -> Iterator[str]:
    """As in ONNX Runtime, a separator that matches the empty string takes the character after it."""
    data = text.encode()
    position = 0
    while position < len(data) and (match := separator.search(data, position)):
        start, end = match.span()
        yield data[position:start].decode()
        position = end if end > start else _next_character(data, start)
    yield data[position:].decode()


def _python_tokens(
    pattern: re.Pattern[str] | None, separators: list[re.Pattern[str]], shortest: int, text: str
) -> list[str]:
    def between(text: str, separator: re.Pattern[str]) -> list[str]:
        edges = [0, *(edge for match in separator.finditer(text) for edge in match.span()), len(text)]
        return [text[start:end] for start, end in zip(edges[::2], edges[1::2])]

    tokens = [match[0] for match in pattern.finditer(text)] if pattern else [text]
    for separator in separators:
        tokens = [part for token in tokens for part in between(token, separator)]
    return [token for token in tokens if len(token) >= shortest]
