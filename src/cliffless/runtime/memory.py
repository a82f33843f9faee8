"""The memory that calls work in."""

from __future__ import annotations

import mmap
import os
from contextlib import suppress

from cliffless.errors import InputError
from cliffless.runtime.environment import whole_number
from cliffless.runtime.native import address_of, private_memory

HUGE_PAGE = 2 * 2**20


def prefer_huge_pages(memory: mmap.mmap) -> None:
    with suppress(OSError):  # a kernel built without them
        memory.madvise(mmap.MADV_HUGEPAGE)


def memory_limit() -> int:
    """The most bytes that one call may use: `$CLIFFLESS_MEMORY_LIMIT`, or else the machine's memory."""
    return whole_number("CLIFFLESS_MEMORY_LIMIT", os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE)


class Blocks:
    """One context's arena and its other blocks. They only grow, and keep their pages when they do."""

    def __init__(self, limit: int):
        self._limit = limit
        self._by_address: dict[int, mmap.mmap] = {}
        self.total = 0

    def check_room(self, more: int) -> None:
        if self.total + more > self._limit:
            raise InputError(
                f"these inputs need {self.total + more:,} bytes of memory, past the limit of {self._limit:,}:"
                " use smaller ones, or raise CLIFFLESS_MEMORY_LIMIT"
            )

    def grow(self, address: int, needed: int) -> tuple[int, int]:
        """Returns the block's new address and capacity. An address of 0 asks for a new block."""
        block = self._by_address.get(address)
        before = len(block) if block else 0
        self.check_room(needed - before)
        unit = HUGE_PAGE if needed > HUGE_PAGE // 2 else mmap.PAGESIZE
        size = -(-max(needed, 1) // unit) * unit
        try:
            if block is None:
                block = private_memory(size)
            else:
                block.resize(size)
        except OSError as error:
            raise InputError(f"these inputs need {needed:,} bytes of memory, and the system refused them") from error
        if unit == HUGE_PAGE:
            prefer_huge_pages(block)
        self._by_address.pop(address, None)
        address = address_of(block)
        self._by_address[address] = block
        self.total += size - before
        return address, size

    def touch(self) -> None:
        """Takes the page faults now, so that no call has to."""
        for block in self._by_address.values():
            block[:: mmap.PAGESIZE] = bytes(len(block) // mmap.PAGESIZE)
