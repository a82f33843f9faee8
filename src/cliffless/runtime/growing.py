"""Memory for outputs that grow a little with every call, as a KV cache does that is fed and returned.

The C library reuses freed memory only up to the largest size that it has had back. An output that is always larger than
the last gets new pages in every call, and their faults can take longer than the model.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cliffless.runtime.program import Array

LEAST_BYTES = 2**17  # from which malloc maps pages for each request
_ROOM = 1.125  # a store is this much larger than its first output, and faster growth is not followed
_LEAST_STREAK = 2  # of calls in which it has grown, since sizes that merely vary often grow once
_MOST_STORES = 2  # the caller feeds one while a call fills the other


class _Store(NamedTuple):
    memory: Array
    lease: weakref.ref[Array]  # the base of an output and of every view of it


class GrowingOutputs:
    """One context's stores, by output. A store is used again only when the caller has dropped all that lay in it."""

    def __init__(self, outputs: int):
        self._last_bytes = [0] * outputs
        self._streaks = [0] * outputs
        self._stores: list[Sequence[_Store]] = [()] * outputs

    @property
    def total(self) -> int:
        return sum(store.memory.nbytes for stores in self._stores for store in stores)

    def memory_for(self, index: int, fresh: Array) -> Array:
        """`fresh`, or if that output is growing, an array like it whose pages earlier calls have touched."""
        size = fresh.nbytes
        last = self._last_bytes[index]
        self._last_bytes[index] = size
        self._streaks[index] = self._streaks[index] + 1 if last < size <= last * _ROOM else 0
        if size < LEAST_BYTES or self._streaks[index] < _LEAST_STREAK:
            self._stores[index] = ()
            return fresh
        fitting = [store for store in self._stores[index] if store.memory.nbytes >= size]
        free = next((store.memory for store in fitting if store.lease() is None), None)
        memory = np.empty(int(size * _ROOM), np.uint8) if free is None else free
        # Behind a memoryview, NumPy makes the lease, and not the store, the base of its views.
        lease = np.frombuffer(memory.data, fresh.dtype, fresh.size)
        others = [store for store in fitting if store.memory is not memory]
        self._stores[index] = [*others, _Store(memory, weakref.ref(lease))][-_MOST_STORES:]
        return lease.reshape(fresh.shape)
