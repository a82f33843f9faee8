"""Regular expressions for the text steps.

ONNX's dialect is "re2". The dialect "python" serves stored programs that name none, and the patterns that only
Python's `re` can read, such as those that look ahead.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache, partial
from typing import Any

from cliffless.errors import UnsupportedError
from cliffless.runtime.program import Json

# One character of a plain set, or a run of them, as most tokenizers have. Such a pattern means the same to Python's
# `re`, which finds all of its matches in one call. RE2 takes a call for each.
_LITERAL = r"[\w ,;:!'\"/\t\n-]"
_ESCAPE = r"\\[wWdDtn.?!,;:()-]"
_CLASS = r"\[\^?(\w-\w|[\w .,;:?!'\"()]|\\[wdtn])++\]"
_ANY_CHARACTER = re.escape("(?s).")
_SIMPLE = re.compile(rf"({_LITERAL}|{_ESCAPE}|{_CLASS})\+?|{_ANY_CHARACTER}", re.ASCII)


def require_library(events: Iterable[Json]) -> None:
    """Imports RE2 if a program's host steps use it, so that its absence is an error of the load."""
    if any(event["kind"] == "host" and event["attributes"].get("dialect") == "re2" for event in events):
        _re2()


def full_matcher(dialect: str, pattern: str) -> Callable[[str], bool]:
    if dialect == "python":
        return lambda text: re.fullmatch(pattern, text, re.ASCII) is not None
    expression = _compiled(pattern)
    return lambda text: expression.fullmatch(text.encode()) is not None


def tokenizer(dialect: str, pattern: str, separators: list[str], shortest: int) -> Callable[[str], list[str]]:
    """A function that gives a text's tokens of at least `shortest` characters."""
    if dialect == "python":
        return partial(_python_tokens, pattern, separators, shortest)
    if pattern:
        return partial(_matches, pattern, shortest)
    return partial(_parts, separators, shortest)


@cache
def _re2() -> Any:
    try:
        import re2
    except ImportError as error:
        raise UnsupportedError("the model's regular expressions need RE2: run `pip install google-re2`") from error
    return re2


@lru_cache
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


@lru_cache
def _simple(pattern: str) -> re.Pattern[str] | None:
    return re.compile(pattern, re.ASCII) if _SIMPLE.fullmatch(pattern) else None


def _matches(pattern: str, shortest: int, text: str) -> list[str]:
    if simple := _simple(pattern):
        return [token for token in simple.findall(text) if len(token) >= shortest]
    data = text.encode()
    tokens = []
    position = 0
    while position < len(data):
        for match in _compiled(pattern).finditer(data, position):
            start, end = match.span()
            token = data[start:end].decode()
            if len(token) < shortest:  # a longer match may begin inside this one
                position = _next_character(data, start)
                break
            tokens.append(token)
        else:
            break
    return tokens


def _parts(separators: list[str], shortest: int, text: str) -> list[str]:
    tokens = [text]
    for separator in separators:
        simple = _simple(separator)
        split = simple.split if simple else partial(_between, _compiled(separator))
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


def _python_tokens(pattern: str, separators: list[str], shortest: int, text: str) -> list[str]:
    def between(text: str, separator: str) -> list[str]:
        edges = [0, *(edge for match in re.finditer(separator, text, re.ASCII) for edge in match.span()), len(text)]
        return [text[start:end] for start, end in zip(edges[::2], edges[1::2])]

    tokens = [match[0] for match in re.finditer(pattern, text, re.ASCII)] if pattern else [text]
    for separator in separators:
        tokens = [part for token in tokens for part in between(token, separator)]
    return [token for token in tokens if len(token) >= shortest]
