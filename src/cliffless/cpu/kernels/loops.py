"""Loops that cover a count by runs, panels or vectors, with a separate body for what is left over."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cliffless.codegen.function import Function
from cliffless.codegen.registers import Index, Register, greatest


def tall_count(count: int, size: int) -> int:
    """How many runs of `size` to take, so that runs of `size - 1` cover the rest exactly if they can."""
    tall, rest = divmod(count, size)
    missing = size - 1 - rest  # to make the rest a short run, this many tall runs each give up an item
    return tall - missing if rest and missing <= tall else tall


def end_of_tall_runs(count: Register, size: int) -> Register:
    """The items that the runs of `tall_count` cover."""
    tall = count // size
    missing = size - 1 - (count - tall * size)
    return ((missing < size - 1) & (missing <= tall)).select(tall - missing, tall) * size


def runs(code: Function, count: Register, size: int, *leftovers: int) -> Iterator[tuple[Register, int, bool]]:
    """Emits loops that cover `count` items, yielding (start, length, may overshoot) for the body of each.

    Runs are `size` or `size - 1` long, as `tall_count` shares them out. Any count from (size - 1) * (size - 2) up is a
    sum of those. What a smaller count leaves over goes in runs that may pass its end. Their lengths are `leftovers`,
    in falling order, and each serves while more is left than the next would cover.
    """
    position = end_of_tall_runs(count, size)
    with code.loop(0, position, size) as start:
        yield start, size, False
    if size - 1 > leftovers[0]:
        end = position + (count - position) // (size - 1) * (size - 1)
        with code.loop(position, end, size - 1) as start:
            yield start, size - 1, False
        position = end
    for length, following in zip(leftovers, (*leftovers[1:], 0)):
        with code.loop(position, count - following, length) as start:
            yield start, length, length > 1
        if following:
            position += (greatest(count - following - position, 0) + (length - 1)) // length * length


def panels(
    code: Function, start: Index, stop: Index, columns: Index, width: int, full: Index | None = None
) -> Iterator[tuple[Register, Index]]:
    """Emits a loop over panels, yielding (panel, its columns) for the body of the full ones, then of a partial one.

    A kernel that takes the number of `full` ones as an argument has only the last one's width built in.
    """
    full = columns // width if full is None else full
    if not isinstance(full, int) or full:
        with code.loop(start, code.index(stop).at_most(full)) as panel:
            yield panel, width
    rest = columns % width
    if not isinstance(rest, int) or rest:
        with code.when(code.index(stop) > full):
            yield code.index(full), rest


def lane_counts(columns: Index, vectors: int, lanes: int) -> list[Index | None]:
    """For each vector that holds any of `columns`, how many of its lanes do, or None for all."""
    if isinstance(columns, Register):
        return [greatest(columns - vector * lanes, 0) for vector in range(vectors)]
    return [None if rest >= lanes else rest for rest in range(columns, 0, -lanes)]


def vectors(code: Function, channels: Index, lanes: int) -> Iterator[tuple[Register, Index | None]]:
    """Emits a loop over channels, yielding (first channel, lanes in use or None for all) for each body."""
    whole = channels // lanes * lanes
    if not isinstance(whole, int) or whole:
        with code.loop(0, whole, lanes) as channel:
            yield channel, None
    rest = channels - whole
    if isinstance(rest, Register):
        with code.when(rest > 0):
            yield code.index(whole), rest
    elif rest:
        yield code.index(whole), rest


def widths(count: Index, steps: Sequence[int]) -> Iterator[tuple[Index, Index, int]]:
    """(start, stop, step) of loops that cover `count` elements by ever smaller steps, less those known to be empty."""
    start: Index = 0
    for position, step in enumerate(steps):
        divides_earlier = all(earlier % step == 0 for earlier in steps[:position])
        stop = count // step * step if divides_earlier else start + (count - start) // step * step
        if not isinstance(stop, int) or stop != start:
            yield start, stop, step
        start = stop


def row_vectors(
    code: Function, start: Index, stop: Index, lanes: int, narrowest: int, unrolled: int = 4
) -> Iterator[tuple[Index, int, Index | None]]:
    """Emits loops over a row, yielding (column, lanes, lanes in use or None for all) for each body.

    They take several vectors at a time, then single ones, then what is left. `narrowest` is the bytes of an element.
    """
    for wide in sorted({unrolled * lanes, lanes}, reverse=True) if lanes > 1 else (1,):
        end = start + (stop - start) // wide * wide
        if not isinstance(end, int) or end != start:
            with code.loop(start, end, wide) as column:
                yield column, wide, None
        start = end
    if lanes == 1:
        return
    rest = stop - start
    if isinstance(rest, int):
        if rest:
            yield (start, lanes, rest) if rest > 1 else (start, 1, None)
    elif code.target.vector_bytes >= (32 if narrowest >= 4 else 64):  # AVX2 masks only whole words, and AVX-512 any
        with code.when(rest > 0):
            yield start, lanes, rest
    else:
        with code.loop(start, stop) as column:
            yield column, 1, None


@contextmanager
def overlapping(code: Function, count: Register, step: int) -> Iterator[Register]:
    """Covers at least `step` items in whole steps. The last is moved back, and so overlaps the one before."""
    with code.loop(0, count, step) as start:
        yield start.at_most(count - step)
