"""Puts machine code into executable memory."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from cliffless.errors import UnsupportedError
from cliffless.runtime.environment import is_on
from cliffless.runtime.program import Array, Image


@cache
def c_library() -> ctypes.CDLL:
    """The process's own symbols. Python is linked with the C and maths libraries."""
    return ctypes.CDLL(None, use_errno=True)


def address_of(memory: memoryview | mmap.mmap | bytes) -> int:
    return int(np.frombuffer(memory, np.uint8).ctypes.data)


def borrow(address: int, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
    """An array over memory that someone else owns."""
    size = math.prod(shape) * dtype.itemsize
    memory: Any = (ctypes.c_char * size).from_address(address) if size else bytearray()
    return np.frombuffer(memory, dtype).reshape(shape)


def private_memory(size: int) -> mmap.mmap:
    """Zeroed pages that cost nothing until they are touched."""
    return mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)


def release_free_memory() -> None:
    """Hands freed heap pages back to the system, which glibc does only when asked."""
    if trim := getattr(c_library(), "malloc_trim", None):
        trim(0)


class LoadedImage:
    """The code is unmapped when this object is dropped."""

    def __init__(self, image: Image):
        self.symbols = image.symbols
        self._memory = private_memory(len(image.code))
        self._memory.write(image.code)
        self.address = address_of(self._memory)
        library = c_library()
        for name, offset in image.imports.items():
            address = ctypes.cast(library[name], ctypes.c_void_p).value or 0
            self._memory[offset : offset + 8] = address.to_bytes(8, "little")
        # On Arm, the kernel makes the instruction cache coherent when a page becomes executable.
        protection = mmap.PROT_READ | mmap.PROT_EXEC
        if library.mprotect(ctypes.c_void_p(self.address), ctypes.c_size_t(len(self._memory)), protection):
            raise UnsupportedError(f"this system forbids generated code: {os.strerror(ctypes.get_errno())}")
        if is_on("CLIFFLESS_PERF_MAP"):
            self._name_for_perf()

    def _name_for_perf(self) -> None:
        """`perf report` looks for the names of generated functions in this file, and only there."""
        lines = [f"{self.address + offset:x} {size:x} {name}\n" for name, (offset, size) in self.symbols.items()]
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
        with open(os.open(f"/tmp/perf-{os.getpid()}.map", flags, 0o600), "w") as file:
            file.writelines(lines)

    def function_address(self, name: str) -> int:
        return self.address + self.symbols[name][0]
