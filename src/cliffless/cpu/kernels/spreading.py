"""Cuts a product's rows finer where a call has more threads than the cache's blocks would keep busy."""

from __future__ import annotations

from cliffless.graph import sizes
from cliffless.graph.sizes import Dim
from cliffless.plan.steps import THREADS

_FEW_THREADS = 2  # which stealing keeps level, however the work is cut
_LEAST_CYCLES = 1500  # of a chunk: about ten times what it costs to claim and start one


def spread_blocks(total: Dim, size: Dim, across: Dim, cycles_each: Dim, least: Dim = 1) -> tuple[Dim, Dim]:
    """(size, count) of blocks of `total` rows, each of which makes `across` chunks.

    Blocks of `size` are shortened until their chunks fill the threads' last round. They are shortened no further,
    since each block is one more pass over the weights. A block keeps at least `least` rows, and enough of them to be
    worth a chunk, where one row of one chunk takes `cycles_each`.
    """
    across = sizes.maximum(across, 1)
    count = sizes.ceil_divide(total, size)
    places = sizes.round_up(count * across, THREADS)
    # With three blocks or more, the places that are left over are at most a quarter.
    leaves_many = sizes.less(4 * (places - places % across), 3 * places)
    wanted = sizes.select(leaves_many, sizes.round_up(3 * across, THREADS), places) // across
    shortest = sizes.maximum(_LEAST_CYCLES // sizes.maximum(cycles_each, 1), sizes.maximum(least, 1))
    shortened = sizes.clamp(sizes.ceil_divide(total, sizes.maximum(wanted, 1)), shortest, size)
    size = sizes.select(sizes.less(_FEW_THREADS, THREADS), shortened, size)
    return size, sizes.ceil_divide(total, size)
