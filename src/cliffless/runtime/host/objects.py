"""How Python objects are kept behind the int64 handles that a graph carries.

A tensor of strings has a handle for each. A sequence or a map has one. An optional holding a tensor has a
handle to that array; any other optional is the handle of its content; an empty one is a handle to None.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from cliffless.errors import InputError
from cliffless.runtime.program import Array

Objects = list[Any]
Prepared = Callable[..., Array]  # a step that has done, at load, all that depends on its attributes alone


class Members(NamedTuple):
    """A sequence: the start of a list, which longer sequences share so that appending in a loop is linear."""

    shared: list[Array]
    length: int

    @classmethod
    def of(cls, arrays: Iterable[Array]) -> Members:
        shared = list(arrays)
        return cls(shared, len(shared))

    def arrays(self) -> list[Array]:
        return self.shared[: self.length]


def keep(objects: Objects, item: object) -> Array:
    objects.append(item)
    return np.array(len(objects) - 1, np.int64)


def members(objects: Objects, handle: Array) -> Members:
    sequence = objects[handle.item()]
    if not isinstance(sequence, Members):
        raise InputError(f"expected a sequence, got {'an empty optional' if sequence is None else 'another value'}")
    return sequence


def keep_strings(objects: Objects, texts: Iterable[str], shape: tuple[int, ...] = (-1,)) -> Array:
    start = len(objects)
    objects.extend(texts)
    return np.arange(start, len(objects), dtype=np.int64).reshape(shape)


def string_list(objects: Objects, handles: Array) -> list[str]:
    """The texts, flattened."""
    places = handles.ravel().tolist()
    if len(places) < 2:  # `itemgetter` gives a tuple only of more
        return [objects[place] for place in places]
    return list(itemgetter(*places)(objects))


def string_array(objects: Objects, handles: Array) -> Array:
    return np.fromiter(string_list(objects, handles), object, handles.size).reshape(handles.shape)
