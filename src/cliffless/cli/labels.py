"""Reads a file of class names, in the forms that models are published with."""

from __future__ import annotations

import ast
import csv
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from cliffless.errors import InputError

MOST_CHARACTERS = 2**24
# What a table's columns, or the fields of JSON objects, are called. The first that is there counts.
NAME_HEADINGS = ("displayname", "classname", "categoryname", "name", "labelname", "label", "class", "category")
_NUMBER_HEADINGS = ("index", "idx", "classindex", "classid", "labelid", "id", "number", "label", "class", "")
LIST_KEYS = ("id2label", "label2id", "labels", "names", "classnames", "classes", "categories")
_MOST_TITLE_LINES = 5

_JSON_START = re.compile(r"""\s*(\{\s*["'\d}]|\[\s*(["'{\[\]]|\d+\s*,))""")
_COMMENT = re.compile(r"(#|//) .*|```\w*\s*")
_NUMBER = re.compile(r"\d{1,9}")
_ANY_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][+-]?\d+)?")
_NUMBER_FIRST = re.compile(
    r"""
    ["'\[]? (?P<number>\d{1,9}) (\.0(?=[,;\t]))? ["'\]]?    # 7, "7", [7], or 7.0 from a column of floats
    (?P<gap> \s*[:,;=|] | [.)]\s | \s+-\s | \s )
    \s* (?P<name>.*)
    """,
    re.VERBOSE,
)
_NUMBER_LAST = re.compile(r"""(?P<name>.+)(?P<gap>[:,;=|\t]) ?"?(?P<number>\d{1,9})(\.0)?"?""")
_SYNSET = re.compile(r"n\d{8}[\s,;:]+(?=\S)")
_QUOTED = re.compile(r"""(["'])(.*)\1""")


@dataclass(frozen=True)
class Labels:
    """Names by position, from 0. A file that numbers its names may leave some positions out."""

    file: Path
    names: dict[int, str]
    with_blank_lines: dict[int, str] | None = None  # the positions if a blank line is a class without a name


class _Entry(NamedTuple):
    number: int
    name: str
    place: str  # for errors, as in "line 3"


def read_labels(file: Path) -> Labels:
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        text = stream.read(MOST_CHARACTERS + 1)
    try:
        return _parse(file, text)
    except (InputError, csv.Error) as error:
        raise InputError(f"--labels {file}: {error}") from error


def plain_word(text: str) -> str:
    """Only the letters and digits, in lower case, so that `Class ID` and `class_id` are equal."""
    return re.sub(r"[\W_]", "", text).lower()


def _parse(file: Path, text: str) -> Labels:
    if "\0" in text:
        raise InputError("expected text in UTF-8, but this is UTF-16 or binary. Save it as UTF-8")
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"it is past the limit of {MOST_CHARACTERS:,} characters")
    numbered = enumerate(text.rstrip().split("\n"), 1)
    lines = {number: line.strip() for number, line in numbered if not _COMMENT.fullmatch(line)}
    if _JSON_START.match(content := "\n".join(lines.values())):
        return Labels(file, _by_position(_from_json(_load_json(content))))
    filled = {number: line for number, line in lines.items() if line}
    if entries := _from_table(filled) or _from_numbered_lines(filled):
        return Labels(file, _by_position(entries))
    if len(filled) == 1:
        return Labels(file, _by_position(_in_order(next(csv.reader(filled.values(), skipinitialspace=True)))))
    names = _by_position(_in_order(filled.values()))
    return Labels(file, names, _by_position(_in_order(lines.values())) if filled != lines else None)


def _in_order(names: Iterable[str]) -> list[_Entry]:
    return [_Entry(position, name, f"item {position + 1}") for position, name in enumerate(names)]


def _by_position(entries: Sequence[_Entry]) -> dict[int, str]:
    if not entries:
        raise InputError("it holds no names")
    numbered: dict[int, _Entry] = {}
    for entry in entries:
        earlier = numbered.setdefault(entry.number, entry)
        if earlier.name != entry.name:
            raise InputError(
                f"class {entry.number} is both {earlier.name!r} ({earlier.place}) and {entry.name!r} ({entry.place})"
            )
    first = 1 if min(numbered) == 1 else 0
    return {number - first: _bare(entry.name) for number, entry in numbered.items()}


def _bare(name: str) -> str:
    """Without quotes around it, a separator after it, or WordNet's synset before it, as in `n01440764 tench`."""
    name = name.strip().rstrip(",;") or name.strip()
    if synset := _SYNSET.match(name):
        name = name[synset.end() :]
    quoted = _QUOTED.fullmatch(name)
    return quoted[2].replace('""', '"') if quoted else name


def _from_numbered_lines(lines: dict[int, str]) -> list[_Entry] | None:
    for pattern in _NUMBER_FIRST, _NUMBER_LAST:
        matches = {number: match for number, line in lines.items() if (match := pattern.fullmatch(line))}
        if 2 * len(matches) <= len(lines) or _numbers_belong_to_names(list(matches.values())):
            continue
        first = min(matches)  # what comes before it is a title or a header
        for number, line in lines.items():
            if number > first and number not in matches and line.strip(",;"):
                raise InputError(f"most lines have a number and a name, but line {number} is {line[:80]!r}")
        return [_Entry(int(match["number"]), match["name"], f"line {number}") for number, match in matches.items()]
    return None


