"""Machine code and raw memory, as Python sees them."""

from __future__ import annotations

import ctypes
import math
import mmap
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from cliffless.errors import UnsupportedError
from cliffless.runtime.environment import is_on
from cliffless.runtime.program import Array, Image
from cliffless.runtime.systems import system

# In NumPy's C ABI an array's data pointer follows the object header, so it lies at `id(array) + DATA_POINTER`.
# Generated code reads it from there, which costs a twentieth of asking NumPy for it.
DATA_POINTER = object.__basicsize__


def check_array_layout() -> None:
    """Refuses a Python or a NumPy in which generated code would take something else for an array's data."""
    array = np.empty(2, np.uint8)[1:]
    id_is_address = sys.implementation.name == "cpython"
    if not id_is_address or ctypes.c_void_p.from_address(id(array) + DATA_POINTER).value != array.ctypes.data:
        raise UnsupportedError(
            f"NumPy {np.__version__} on {sys.implementation.name} {sys.version.split()[0]} lays out its arrays in a way"
            " that this cliffless does not know. Use CPython, and upgrade cliffless or install an older NumPy"
        )


def address_of(memory: memoryview | mmap.mmap | bytes) -> int:
    return int(np.frombuffer(memory, np.uint8).ctypes.data)


def data_address(array: Array) -> int:
    return ctypes.c_uint64.from_address(id(array) + DATA_POINTER).value


def borrow(address: int, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
    """An array over memory that someone else owns."""
    size = math.prod(shape) * dtype.itemsize
    memory: Any = (ctypes.c_char * size).from_address(address) if size else bytearray()
    return np.frombuffer(memory, dtype).reshape(shape)


class LoadedImage:
    """The code is unmapped when this object is dropped."""

    def __init__(self, image: Image):
        self.symbols = image.symbols
        code = bytearray(image.code)
        for name, offset in image.imports.items():
            code[offset : offset + 8] = system.function_address(name).to_bytes(8, "little")
        self._memory = system.executable_memory(code)
        self.address = address_of(self._memory)
        if is_on("CLIFFLESS_PERF_MAP"):
            system.name_for_profilers([(self.address + at, size, name) for name, (at, size) in self.symbols.items()])

    def function_address(self, name: str) -> int:
        return self.address + self.symbols[name][0]
