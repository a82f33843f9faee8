"""Decides which of a binding's buffers a program may write as it runs, by how they overlap."""

from __future__ import annotations

import itertools
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from cliffless.errors import InputError
from cliffless.runtime.native import data_address
from cliffless.runtime.program import Array, Json

Bound: TypeAlias = Mapping[int, Array]  # buffers, by the index of their output
Extent: TypeAlias = tuple[int, int]  # the first byte's address, and the one after the last


def _extent(array: Array) -> Extent:
    start = data_address(array)
    if array.flags.c_contiguous:
        return start, start + array.nbytes
    # NumPy's `byte_bounds` does this, but has no name that both NumPy 1 and 2 know.
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides)]
    backwards = sum(reach for reach in reaches if reach < 0)
    forwards = sum(reach for reach in reaches if reach > 0)
    return start + backwards, start + forwards + array.itemsize


def _suits(buffer: Array, port: Json) -> bool:
    flags = buffer.flags
    return flags.c_contiguous and flags.aligned and buffer.dtype == port["dtype"] and "codec" not in port["details"]


def refuse_overlaps(extents: Mapping[int, Extent], outputs: Sequence[Json]) -> None:
    for lower, higher in itertools.pairwise(sorted(extents, key=extents.__getitem__)):
        if extents[lower][1] > extents[higher][0]:
            names = " and ".join(repr(outputs[index]["name"]) for index in (lower, higher))
            raise InputError(f"the outputs {names} are bound to overlapping memory; give each a buffer of its own")


def written_directly(bound: Bound, outputs: Sequence[Json], inputs: Sequence[Array]) -> Bound:
    """The buffers that overlap no input, or only the one that their output updates in place."""
    extents = {index: _extent(buffer) for index, buffer in bound.items() if buffer.size}
    refuse_overlaps(extents, outputs)
    read = [_extent(array) for array in inputs if array.size]
    starts = sorted(start for start, _ in read)
    ends = sorted(end for _, end in read)

    def is_free(index: int) -> bool:
        start, end = extents[index]
        overlapping = bisect_left(starts, end) - bisect_left(ends, start + 1)
        if overlapping != 1 or "updates" not in outputs[index]:
            return overlapping == 0
        past = inputs[outputs[index]["updates"]]
        return data_address(past) == start and past.shape == bound[index].shape

    return {index: bound[index] for index in extents if _suits(bound[index], outputs[index]) and is_free(index)}
