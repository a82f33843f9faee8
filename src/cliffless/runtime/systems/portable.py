"""What the systems' modules build on, and what a system does for want of a better way."""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

HUGE_PAGE = 2 * 2**20


class _Pages:
    def __init__(self, address: int, size: int, release: Callable[[], object]):
        self._release = release
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, True)}

    def __del__(self) -> None:
        self._release()


def owned_pages(address: int, size: int, release: Callable[[], object]) -> memoryview:
    """A read-only view, which calls `release` once it and its slices are dropped.

    That may be while the interpreter exits, so `release` must look up no name in a module.
    """
    return np.asarray(_Pages(address, size, release)).data


def move_content(old: mmap.mmap, new: mmap.mmap) -> mmap.mmap:
    """Copies as much as fits, frees `old` and returns `new`."""
    size = min(len(old), len(new))
    with memoryview(old) as content:
        new[:size] = content[:size]
    old.close()
    return new


def partial_name(path: str) -> str:
    """An unused name beside `path`, by which the cache knows a file that was left behind."""
    return f"{path}.{os.urandom(6).hex()}.partial"


@contextmanager
def replacement(path: str, replace: Callable[[str, str], None], *, private: bool) -> Iterator[int]:
    """The descriptor of a new file, which takes the place of `path` unless the block raises."""
    partial = partial_name(path)
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    descriptor = os.open(partial, flags, 0o600 if private else 0o666)
    try:
        try:
            yield descriptor
        finally:
            os.close(descriptor)
        replace(partial, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial)
        raise


def write_in_turn(descriptor: int, pieces: list[memoryview]) -> None:
    with open(descriptor, "wb", closefd=False) as file:
        file.writelines(pieces)
