"""bfloat16 arrays in NumPy. A bfloat16 is the upper half of a float32."""

from __future__ import annotations

import numpy as np

from cliffless.graph.formula import BFLOAT16, Array

_PIECE = 2**16  # elements that are rounded at a time, so that the temporary arrays stay in cache
_QUIET_NAN = 0x7FC0


def widened(halves: Array) -> Array:
    bits = np.array(halves.view(np.uint16), np.uint32)
    bits <<= 16
    return bits.view(np.float32)


def narrowed(numbers: Array) -> Array:
    """Rounds to the nearest, and ties to even."""
    flat = np.ascontiguousarray(numbers, np.float32).reshape(-1)
    halves = np.empty(flat.shape, np.uint16)
    for start in range(0, flat.size, _PIECE):
        piece = flat[start : start + _PIECE]
        bits = piece.view(np.uint32)
        rounded = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
        rounded[np.isnan(piece)] = _QUIET_NAN  # the carry could turn one into an infinity or a zero
        halves[start : start + _PIECE] = rounded
    return halves.view(BFLOAT16).reshape(np.shape(numbers))
