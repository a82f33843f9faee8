"""Converts the inputs and outputs that are not plain arrays of a native type.

A port's `codec` is its type as ONNX Runtime spells it, such as "seq(tensor(float))". Or it is "vocabulary", for
strings that the graph takes as their positions in the port's `keys`.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from cliffless.errors import InputError
from cliffless.runtime.host.objects import Members, keep, keep_strings, members, string_array
from cliffless.runtime.program import Array


class Vocabulary:
    def __init__(self, keys: Sequence[str]):
        self._position_of = {key: position for position, key in enumerate(keys)}.get
        self._missing = repeat(len(keys))

    def positions(self, array: Array) -> Array:
        """Of each string, or the number of keys. Raises `TypeError` for anything but strings."""
        texts = array.ravel().tolist()
        "".join(texts)  # the quickest check of their types
        packed = struct.pack(f"{len(texts)}q", *map(self._position_of, texts, self._missing))
        return np.ndarray(array.shape, np.int64, packed)


def encode(details: Mapping[str, Any], value: Any, objects: list[Any]) -> Array:
    """What the graph takes for a caller's value, or what a port's `Vocabulary` does."""
    try:
        return _encode(details["codec"], value, objects)
    except (TypeError, ValueError, OverflowError) as error:
        expected = "tensor(string)" if details["codec"] == "vocabulary" else details["codec"]
        raise InputError(f"expected {expected}: {error}") from None


def decode(details: Mapping[str, Any], array: Array, objects: list[Any]) -> Any:
    """What the caller gets for a graph's output."""
    return _decode(details["codec"], array, objects)


def _parts(codec: str) -> tuple[str, str]:
    outer, _, inner = codec.partition("(")
    return outer, inner[:-1]


def _types(name: str) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """An element type as the caller has it, and as the graph stores it."""
    if name in ("float", "float16"):
        return np.dtype(np.float32 if name == "float" else np.float16), np.dtype(np.float32)
    if "float" not in name and name.removeprefix("u") not in ("int2", "int4"):
        return np.dtype(name), np.dtype(name)
    import ml_dtypes  # slow to import, and only these types need it

    stored = np.float32 if "float" in name else np.uint8 if name.startswith("u") else np.int8
    spelt = f"{name[:6]}_{name[6:]}" if name.startswith("float") else name
    spelt += {"float8e8m0": "fnu", "float4e2m1": "fn", "float6e2m3": "fn", "float6e3m2": "fn"}.get(name, "")
    return np.dtype(getattr(ml_dtypes, spelt)), np.dtype(stored)


def _encode(codec: str, value: Any, objects: list[Any]) -> Array:
    outer, inner = _parts(codec)
    if outer == "optional":
        if value is None:
            return keep(objects, None)
        content = _encode(inner, value, objects)
        return keep(objects, content) if inner.startswith("tensor") else content
    if outer == "seq":
        if not isinstance(value, list | tuple):
            raise TypeError(f"give a list, not {type(value).__name__}")
        return keep(objects, Members.of([_encode(inner, item, objects) for item in value]))
    if outer == "map":
        return keep(objects, dict(value))
    if inner == "string" or outer == "vocabulary":
        array = np.asarray(value, object)
        if outer == "vocabulary":
            return np.array(_texts(array), object).reshape(array.shape)
        return keep_strings(objects, _texts(array), array.shape)
    given, stored = _types(inner)
    if isinstance(value, np.ndarray) and value.dtype != given:
        raise TypeError(f"got {value.dtype}; convert it with .astype({given.name!r})")
    with np.errstate(invalid="ignore"):
        return np.asarray(value, given).astype(stored)


def _texts(array: Array) -> list[str]:
    texts: list[Any] = array.ravel().tolist()
    if set(map(type, texts)) != {str}:
        if not all(isinstance(text, str | bytes) for text in texts):
            raise TypeError("every element must be str or bytes")
        texts = [text.decode() if isinstance(text, bytes) else str(text) for text in texts]
    return texts


def _decode(codec: str, array: Array, objects: list[Any]) -> Any:
    outer, inner = _parts(codec)
    if outer == "optional":
        content = objects[array.item()]
        return None if content is None else _decode(inner, content if inner.startswith("tensor") else array, objects)
    if outer == "seq":
        return [_decode(inner, item, objects) for item in members(objects, array).arrays()]
    if outer == "map":
        return objects[array.item()]
    with np.errstate(invalid="ignore", over="ignore"):
        return string_array(objects, array) if inner == "string" else array.astype(_types(inner)[0])
