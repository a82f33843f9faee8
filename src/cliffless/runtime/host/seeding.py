"""The seed of random operators that have none of their own."""

from __future__ import annotations

import operator

from cliffless.errors import InputError

_seed: int | None = None


def set_seed(seed: int) -> None:
    """Sessions that are made from now on draw the same series of random numbers every time."""
    global _seed
    try:
        _seed = operator.index(seed) % 2**64
    except TypeError:
        raise InputError(f"a seed must be a whole number, got {seed!r}") from None


def process_seed() -> int | None:
    return _seed
