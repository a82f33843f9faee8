"""A queue of work on a GPU, as a `Device`."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from cliffless.runtime.cuda.api import GpuMemoryError
from cliffless.runtime.cuda.gpu import Gpu, Resource
from cliffless.runtime.device import Memory
from cliffless.runtime.program import Array

STAGING_BYTES = 2**23
PIECE_BYTES = 2**19  # the CPU fills one piece while the GPU fetches the one before
_ORDERED_WITH_DEFAULT_STREAM = 0  # on which PyTorch and CuPy work, unless they are told otherwise


class Stream:
    """One thread at a time uses it, with the GPU's context current.

    Copies pass through pinned memory of a fixed size, since pinning more would stall a call for milliseconds.
    """

    def __init__(self, gpu: Gpu):
        self.gpu = gpu
        self._call = gpu.api.call
        self._stream = Resource(gpu, "cuStreamCreate", "cuStreamDestroy_v2", _ORDERED_WITH_DEFAULT_STREAM)
        self.handle = self._stream.handle
        self._staging = gpu.allocate_pinned(STAGING_BYTES)
        self._staged = 0  # how much of that is in use
        self._arrivals: list[tuple[Array, int, int, int]] = []  # an array, an offset in it, a staged address, a size

    def usable_memory(self) -> int:
        return 2**63  # the driver refuses what does not fit

    def allocate(self, size: int, old: Memory | None) -> Memory:
        if old is None:
            return self.gpu.allocate(size)
        new = self._with_headroom(size, old)
        self.copy(new.address, old.address, min(old.size, new.size))
        self.wait()
        return new

    def _with_headroom(self, size: int, old: Memory) -> Memory:
        """Freeing waits for the whole GPU, so sizes that creep up must not grow a block on every call."""
        if old.size < size < old.size * 3 // 2:
            with suppress(GpuMemoryError):
                return self.gpu.allocate(old.size * 3 // 2)
        return self.gpu.allocate(size)

    def prepare(self, memory: Memory) -> None:
        """A GPU's memory has its pages from the start."""

    def copy_in(self, array: Array) -> Memory:
        memory = self.gpu.allocate(array.nbytes)
        self.upload(memory.address, array)
        self.wait()
        return memory

    def copy_out(self, address: int, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
        array = np.empty(shape, dtype)
        self.download(array, address)
        self.wait()
        return array

    def clear(self, address: int, size: int) -> None:
        self._call("cuMemsetD8Async", address, 0, size, self.handle)

    def copy(self, destination: int, source: int, size: int) -> None:
        if size:
            self._call("cuMemcpyDtoDAsync_v2", destination, source, size, self.handle)

    def _stage(self, size: int) -> int:
        if self._staged + size > self._staging.size:
            self.wait()
        self._staged += size
        return self._staging.address + self._staged - size

    def upload(self, address: int, array: Array) -> None:
        """The contiguous array may change as soon as this returns."""
        start = array.ctypes.data
        for offset in range(0, array.nbytes, PIECE_BYTES):
            size = min(PIECE_BYTES, array.nbytes - offset)
            staged = self._stage(size)
            ctypes.memmove(staged, start + offset, size)
            self._call("cuMemcpyHtoDAsync_v2", address + offset, staged, size, self.handle)

    def download(self, array: Array, address: int) -> None:
        """The contiguous array is whole after the next `wait`."""
        for offset in range(0, array.nbytes, self._staging.size):
            size = min(self._staging.size, array.nbytes - offset)
            staged = self._stage(size)
            self._call("cuMemcpyDtoHAsync_v2", staged, address + offset, size, self.handle)
            self._arrivals.append((array, offset, staged, size))

    def wait(self) -> None:
        arrivals, self._arrivals = self._arrivals, []
        self._call("cuStreamSynchronize", self.handle)
        self._staged = 0
        for array, offset, staged, size in arrivals:
            ctypes.memmove(array.ctypes.data + offset, staged, size)
