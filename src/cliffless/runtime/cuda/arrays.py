"""A caller's contiguous tensors in a GPU's memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from cliffless.errors import CliffError, InputError
from cliffless.runtime.cuda.gpu import Gpu
from cliffless.runtime.program import Array

DEVICE_ORDINAL = 9  # an attribute of a pointer
_ALIGNMENT = 16  # that kernels are promised for an input or an output
_DEFAULT_STREAM = 0


class NewArray(NamedTuple):
    """Stands for an output that each call makes anew on this GPU."""

    gpu: Gpu


@dataclass(frozen=True, eq=False)
class GpuArray:
    gpu: Gpu
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object = None  # what keeps the memory alive

    @staticmethod
    def empty(gpu: Gpu, shape: Sequence[int], dtype: np.dtype[Any]) -> GpuArray:
        if dtype.kind not in "biuf" or not dtype.isnative:
            raise InputError(f"a GPU holds only numbers in this machine's byte order, not {dtype}")
        with gpu:
            memory = gpu.allocate(math.prod(shape) * dtype.itemsize)
        return GpuArray(gpu, memory.address, tuple(shape), dtype, memory)

    @staticmethod
    def borrowed(gpu: Gpu, address: int, shape: Sequence[int], dtype: np.dtype[Any]) -> GpuArray:
        """A stray address would end the process's use of the GPU, so the driver is asked whose it is."""
        array = GpuArray(gpu, address, tuple(map(int, shape)), dtype)
        if array.nbytes:
            with gpu:
                try:
                    owners = {gpu.api.result("cuPointerGetAttribute", DEVICE_ORDINAL, at) for at in array._ends()}
                except CliffError:
                    owners = set()
            if owners != {gpu.device_id}:
                raise InputError(f"the {array.nbytes:,} bytes at {address:#x} are not memory of GPU {gpu.device_id}")
        return array

    def _ends(self) -> tuple[int, int]:
        return self.address, self.address + self.nbytes - 1

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_aligned(self) -> bool:
        return self.address % _ALIGNMENT == 0

    def overlaps(self, other: object) -> bool:
        if not isinstance(other, GpuArray):
            return False
        return self.address < other.address + other.nbytes and other.address < self.address + self.nbytes

    def reshape(self, shape: tuple[int, ...]) -> GpuArray:
        return replace(self, shape=shape)

    def _copy(self, function: str, destination: int, source: int) -> None:
        if self.nbytes:
            with self.gpu:
                self.gpu.api.call(function, destination, source, self.nbytes, _DEFAULT_STREAM)
                self.gpu.api.call("cuStreamSynchronize", _DEFAULT_STREAM)

    def to_host(self) -> Array:
        array = np.empty(self.shape, self.dtype)
        self._copy("cuMemcpyDtoHAsync_v2", array.ctypes.data, self.address)
        return array

    def __setitem__(self, everything: EllipsisType, values: Array) -> None:
        array = np.asarray(values, self.dtype, order="C").reshape(self.shape)
        self._copy("cuMemcpyHtoDAsync_v2", self.address, array.ctypes.data)
