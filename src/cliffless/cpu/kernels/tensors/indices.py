"""Checks indices that come from data, and turns them into offsets."""

from __future__ import annotations

import operator

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register, split
from cliffless.cpu.kernels.loops import widths
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph.formula import INT64
from cliffless.graph.sizes import Dim

MOST_INDICES = 1024  # of a chunk, so that their offsets stay in L1
OUT_OF_RANGE = "index {} is out of range for an axis of {}"


def checked_offsets(kernel: Kernel, indices: Pointer, count: Index, room: Dim, size: Dim, stride: Dim) -> Pointer:
    """The offsets of `count` indices into an axis, in scratch of `room`. An index out of range ends the chunk.

    The check is of the copy, since another thread may be writing to the caller's array.
    """
    offsets = kernel.scratch(room, INT64)
    limit = kernel.argument(size)
    step = kernel.size(stride)
    is_single = isinstance(count, int) and count <= 1
    for low, high, wide in widths(count, (1,) if is_single else (2 * kernel.target.lanes(INT64), 1)):
        signs = Variable(kernel.constant(0, INT64, wide))
        with kernel.loop(low, high, wide) as entry:
            index = (indices + entry).load(wide)
            sign = index >> 63
            signs.value |= limit - 1 - (index ^ sign)  # negative unless -size <= index < size
            (offsets + entry).store((index + (sign & limit)) * step)
        with kernel.when(_any_negative(signs.value)):
            kernel.fail(_culprit(kernel, indices, low, high, limit), OUT_OF_RANGE, size)
    return offsets


def _any_negative(vector: Register) -> Register:
    while vector.lanes > 1:
        vector = operator.or_(*split(vector, 2))
    return vector < 0


def _culprit(kernel: Kernel, indices: Pointer, low: Index, high: Index, limit: Register) -> Register:
    """The last index that is out of range."""
    culprit = Variable(limit)
    with kernel.loop(low, high) as entry:
        index = indices[entry]
        culprit.value = (index + limit).within(2 * limit).select(culprit.value, index)
    return culprit.value
