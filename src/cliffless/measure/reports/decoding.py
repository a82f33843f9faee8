"""Builds records from JSON, checking each value against the type that its dataclass declares."""

import dataclasses
import functools
import types
import typing
from typing import Any, TypeVar

_LARGEST_NUMBER = 1e30  # far above any count of operations, and far below where sums and ratios overflow
_JSON_NAMES = {int: "a whole number", float: "a number", str: "text", bool: "true or false", list: "a list"}
_Record = TypeVar("_Record")


def decode(kind: type[_Record], value: Any) -> _Record:
    """Build a record from its JSON, or raise ValueError naming the place that is wrong. Unknown keys are ignored."""
    return typing.cast(_Record, _decode(kind, value, ""))


def _decode(kind: Any, value: Any, place: str) -> Any:
    if kind is Any or (kind in (int, str, bool) and type(value) is kind):
        return value
    if kind is float and type(value) in (int, float) and abs(value) < _LARGEST_NUMBER:
        return float(value)
    if kind is int and type(value) is float and value.is_integer():  # JSON has one kind of number
        return int(value)
    origin = typing.get_origin(kind) or kind
    arguments = typing.get_args(kind)
    if origin is types.UnionType:  # the only unions are those with None
        return None if value is None else _decode(arguments[0], value, place)
    if origin is list and isinstance(value, list):
        return [_decode(arguments[0], item, f"{place}[{index}]") for index, item in enumerate(value)]
    if origin is dict and isinstance(value, dict):
        return {key: _decode(arguments[1], item, f"{place}[{key[:40]!r}]") for key, item in value.items()}
    if dataclasses.is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        wanted = [(key, hint) for key, hint, required in _fields(kind) if required or key in value]
        return kind(**{key: _decode(hint, value.get(key), f"{place}.{key}") for key, hint in wanted})
    found = {type(None): "missing", list: "a list", dict: "an object"}.get(type(value)) or repr(value)[:40]
    expected = _JSON_NAMES.get(origin, "an object")
    raise ValueError(f"{place.lstrip('.')} is {found}, where {expected} is expected")


@functools.cache
def _fields(kind: Any) -> list[tuple[str, Any, bool]]:
    """Return each field's name and type, and whether it lacks a default."""
    hints = typing.get_type_hints(kind)
    return [
        (each.name, hints[each.name], each.default is each.default_factory is dataclasses.MISSING)
        for each in dataclasses.fields(kind)
    ]
