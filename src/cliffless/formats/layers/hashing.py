"""Finds integers in a constant list, by a hash table that is built when compiling and read by gathers."""

from __future__ import annotations

import hashlib

import numpy as np

from cliffless.graph.builder import Builder
from cliffless.graph.formula import INT32, INT64, Array
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

_SLOTS_PER_KEY = 4  # at least; and keys that lie this close together need no hash
_MULTIPLIERS = 8  # that are tried. One 64-byte digest holds them.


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
    """Keys are sorted by their slot. An element is compared with as many as the fullest slot has, from its own on."""
    bits = (_SLOTS_PER_KEY * len(keys)).bit_length()
    multiplier, slots = _best_hash(keys, bits)
    counts = np.bincount(slots, minlength=2**bits)
    fullest = int(counts.max())
    starts = np.minimum(np.cumsum(counts) - counts, len(keys) - fullest)
    order = np.argsort(slots, kind="stable")

    column = b.reshape(x, (x.count, 1))
    slot = b.map("shift_right", b.multiply(b.bitcast(column, np.uint64), constant(multiplier)), 64 - bits)
    candidates = b.add(b.cast(b.gather(constant(starts, INT32), slot, 0), INT64), b.iota(fullest))
    is_match = b.map("equal", b.gather(constant(keys[order]), candidates, 0), column)
    found = b.reduce("min", b.map("select", is_match, candidates, len(keys)), [1])
    return b.gather(constant(np.append(positions[order], missing), INT32), b.reshape(found, x.shape), 0)


def _best_hash(keys: Array, bits: int) -> tuple[np.uint64, Array]:
    """A multiplier, and each key's slot. Multipliers follow from all the keys, so none can be chosen to collide."""
    multipliers = np.frombuffer(hashlib.sha512(keys.tobytes()).digest(), np.uint64, _MULTIPLIERS) | np.uint64(1)

    def slots(multiplier: np.uint64) -> Array:
        return ((keys.view(np.uint64) * multiplier) >> np.uint64(64 - bits)).astype(INT64)

    best = min(multipliers, key=lambda multiplier: np.bincount(slots(multiplier)).max())
    return best, slots(best)
