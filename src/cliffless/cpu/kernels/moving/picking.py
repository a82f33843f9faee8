"""The routine that copies runs of bytes from listed offsets. It has a loop for each class of length."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np

from cliffless.codegen.function import Function, Routine
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import INT64, Index
from cliffless.codegen.targets import Target
from cliffless.cpu.kernels.loops import overlapping, widths
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim

_WORDS = (1, 2, 4, 8)  # the bytes of a run that is a single element


class Picks(NamedTuple):
    """Each of `slabs` slabs takes `rows` runs, from the same offsets. All is in bytes."""

    destination: Pointer
    source: Pointer
    offsets: Pointer
    rows: Index
    run: Index
    pitch: Index  # from one run of the destination to the next
    slabs: Index
    destination_slab: Index
    source_slab: Index


def pick(code: Function, picks: Picks, run: Dim, itemsize: int) -> None:
    """Calls a routine that has loops for the lengths that `run`, a multiple of `itemsize`, may have."""
    low, high = sizes.bounds(run)
    widest = code.target.vector_bytes
    words = tuple(word for word in _WORDS if max(low, itemsize) <= word <= high)
    powers = (1 << power for power in range(widest.bit_length()))
    halves = tuple(half for half in powers if itemsize <= half <= high and low <= 2 * half)
    code.call_routine(_picker(code.target, words, halves, high > 2 * widest), *picks)


def fill_elements(code: Function, destination: Pointer, count: Index, place: Callable[[Index], Pointer]) -> None:
    """destination[i] is the element at `place(i)`. Storing whole vectors keeps loads from waiting on stores."""
    for low, high, wide in widths(count, (code.target.lanes(destination.dtype), 1)):
        with code.loop(low, high, wide) as first:
            vector = code.constant(0, destination.dtype, wide)
            for lane in range(wide):
                vector = vector.with_lane(lane, place(first + lane).load())
            (destination + first).store(vector)


@cache
def _picker(target: Target, words: tuple[int, ...], halves: tuple[int, ...], has_long_runs: bool) -> Routine:
    code = Function("pick", target, len(Picks._fields))
    destination, source, offsets, *numbers = code.parameters
    starts = code.pointer_to(destination, np.uint8), code.pointer_to(source, np.uint8)
    picks = Picks(*starts, code.pointer_to(offsets, INT64), *numbers)
    run = code.index(picks.run)
    with code.when(run.equals(0)):
        code.return_value()
    for word in words:
        with code.when(run.equals(word) & run.equals(picks.pitch)):
            _pick_words(code, picks, word)
            code.return_value()
    for half in halves:  # a short run is two moves that overlap
        with code.when(run <= 2 * half):
            with _each_run(code, picks) as (result, picked):
                for start in (0, run - half):
                    (result + start).store((picked + start).load(half))
            code.return_value()
    if has_long_runs:
        step = 2 * target.vector_bytes
        with _each_run(code, picks) as (result, picked), overlapping(code, run, step) as start:
            (result + start).store((picked + start).load(step))
    return code.finish()


def _pick_words(code: Function, picks: Picks, word: int) -> None:
    dtype = np.dtype(f"u{word}")
    with _each_slab(code, picks) as (results, slab):
        fill_elements(code, results.as_type(dtype), picks.rows, lambda row: (slab + picks.offsets[row]).as_type(dtype))


@contextmanager
def _each_slab(code: Function, picks: Picks) -> Iterator[tuple[Pointer, Pointer]]:
    with code.loop(0, picks.slabs) as slab:
        yield picks.destination + slab * picks.destination_slab, picks.source + slab * picks.source_slab


@contextmanager
def _each_run(code: Function, picks: Picks) -> Iterator[tuple[Pointer, Pointer]]:
    with _each_slab(code, picks) as (results, slab), code.loop(0, picks.rows) as row:
        yield results + row * picks.pitch, slab + picks.offsets[row]
