"""Cuts a step's work into chunks for the threads."""

from __future__ import annotations

from cliffless.graph import sizes
from cliffless.graph.sizes import Dim
from cliffless.plan.steps import THREADS

_CHUNK_CYCLES = 12_000  # about four microseconds: long beside a claim, and short beside a step


def per_chunk(cycles_each: Dim) -> Dim:
    """How many items of this cost make a chunk. Results must not depend on it, since it varies with the threads."""
    cycles = sizes.select(sizes.equal(THREADS, 1), 8 * _CHUNK_CYCLES, _CHUNK_CYCLES)
    return sizes.maximum(cycles // sizes.maximum(cycles_each, 1), 1)


def per_chunk_among(count: Dim, cycles_each: Dim) -> Dim:
    """`per_chunk`, or down to a quarter of it where `count` items would otherwise not give each thread two chunks.

    What fits one chunk stays in one, since it is not worth waking a worker for.
    """
    usual = per_chunk(cycles_each)
    finer = sizes.clamp(count // (2 * THREADS), sizes.ceil_divide(usual, 4), usual)
    return sizes.select(sizes.less(usual, count), finer, usual)


def even_blocks(total: Dim, most: Dim, multiple: int = 1) -> tuple[Dim, Dim]:
    """(size, count) of the fewest blocks of about `most` items, made as equal as `multiple` allows."""
    count = sizes.maximum(sizes.ceil_divide(total, sizes.maximum(most, 1)), 1)
    size = sizes.maximum(sizes.round_up(sizes.ceil_divide(total, count), multiple), 1)
    return size, sizes.ceil_divide(total, size)


def even_chunks(count: Dim, cycles_each: Dim) -> tuple[Dim, Dim]:
    """(items in each, count) of the chunks for `count` items of this cost."""
    return even_blocks(count, per_chunk_among(count, cycles_each))


def shared_blocks(total: Dim, most: Dim, multiple: int = 1) -> tuple[Dim, Dim]:
    """`even_blocks` in a number that divides among the threads, for blocks too long for stealing to even out."""
    count = sizes.ceil_divide(total, sizes.maximum(most, 1) * THREADS) * THREADS
    return even_blocks(total, sizes.ceil_divide(total, count), multiple)
