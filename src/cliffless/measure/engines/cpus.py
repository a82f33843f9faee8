"""Chooses the CPUs that workers run on, and pins them there."""

import contextlib
import os
from collections.abc import Iterator


def choose_cpus(threads: int) -> list[int]:
    """Return the CPUs that every side is pinned to, or none if this platform cannot pin."""
    try:
        cpus = sorted(os.sched_getaffinity(0))[:threads]
        with pinned(cpus):
            return cpus
    except (AttributeError, OSError, NotImplementedError):
        return []


@contextlib.contextmanager
def pinned(cpus: list[int]) -> Iterator[None]:
    """Pin the calling thread for a moment: a process that it starts inherits that from its first instruction."""
    if not cpus:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
