"""Starts the process's worker threads. What they do is generated code, stored with each program."""

from __future__ import annotations

import ctypes
import os
from _thread import allocate_lock

from cliffless.runtime import abi
from cliffless.runtime.environment import whole_number
from cliffless.runtime.native import LoadedImage, address_of
from cliffless.runtime.program import Image
from cliffless.runtime.systems import system

THREADS_VARIABLE = "CLIFFLESS_THREADS"


class Pool:
    """Room for one worker less than there are cores, since callers work too. Workers start when first needed."""

    def __init__(self, code: Image, cores: int, default_threads: int):
        self.cores = cores
        self.default_threads = default_threads
        self._code = LoadedImage(code)
        self._record_words = abi.record_words(cores - 1)
        size = 8 * (abi.POOL_HEADER_WORDS + cores * self._record_words)
        self._words = memoryview(system.private_memory(size)).cast("q")
        self.address = address_of(self._words)
        self._wanted = 0
        self.reset()
        # Workers never end, so their code and records must survive even the interpreter's shutdown.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def reset(self) -> None:
        """Forgets the workers, as a forked child must."""
        ctypes.memset(self.address, 0, self._words.nbytes)
        self._words[abi.POOL_RECORD_WORDS] = self._record_words
        self._lock = allocate_lock()
        self.complete = False

    def start_workers(self, threads: int = 0) -> None:
        """Starts enough workers for one more user of `threads` threads."""
        with self._lock:
            self._wanted = min(self._wanted + max(threads - 1, 0), self.cores - 1)
            entry = self._code.function_address("cliffless_worker")
            for worker in range(self._words[abi.POOL_WORKERS], self._wanted):
                record = abi.POOL_HEADER_WORDS + worker * self._record_words
                self._words[record + abi.RECORD_POOL] = self.address
                if not system.start_thread(entry, self.address + 8 * record):
                    break  # at the system's limit on threads, callers do the work themselves
                self._words[abi.POOL_WORKERS] = worker + 1
            self.complete = True


_pools: dict[int, Pool] = {}


def pool_size() -> tuple[int, int]:
    """The most threads that a call can have, and how many it has by default. `$CLIFFLESS_THREADS` sets both.

    A step ends with its last chunk, so the default leaves no thread to a slow core.
    """
    chosen = whole_number(THREADS_VARIABLE, 0)
    most = min(chosen or system.usable_cores(), abi.MOST_THREADS)
    return most, min(chosen or system.fast_cores() or most, most)


def shared_pool(version: int, code: Image) -> Pool:
    """The process's pool for this version of the ABI."""
    if version not in _pools:
        _pools.setdefault(version, Pool(code, *pool_size()))
    return _pools[version]


def _after_fork() -> None:
    for pool in _pools.values():
        pool.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
