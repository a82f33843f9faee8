"""NVIDIA's driver API, through ctypes."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

from cliffless.errors import CliffError, InputError
from cliffless.runtime.device import NoGpuError

LIBRARY = "libcuda.so.1"
LEAST_VERSION = 12_000  # cubins from any CUDA 12 compiler load in any driver from 12.0 on
OUT_OF_MEMORY = 2

# Each function's count of parameters. All are integers or pointers, and so travel as 64-bit words.
FUNCTIONS = {
    "cuInit": 1,
    "cuDriverGetVersion": 1,
    "cuGetErrorName": 2,
    "cuGetErrorString": 2,
    "cuDeviceGetCount": 1,
    "cuDeviceGet": 2,
    "cuDeviceGetName": 3,
    "cuDeviceGetAttribute": 3,
    "cuDeviceTotalMem_v2": 2,
    "cuDevicePrimaryCtxRetain": 2,
    "cuCtxPushCurrent_v2": 1,
    "cuCtxPopCurrent_v2": 1,
    "cuCtxSynchronize": 0,
    "cuModuleLoadData": 2,
    "cuModuleUnload": 1,
    "cuModuleGetFunction": 3,
    "cuFuncSetAttribute": 3,
    "cuMemAlloc_v2": 2,
    "cuMemFree_v2": 1,
    "cuMemHostAlloc": 3,
    "cuMemFreeHost": 1,
    "cuMemsetD8Async": 4,
    "cuMemcpyHtoDAsync_v2": 4,
    "cuMemcpyDtoHAsync_v2": 4,
    "cuMemcpyDtoDAsync_v2": 4,
    "cuPointerGetAttribute": 3,
    "cuStreamCreate": 2,
    "cuStreamDestroy_v2": 1,
    "cuStreamSynchronize": 1,
    "cuEventCreate": 2,
    "cuEventDestroy_v2": 1,
    "cuEventRecord": 2,
    "cuEventElapsedTime": 3,
    "cuLaunchKernelEx": 4,
}


class GpuMemoryError(InputError):
    """The GPU has no room."""


def open_library() -> Any:
    return ctypes.CDLL(LIBRARY)


def is_installed() -> bool:
    try:
        open_library()
    except OSError:
        return False
    return True


class Api:
    def __init__(self) -> None:
        try:
            self._library = open_library()
        except OSError as error:
            raise NoGpuError(f"NVIDIA's driver is not installed ({error})") from error
        self._functions: dict[str, Any] = {}
        self._bind("cuDriverGetVersion")
        version = self.result("cuDriverGetVersion")
        if version < LEAST_VERSION:
            raise NoGpuError(
                f"NVIDIA's driver is for CUDA {version // 1000}.{version % 1000 // 10}, and cliffless needs"
                f" {LEAST_VERSION // 1000}.0 or later (driver 525); upgrade it"
            )
        for name in FUNCTIONS:
            self._bind(name)
        if status := self._functions["cuInit"](0):
            raise NoGpuError(f"NVIDIA's driver cannot start: {self._describe(status)}")

    def address(self, name: str) -> int:
        return ctypes.cast(getattr(self._library, name), ctypes.c_void_p).value or 0

    def _bind(self, name: str) -> None:
        self._functions[name] = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * FUNCTIONS[name])(self.address(name))

    def call(self, name: str, *arguments: int) -> None:
        if status := self._functions[name](*arguments):
            raise self.error(name, status)

    def result(self, name: str, *arguments: int) -> int:
        """Calls a function that leaves a handle or a count where its first parameter points."""
        word = ctypes.c_uint64()
        self.call(name, ctypes.addressof(word), *arguments)
        return word.value

    def _describe(self, status: int) -> str:
        name, meaning = ctypes.c_char_p(), ctypes.c_char_p()
        self._functions["cuGetErrorName"](status, ctypes.addressof(name))
        self._functions["cuGetErrorString"](status, ctypes.addressof(meaning))
        return f"{(meaning.value or b'unknown error').decode()} ({(name.value or b'%d' % status).decode()})"

    def error(self, name: str, status: int) -> CliffError:
        if status == OUT_OF_MEMORY:
            return GpuMemoryError(f"the GPU is out of memory, in {name}")
        return CliffError(f"the GPU failed in {name}: {self._describe(status)}")


@cache
def api() -> Api:
    return Api()
