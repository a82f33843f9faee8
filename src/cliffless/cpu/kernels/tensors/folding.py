"""Loops that combine many terms into one.

The order of each sum is fixed by its length alone, and long sums go by blocks to stay accurate.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from cliffless.codegen.function import Function, Variable
from cliffless.codegen.registers import Index, Register, least, split
from cliffless.cpu.kernels.arithmetic import extreme
from cliffless.cpu.kernels.loops import vectors
from cliffless.graph.evaluate import reduction_identity
from cliffless.graph.formula import DType

BLOCK = 256  # terms that are summed apart, before they join the total
CHAINS = 4  # independent vectors of partial results
COMBINE: dict[str, Callable[[Register, Register], Register]] = {
    "sum": operator.add,
    "prod": operator.mul,
    "min": partial(extreme, "min"),
    "max": partial(extreme, "max"),
    "fmax": Register.at_least,  # passes over NaN, and takes one instruction
}
RowTerm = Callable[[Register, int, Index | None], Register]  # (index, lanes, how many of them are real or None for all)


def identity(code: Function, operation: str, dtype: DType, lanes: int) -> Register:
    return code.constant(reduction_identity(operation, dtype), dtype, lanes)


def only_real(operation: str, vector: Register, real: Index | None) -> Register:
    """`vector`, with the operation's identity in the lanes from `real` on."""
    if real is None:
        return vector
    code = vector.function
    is_real = code.vector(range(vector.lanes), np.int32) < code.index(real).to(np.int32)
    return is_real.select(vector, identity(code, operation, vector.dtype, vector.lanes))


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
    if operation != "sum" or start.dtype.kind != "f":
        with code.loop(first, last, step) as index:
            total.value = combine(total.value, term(index))
        return total.value
    with code.loop(first, last, step * BLOCK) as block:
        part = Variable(start.like(0))
        with code.loop(block, least(block + step * BLOCK, last), step) as index:
            part.value += term(index)
        total.value += part.value
    return total.value


def _halved(operation: str, vector: Register, lanes: int) -> Register:
    while vector.lanes > lanes:
        vector = COMBINE[operation](*split(vector, 2))
    return vector


def reduce_row(code: Function, operation: str, dtype: DType, count: Index, term: RowTerm) -> Register:
    """Combines the terms of a row of `count` elements into one number."""
    lanes = code.target.lanes(dtype)
    wide = CHAINS * lanes
    bulk = count // wide * wide
    total = Variable(identity(code, operation, dtype, lanes))
    if isinstance(bulk, Register) or bulk:
        with code.when(code.index(bulk) > 0):
            nothing = identity(code, operation, dtype, wide)
            chains = fold(code, operation, nothing, 0, bulk, wide, lambda index: term(index, wide, None))
            total.value = _halved(operation, chains, lanes)
    for index, real in vectors(code, count - bulk, lanes):
        total.value = COMBINE[operation](total.value, only_real(operation, term(index + bulk, lanes, real), real))
    return _halved(operation, total.value, 1)
