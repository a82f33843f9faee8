"""Sequences, optionals and maps."""

from __future__ import annotations

from typing import Any

import numpy as np

from cliffless.errors import InputError
from cliffless.runtime.host.objects import Members, Objects, keep, members
from cliffless.runtime.program import Array


def _position(position: Array, length: int, *, may_append: bool = False) -> int:
    index = int(position.item())
    if not -length <= index < length + may_append:
        raise InputError(f"position {index} is out of range for a sequence of {length}")
    return index + length if index < 0 else index


def sequence_construct(objects: Objects, *arrays: Array) -> Array:
    return keep(objects, Members.of(array.copy() for array in arrays))


def sequence_insert(objects: Objects, handle: Array, array: Array, position: Array | None = None) -> Array:
    shared, length = sequence = members(objects, handle)
    index = length if position is None else _position(position, length, may_append=True)
    shared = shared if index == len(shared) else sequence.arrays()
    shared.insert(index, array.copy())
    return keep(objects, Members(shared, length + 1))


def sequence_erase(objects: Objects, handle: Array, position: Array) -> Array:
    arrays = members(objects, handle).arrays()
    del arrays[_position(position, len(arrays))]
    return keep(objects, Members.of(arrays))


def sequence_length(objects: Objects, handle: Array) -> Array:
    return np.array(members(objects, handle).length, np.int64)


def _of_rank(array: Array, rank: int) -> Array:
    if array.ndim != rank:
        raise InputError(f"expected a tensor of {rank} axes, as the model declares, got one of {list(array.shape)}")
    return array


def sequence_at(objects: Objects, handle: Array, position: Array, *, rank: int) -> Array:
    sequence = members(objects, handle)
    return _of_rank(sequence.shared[_position(position, sequence.length)], rank)


def sequence_concat(objects: Objects, handle: Array, *, axis: int, stack: bool, rank: int) -> Array:
    arrays = [_of_rank(array, rank) for array in members(objects, handle).arrays()]
    return np.stack(arrays, axis) if stack else np.concatenate(arrays, axis)


def sequence_split(objects: Objects, x: Array, lengths: Array, *, axis: int, squeeze: bool) -> Array:
    """`lengths` is each part's length, or a scalar for all but a shorter last one."""
    size = x.shape[axis]
    if (lengths.sum() != size or (lengths < 0).any()) if lengths.ndim else lengths < 1:
        raise InputError(f"cannot split an axis of {size} into parts of {lengths.tolist()}")
    starts = np.cumsum(lengths) - lengths if lengths.ndim else np.arange(0, size, int(lengths))
    parts = np.split(x.copy(), starts, axis)[1:]
    return keep(objects, Members.of(part.squeeze(axis) if squeeze else part for part in parts))


def optional_wrap(objects: Objects, array: Array | None = None) -> Array:
    return keep(objects, None if array is None else array.copy())


def optional_has(objects: Objects, handle: Array) -> Array:
    return np.array(objects[handle.item()] is not None)


def optional_get(objects: Objects, handle: Array, *, rank: int | None) -> Array:
    """`rank` is None where the content is a sequence."""
    content = objects[handle.item()]
    if content is None:
        raise InputError("the optional is empty")
    return handle.copy() if rank is None else _of_rank(content, rank)


def zip_map(objects: Objects, rows: Array, *, keys: list[Any]) -> Array:
    return keep(objects, Members.of(keep(objects, dict(zip(keys, row))) for row in rows.tolist()))
