"""One GPU: what it is, its context, and the things that live in it."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from cliffless.errors import CliffError, UnsupportedError
from cliffless.runtime.cpu import require_target
from cliffless.runtime.cuda.api import GpuMemoryError, api
from cliffless.runtime.device import Memory, NoGpuError
from cliffless.runtime.program import Program

CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76  # attributes of a device
MAPPED_TO_DEVICE = 2  # a flag of pinned memory
_FORKED = (
    "a GPU cannot be used after a fork, once the parent has used one. Start the process with multiprocessing's"
    " 'spawn' or 'forkserver', or open no GPU session before the fork"
)


class Gpu:
    """`with gpu:` makes current its primary context, which PyTorch and CuPy share, and then the thread's own again."""

    def __init__(self, device_id: int):
        self.api = api()
        count = self.api.result("cuDeviceGetCount")
        if device_id >= count:
            raise NoGpuError(f"there is no GPU with device_id {device_id}: NVIDIA's driver shows {count}")
        device = self.api.result("cuDeviceGet", device_id)
        name = ctypes.create_string_buffer(256)
        self.api.call("cuDeviceGetName", ctypes.addressof(name), len(name), device)
        major = self.api.result("cuDeviceGetAttribute", CAPABILITY_MAJOR, device)
        minor = self.api.result("cuDeviceGetAttribute", CAPABILITY_MINOR, device)
        self.device_id = device_id
        self.name = name.value.decode()
        self.capability = 10 * major + minor
        self.total_bytes = self.api.result("cuDeviceTotalMem_v2", device)
        try:
            self._context = self.api.result("cuDevicePrimaryCtxRetain", device)
        except CliffError as error:
            raise NoGpuError(f"{self.name} cannot be opened: {error}") from error

    def __enter__(self) -> None:
        if _process.is_forked:
            raise UnsupportedError(_FORKED)
        self.api.call("cuCtxPushCurrent_v2", self._context)

    def __exit__(self, *exception: object) -> None:
        self.api.result("cuCtxPopCurrent_v2")

    def runs(self, capability: int) -> bool:
        """A cubin for sm_80 or sm_86 also runs on that generation's later cards. The others are each for one chip."""
        return capability == self.capability or (capability, self.capability) in ((80, 86), (80, 89), (86, 89))

    def synchronize(self) -> None:
        with self:
            self.api.call("cuCtxSynchronize")

    def allocate(self, size: int) -> Memory:
        size = max(size, 1)
        if size <= self.total_bytes:
            with suppress(GpuMemoryError):
                owner = Resource(self, "cuMemAlloc_v2", "cuMemFree_v2", size)
                return Memory(owner.handle, size, owner)
        raise GpuMemoryError(
            f"the GPU is out of memory: {self.name} has no room for {size:,} more bytes among its"
            f" {self.total_bytes:,}. Use smaller inputs or float16, or free what else is on it"
        )

    def allocate_pinned(self, size: int) -> Memory:
        """Host memory that copies need not wait for, and that kernels can reach at the same address."""
        owner = Resource(self, "cuMemHostAlloc", "cuMemFreeHost", size, MAPPED_TO_DEVICE)
        return Memory(owner.handle, size, owner)


class Resource:
    """Something that one function of the driver makes, and another frees when this object is dropped."""

    handle = 0

    def __init__(self, gpu: Gpu, make: str, free: str, *arguments: int):
        self._gpu = gpu
        self._free = free
        self.handle = gpu.api.result(make, *arguments)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # A forked child owns nothing, a failed context frees nothing, and an ending process need not.
        if self.handle and not is_finalizing():
            with suppress(CliffError), self._gpu:
                self._gpu.api.call(self._free, self.handle)


class _Process:
    is_forked = False


_process = _Process()
_open = cache(Gpu)


def open_gpu(device_id: int) -> Gpu:
    if _process.is_forked:
        raise NoGpuError(_FORKED)
    return _open(device_id)


def require_gpu(program: Program, name: str) -> None:
    """Refuses a stored program that this machine's GPU, or its CPU, cannot run."""
    target = program.target
    try:
        gpu = open_gpu(program.device_id)
    except NoGpuError as error:
        raise UnsupportedError(f"{name} was compiled for {target['name']}, and {error}") from error
    if not gpu.runs(target["capability"]):
        raise UnsupportedError(
            f"{name} was compiled for {target['name']}, and {gpu.name} is sm_{gpu.capability}."
            f" Compile the model again with --target cuda:sm_{gpu.capability}"
        )
    require_target(target["host"], name, prefix=f"{target['name']}+")


def _after_fork() -> None:
    _process.is_forked = api.cache_info().currsize > 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
