"""Loops that combine many terms into one.

The order of each sum is fixed by its length alone, and long sums go by blocks to stay accurate.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

from cliffless.codegen.function import Function, Variable
from cliffless.codegen.registers import Index, Register, least, split
from cliffless.cpu.kernels.arithmetic import extreme
from cliffless.graph.evaluate import reduction_identity
from cliffless.graph.formula import DType

BLOCK = 256  # terms that are summed apart, before they join the total
CHAINS = 4  # independent vectors of partial results
COMBINE: dict[str, Callable[[Register, Register], Register]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "min": partial(extreme, "min"),
    "max": partial(extreme, "max"),
}


def fold(
    code: Function,
    operation: str,
    start: Register,
    first: Index,
    last: Index,
    step: int,
    term: Callable[[Register], Register],
) -> Register:
    """Combines `start` with `term(index)` for each index in range(first, last, step), lane by lane."""
    combine = COMBINE[operation]
    total = Variable(start)
    with code.loop(first, last, step * BLOCK) as block:
        part = Variable(start.like(reduction_identity(operation, start.dtype)))
        with code.loop(block, least(block + step * BLOCK, last), step) as index:
            part.value = combine(part.value, term(index))
        total.value = combine(total.value, part.value)
    return total.value


def reduce_row(
    code: Function, operation: str, dtype: DType, count: Index, term: Callable[[Register, int], Register]
) -> Register:
    """Combines `term(index, lanes)` over a row of `count` elements into one number."""
    lanes = code.target.lanes(dtype)
    total = code.constant(reduction_identity(operation, dtype), dtype, CHAINS * lanes)
    start: Index = 0
    for wide in (CHAINS * lanes, lanes, 1):
        while total.lanes > wide:
            total = COMBINE[operation](*split(total, 2))
        stop = count // wide * wide
        if not isinstance(stop, int) or stop != start:
            total = fold(code, operation, total, start, stop, wide, partial(_with_lanes, term, wide))
        start = stop
    return total


def _with_lanes(term: Callable[[Register, int], Register], lanes: int, index: Register) -> Register:
    return term(index, lanes)
