"""Prefetches the pixels that a kernel will need next, a few lines at a time, while it computes on the present ones.

Tensors too large for the cache are otherwise read in bursts, during which nothing is computed.
"""

from __future__ import annotations

import numpy as np

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import INT64, Index, Register, greatest
from cliffless.cpu.kernels.writer import CACHE_LINE, Kernel
from cliffless.graph import sizes
from cliffless.plan.views import View


class Lookahead:
    """Spreads its prefetches over about `ticks` calls of `tick`.

    Where several chunks work on the same pixels, `share` says that this one has parts (first, last) of (total).
    """

    def __init__(self, kernel: Kernel, ticks: Index, share: tuple[Index, Index, Index] = (0, 1, 1)):
        self._kernel = kernel
        self._ticks = greatest(ticks, 1)
        self._share = share
        self._streams: list[tuple[Variable[Pointer], Register]] = []

    def add(self, view: View, first: Register, count: Index) -> None:
        """Adds `count` pixels from number `first`, if the view is large and has no gaps."""
        kernel = self._kernel
        item = view.dtype.itemsize
        large = sizes.less(max(2 * kernel.target.l2_bytes, kernel.target.unaided_bytes), view.count * item)
        if large == 0 or not view.is_dense or view.buffer.constant is not None:
            return
        pixel_bytes = kernel.argument(view.shape[-1] * item)
        start, stop, total = self._share
        part = count * pixel_bytes // total
        step = self._ticks * CACHE_LINE
        lines = kernel.argument(large) * ((part * (stop - start) + (step - 1)) // step)
        self._streams.append((Variable(kernel.hint(view) + (first * pixel_bytes + part * start)), lines))

    def tick(self) -> None:
        for cursor, lines in self._streams:
            cursor.value = _fetch(cursor.value, lines)

    def stored(self) -> tuple[Pointer, int]:
        """The streams as a table, and how many there are, for a routine to `tick_stored`."""
        table = self._kernel.stack(INT64, 2 * len(self._streams) + 1)
        for index, (cursor, lines) in enumerate(self._streams):
            table[2 * index] = cursor.value.address
            table[2 * index + 1] = lines
        return table, len(self._streams)


def tick_count(items: Register, run: int) -> Register:
    """The runs that cover some items. Rounded down it could be 0, and each tick would then fetch a whole share."""
    return (items + (run - 1)) // run


def tick_stored(table: Pointer, streams: int) -> None:
    for index in range(streams):
        cursor = table.function.pointer_to(table[2 * index], np.uint8)
        table[2 * index] = _fetch(cursor, table[2 * index + 1]).address


def _fetch(start: Pointer, lines: Register) -> Pointer:
    """Asks for some lines, and returns their end."""
    with start.function.loop(0, lines * CACHE_LINE, CACHE_LINE) as offset:
        (start + offset).prefetch(level=2)
    return start + lines * CACHE_LINE
