"""Finds integers in a constant list, by a hash table that is built when compiling and read by gathers."""

from __future__ import annotations

import hashlib

import numpy as np

from cliffless.graph.builder import Builder
from cliffless.graph.formula import INT32, INT64, Array
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

_SLOTS_PER_KEY = 3  # at least; and keys that lie this close together need no hash
_MOST_TRIES = 256  # of a bucket. Then the keys are dealt into new buckets.


def positions_in(b: Builder, x: Value, keys: Array) -> Value:
    """The last position in `keys` of each element of `x`, or the number of keys. All are int64."""
    missing = len(keys)
    if not missing:
        return b.broadcast(constant(0, INT64), x.shape)
    distinct, from_end = np.unique(keys[::-1], return_index=True)
    positions = missing - 1 - from_end
    is_dense = int(distinct[-1]) - int(distinct[0]) < _SLOTS_PER_KEY * len(distinct)
    find = _find_directly if is_dense else _find_by_hash
    return b.cast(find(b, x, distinct, positions, missing), INT64)


def _find_directly(b: Builder, x: Value, keys: Array, positions: Array, missing: int) -> Value:
    offsets = keys - keys[0]
    table = np.full(offsets[-1] + 2, missing, INT32)
    table[offsets] = positions
    # Without a sign, a number below the first key is as far out as one above the last.
    distance = b.subtract(b.bitcast(x, np.uint64), constant(keys[:1].view(np.uint64)[0]))
    return b.gather(constant(table), b.map("min", distance, len(table) - 1), 0)


def _find_by_hash(b: Builder, x: Value, keys: Array, positions: Array, missing: int) -> Value:
    """One multiplier hashes an element to a bucket, and the bucket's own to the only slot where it can be."""
    table = _PerfectHash(keys)

    def hashed(multiplier: Value, bits: int) -> Value:
        return b.map("shift_right", b.multiply(b.bitcast(x, np.uint64), multiplier), 64 - bits)

    bucket = hashed(constant(table.first), table.bucket_bits)
    slot = hashed(b.gather(constant(table.seconds), bucket, 0), table.slot_bits)
    listed = np.zeros(missing, INT64)
    listed[positions] = keys
    # An empty slot names some key too, whose own slot is another.
    candidate = b.cast(b.gather(constant(positions[table.owners], INT32), slot, 0), INT64)
    return b.map("select", b.map("equal", b.gather(constant(listed), candidate, 0), x), candidate, missing)


class _PerfectHash:
    """Gives distinct keys a slot each. Its multipliers follow from all the keys, so none can be chosen to collide."""

    def __init__(self, keys: Array):
        self._keys = keys.view(np.uint64)
        self._random = np.random.default_rng(list(hashlib.sha256(keys.tobytes()).digest()))
        self.bucket_bits = len(keys).bit_length()
        self.slot_bits = (_SLOTS_PER_KEY * len(keys)).bit_length()
        while not self._place_keys():
            pass

    def _multipliers(self, count: int) -> Array:
        numbers: Array = self._random.integers(0, 2**64, count, np.uint64)
        numbers |= np.uint64(1)  # an even one would lose the top bit of a key
        return numbers

    def _place_keys(self) -> bool:
        """Each bucket tries multipliers until all its keys land in free slots. False if one is too full for that."""
        (self.first,) = self._multipliers(1)
        buckets = _top_bits(self._keys * self.first, self.bucket_bits)
        self.seconds = np.ones(2**self.bucket_bits, np.uint64)
        self.owners = np.full(2**self.slot_bits, -1)  # the index of each slot's key
        waiting = np.arange(len(self._keys))
        for multiplier in self._multipliers(_MOST_TRIES):
            slots = _top_bits(self._keys[waiting] * multiplier, self.slot_bits)
            _, inverse, claims = np.unique(slots, return_inverse=True, return_counts=True)
            clashes = (claims[inverse] > 1) | (self.owners[slots] >= 0)
            is_placed = ~np.isin(buckets[waiting], buckets[waiting[clashes]])
            self.owners[slots[is_placed]] = waiting[is_placed]
            self.seconds[buckets[waiting[is_placed]]] = multiplier
            waiting = waiting[~is_placed]
            if not waiting.size:
                return True
        return False


def _top_bits(numbers: Array, bits: int) -> Array:
    top: Array = numbers >> np.uint64(64 - bits)
    return top.astype(INT64)