def _numbers_belong_to_names(matches: Sequence[re.Match[str]]) -> bool:
    """As in `20 km/h` and `30 km/h`, which do not count from the start, or `1 star`, `2 stars` and `3 stars`."""
    numbers = [int(match["number"]) for match in matches]
    if min(numbers) > 1:
        return True
    if any(match["gap"] != " " for match in matches):
        return False
    are_far_apart = min(numbers) == 1 and max(numbers) > 2 * len(numbers)
    words = {match["name"].removesuffix("s") for match in matches}
    return are_far_apart or 2 * len(words) <= len(matches)


def _from_table(lines: dict[int, str]) -> list[_Entry] | None:
    """CSV whose header says which column has the names."""
    for start, line in list(lines.items())[:_MOST_TITLE_LINES]:
        for delimiter in ",;\t":
            headings = [plain_word(cell) for cell in _cells(line, delimiter)]
            if _is_header(headings) and len(lines) > 1:
                rows = {number: _cells(row, delimiter) for number, row in lines.items() if number > start}
                records = {
                    f"line {number}": _record(headings, cells, delimiter, number)
                    for number, cells in rows.items()
                    if any(cells)
                }
                return _from_records(records)
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter))


def _is_header(headings: Sequence[str]) -> bool:
    """A row such as `3,label` is no header, but a class of that name."""
    has_names = any(heading in NAME_HEADINGS for heading in headings)
    return len(headings) > 1 and has_names and not any(map(_NUMBER.fullmatch, headings))


def _record(headings: Sequence[str], cells: Sequence[str], delimiter: str, line: int) -> dict[str, str]:
    last = len(headings) - 1
    if len(cells) > len(headings) and headings[last] in NAME_HEADINGS:  # a name has commas, and no quotes
        cells = [*cells[:last], delimiter.join(cells[last:])]
    if len(cells) != len(headings):
        raise InputError(f"the header has {len(headings)} columns, but line {line} has {len(cells)}")
    return dict(zip(headings, cells))


def _from_records(records: dict[str, dict[str, Any]]) -> list[_Entry]:
    """Rows of a table or JSON objects, by their place. Without a column of numbers, their order counts."""

    def column(heading: str) -> list[str] | None:
        is_complete = all(heading in record for record in records.values())
        return [str(record[heading]).strip() for record in records.values()] if is_complete else None

    # `label` and `class` may hold either, so words are preferred as names.
    candidates = sorted(filter(None, map(column, NAME_HEADINGS)), key=_are_mostly_numbers)
    if not candidates:
        raise InputError("expected a field such as `name` or `label` in each of its entries")
    names = candidates[0]
    for numbers in filter(None, map(column, _NUMBER_HEADINGS)):
        if numbers != names and _are_mostly_numbers(numbers):
            return [
                _Entry(_class_number(cell, place), name, place) for cell, name, place in zip(numbers, names, records)
            ]
    return _in_order(names)


def _are_mostly_numbers(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(_ANY_NUMBER.fullmatch(cell)) for cell in cells) > len(cells)


def _class_number(cell: str, place: str) -> int:
    if not _NUMBER.fullmatch(digits := cell.removesuffix(".0")):
        raise InputError(f"expected a class's number in {place}, got {cell[:80]!r}")
    return int(digits)


def _load_json(text: str) -> object:
    try:
        return json.loads(text, object_pairs_hook=_without_repeated_keys)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        try:  # ImageNet's names are often passed around as Python prints a dict
            return ast.literal_eval(text.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise InputError(f"it starts as JSON does, but is cut off or damaged: {error}") from error


def _without_repeated_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    merged: dict[str, object] = {}
    for key, value in pairs:
        if merged.setdefault(key, value) != value:
            raise InputError(f"the key {key!r} appears twice, with different values")
    return merged


def _from_json(data: object) -> list[_Entry]:
    if isinstance(data, list) and all(isinstance(item, dict) for item in data) and data:
        return _from_records({f"item {count}": _fields(item) for count, item in enumerate(data, 1)})
    if isinstance(data, list) and all(isinstance(item, list) and len(item) == 2 for item in data):
        data = _without_repeated_keys([(str(key), value) for key, value in data])
    if isinstance(data, list):
        return _in_order(map(_json_name, data))
    if not isinstance(data, dict):
        raise InputError("expected a JSON list or map")
    fields = _fields(data)
    for key in LIST_KEYS:
        if isinstance(fields.get(key), list | dict):
            return _from_json(fields[key])
    has_number_values = all(isinstance(value, int) for value in data.values())  # as for digits: {"7": 0, "3": 1}
    if all(_NUMBER.fullmatch(str(key)) for key in data) and not has_number_values:
        return [_Entry(int(key), _json_name(name), f"key {key!r}") for key, name in data.items()]
    if all(_NUMBER.fullmatch(str(value)) for value in data.values()):
        return [_Entry(int(number), str(name), f"key {name!r}") for name, number in data.items()]
    raise InputError("expected a map from numbers to names, from names to numbers, or with `id2label` in it")


def _fields(record: dict[Any, Any]) -> dict[str, Any]:
    return {plain_word(str(key)): value for key, value in record.items()}


def _json_name(value: object) -> str:
    """Keras gives a class as a list of its synset and its name."""
    if isinstance(value, list) and all(isinstance(part, str) for part in value):
        return ", ".join(value)
    if not isinstance(value, str | int | None):
        raise InputError(f"expected a class's name, got {str(value)[:80]}")
    return "" if value is None else str(value)
