"""The memory that calls work in, and its limit."""

from __future__ import annotations

from cliffless.errors import InputError
from cliffless.runtime.device import Device, Memory
from cliffless.runtime.environment import whole_number

MOST_PREPARED_BYTES = 2**30  # a larger arena for the nominal shapes is taken for a wild guess
CALLS_IN_PERIOD = 100  # memory that a whole period of calls has not needed is given back
KEPT_BYTES = 2**20  # this little memory is not worth giving back
LIMIT_VARIABLE = "CLIFFLESS_MEMORY_LIMIT"


def memory_limit(device: Device) -> int:
    """The most bytes that one call may use: `$CLIFFLESS_MEMORY_LIMIT`, or else all that the process could have."""
    return whole_number(LIMIT_VARIABLE, device.usable_memory())


def _is_worth_keeping(block: Memory, needed: int) -> bool:
    return block.size <= max(2 * needed, KEPT_BYTES)


class Blocks:
    """One context's arena and its other blocks. They keep their content when they grow.

    The driver asks for memory only when a call needs more than the capacity that it was last told. So a period starts
    with no capacity, and the requests tell how much of each block its calls need, at no cost to the other calls.
    """

    def __init__(self, device: Device, limit: int):
        self._device = device
        self._by_address: dict[int, Memory] = {}
        self._needed: dict[int, int] = {}  # in this period, by address
        self.limit = limit
        self.total = 0
        self.array_bytes = 0  # the present call's outputs and host steps' arrays, which count against the limit too
        self.excess = 0  # by how much a call went past the limit

    def check_room(self, more: int = 0) -> None:
        needed = self.total + self.array_bytes + more
        if needed > self.limit:
            self.excess = needed - self.limit
            raise InputError(
                f"these inputs need {needed:,} bytes of memory, past the limit of {self.limit:,}:"
                f" use smaller ones, or raise {LIMIT_VARIABLE}"
            )

    def count_arrays(self, size: int) -> None:
        self.check_room(size)
        self.array_bytes += size

    def grow(self, address: int, needed: int) -> tuple[int, int]:
        """Returns the block's new address and capacity. An address of 0 asks for a new block."""
        block = self._by_address.get(address)
        if block is None or needed > block.size:
            self.check_room(needed - (block.size if block else 0))
            block = self._resize(address, needed)
        self._needed[block.address] = needed
        return block.address, block.size if _is_worth_keeping(block, needed) else needed

    def trim(self, address: int) -> int:
        """Ends a block's period: it shrinks if less than half of it was needed. Returns its new address."""
        block = self._by_address.get(address)
        needed = self._needed.pop(address, 0)
        if block is None or _is_worth_keeping(block, needed):
            return address
        return self._resize(address, needed).address

    def _resize(self, address: int, needed: int) -> Memory:
        old = self._by_address.get(address)
        try:
            block = self._device.allocate(needed, old)
        except MemoryError as error:
            raise InputError(f"these inputs need {needed:,} bytes of memory, and the system refused them") from error
        self._by_address.pop(address, None)
        self._needed.pop(address, None)
        self._by_address[block.address] = block
        self.total += block.size - (old.size if old else 0)
        return block

    def prepare(self) -> None:
        """Pays for the blocks' first use now, so that no call has to."""
        for block in self._by_address.values():
            self._device.prepare(block)
