"""A stand-in for `libcuda`, which is at least as strict as a GPU.

The host cannot read a device's address. Work runs only when its stream is waited for, so a result that is read early
is stale. New memory holds NaN. Whatever a GPU would refuse, or would get wrong in silence, is noted in `violations`.
"""

# ruff: noqa: N802

import bisect
import ctypes
import functools
import inspect
import itertools
import pickle
import struct
import threading
from collections import Counter

import numpy as np

from cliffless.cuda import cubins
from cliffless.cuda.targets import ARCHITECTURES
from cliffless.runtime.cuda import api, executor, gpu
from tests.cuda.interpreter import run_kernel

INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, NO_BINARY, ILLEGAL_ADDRESS = 1, 2, 100, 209, 700
KERNEL_MILLISECONDS = 0.25  # by the clock of events
_NAMES = {NO_DEVICE: "CUDA_ERROR_NO_DEVICE", ILLEGAL_ADDRESS: "CUDA_ERROR_ILLEGAL_ADDRESS"}
_FIRST_ADDRESS = 2**60  # which no CPU maps
_DEFAULT_SHARED_BYTES = 48 * 1024
_MADE_UP = b"not compiled"
_CONFIG = struct.Struct("<7I4xQQI")
_NEED_NO_CONTEXT = ("cuInit", "cuDriver", "cuGetError", "cuDevice", "cuCtxPush")


class StatusError(Exception):
    """An ordinary failure, which is no fault of the caller."""


def _put(address, value, kind=ctypes.c_uint64):
    kind.from_address(address).value = value


def _host_bytes(address, size):
    return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)


class Driver:
    def __init__(self, capabilities=(90,), version=12_080, memory=2**30):
        self.capabilities, self.version, self.memory = capabilities, version, memory
        self.violations = []
        self.calls = Counter()
        self.launches = []  # each kernel's name, as it is queued
        self.failing = {}  # the status that a function is to return, by its name
        self.compiled = {}  # the sources of real cubins, by name
        self.objects = {}  # streams, events, modules and functions, by handle
        self.allocations = {}  # (bytes, GPU), by address. The GPU is None for pinned memory.
        self._default_queues = [[] for _ in capabilities]
        self._starts = []
        self._next_address = _FIRST_ADDRESS
        self._handles = itertools.count(0x1000)
        self._clock = 0.0
        self._is_started = False
        self._texts = []
        self._thread = threading.local()
        self._lock = threading.RLock()
        self._random = np.random.default_rng(0)
        self.library = type("Library", (), {name: self._exported(name) for name in dir(self) if name[:2] == "cu"})

    def _exported(self, name):
        method = getattr(self, name)

        def call(*words):
            with self._lock:
                self.calls[name] += 1
                try:
                    if name in self.failing:
                        return self.failing[name]
                    assert self._is_started or name.startswith(_NEED_NO_CONTEXT[:3]), "cuInit was not called"
                    assert self.contexts or name.startswith(_NEED_NO_CONTEXT), "no context is current"
                    method(*words)
                except StatusError as error:
                    return error.args[0]
                except Exception as error:
                    self.violations.append(error)
                    return INVALID_VALUE
                return 0

        return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * len(inspect.signature(method).parameters))(call)

    @property
    def contexts(self):
        """This thread's stack of them. A context's handle is its GPU's number and 1."""
        return vars(self._thread).setdefault("contexts", [])

    @property
    def _gpu(self):
        return self.contexts[-1] - 1

    @property
    def used_bytes(self):
        return sum(len(content) for content, owner in self.allocations.values() if owner is not None)

    def _new(self, where, kind, **fields):
        handle = next(self._handles)
        self.objects[handle] = {"kind": kind, "gpu": self._gpu, **fields}
        _put(where, handle)

    def _get(self, handle, kind):
        found = self.objects[handle]
        assert (found["kind"], found["gpu"]) == (kind, self._gpu), f"expected a {kind} of the current GPU"
        return found

    def _find(self, address, size):
        """The allocation's start and content."""
        start = self._starts[bisect.bisect_right(self._starts, address) - 1]
        content, owner = self.allocations[start]
        assert start <= address <= address + size <= start + len(content), f"{size} bytes at {address:#x} are stray"
        assert owner in (None, self._gpu), "the memory is another GPU's"
        return start, content

    def _device_bytes(self, address, size):
        assert address >= _FIRST_ADDRESS, "expected an address on the device"
        start, content = self._find(address, size)
        return content[address - start :][:size]

    def _is_pinned(self, address):
        pinned = ((start, len(content)) for start, (content, owner) in self.allocations.items() if owner is None)
        return any(start <= address < start + size for start, size in pinned)

    def _translate(self, pointers, mask, item):
        used = pointers[np.broadcast_to(mask, pointers.shape)]
        if not used.size:
            return pointers
        low, high = int(used.min()), int(used.max())
        start, content = self._find(low, high + item - low)
        assert low % item == 0, "a misaligned address"
        return pointers - np.uint64(start) + np.uint64(content.ctypes.data)

    def _work_of(self, stream):
        return self._get(stream, "stream")["queue"] if stream else self._default_queues[self._gpu]

    def _queue(self, stream, work):
        self._work_of(stream).append(work)

    def _add_allocation(self, where, address, content, owner):
        self.allocations[address] = content, owner
        bisect.insort(self._starts, address)
        _put(where, address)

    def _text(self, where, text):
        self._texts.append(ctypes.create_string_buffer(text.encode()))
        _put(where, ctypes.addressof(self._texts[-1]))

    def cuInit(self, flags):
        if not self.capabilities:
            raise StatusError(NO_DEVICE)
        self._is_started = True

    def cuDriverGetVersion(self, where):
        _put(where, self.version, ctypes.c_int)

    def cuGetErrorName(self, status, where):
        self._text(where, _NAMES.get(status, "CUDA_ERROR_INVALID_VALUE"))

    def cuGetErrorString(self, status, where):
        self._text(where, f"error {status}")

    def cuDeviceGetCount(self, where):
        _put(where, len(self.capabilities), ctypes.c_int)

    def cuDeviceGet(self, where, ordinal):
        _put(where, range(len(self.capabilities))[ordinal], ctypes.c_int)

    def cuDeviceGetName(self, where, size, device):
        ctypes.memmove(where, b"Stand-in\0", 9)

    def cuDeviceGetAttribute(self, where, attribute, device):
        major, minor = divmod(self.capabilities[device], 10)
        _put(where, {75: major, 76: minor}[attribute], ctypes.c_int)

    def cuDeviceTotalMem_v2(self, where, device):
        _put(where, self.memory)

    def cuDevicePrimaryCtxRetain(self, where, device):
        _put(where, device + 1)

    def cuCtxPushCurrent_v2(self, context):
        assert 0 < context <= len(self.capabilities)
        self.contexts.append(context)

    def cuCtxPopCurrent_v2(self, where):
        _put(where, self.contexts.pop())

    def cuCtxSynchronize(self):
        for handle, found in list(self.objects.items()):
            if (found["kind"], found["gpu"]) == ("stream", self._gpu):
                self.cuStreamSynchronize(handle)

    def cuModuleLoadData(self, where, image):
        sources = self.compiled
        if ctypes.string_at(image, 4) != b"\x7fELF":
            assert ctypes.string_at(image, len(_MADE_UP)) == _MADE_UP
            capability, size = struct.unpack("<2q", ctypes.string_at(image + len(_MADE_UP), 16))
            ours = self.capabilities[self._gpu]
            if capability // 10 != ours // 10 or capability > ours:
                raise StatusError(NO_BINARY)
            source = pickle.loads(ctypes.string_at(image + len(_MADE_UP) + 16, size))
            sources = {source.name: source}
        self._new(where, "module", sources=sources, functions=[])

    def cuModuleUnload(self, module):
        for handle in (*self._get(module, "module")["functions"], module):
            del self.objects[handle]

    def cuModuleGetFunction(self, where, module, name):
        found = self._get(module, "module")
        source = found["sources"][ctypes.string_at(name).decode()]
        self._new(where, "function", source=source, shared=_DEFAULT_SHARED_BYTES)
        found["functions"].append(ctypes.c_uint64.from_address(where).value)

    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute == 8
        assert value <= ARCHITECTURES[f"sm_{self.capabilities[self._gpu]}"].shared_bytes, "too much shared memory"
        self._get(function, "function")["shared"] = value

    def cuMemAlloc_v2(self, where, size):
        assert size > 0
        if self.used_bytes + size > self.memory:
            raise StatusError(OUT_OF_MEMORY)
        self._add_allocation(where, self._next_address, np.full(size, 0xFF, np.uint8), self._gpu)
        self._next_address += (size // 2**20 + 2) * 2**20

    def cuMemHostAlloc(self, where, size, flags):
        content = np.full(size, 0xFF, np.uint8)
        self._add_allocation(where, content.ctypes.data, content, None)

    def cuMemFree_v2(self, address):
        assert self.allocations.pop(address)[1] == self._gpu
        self._starts.remove(address)

    def cuMemFreeHost(self, address):
        assert self.allocations.pop(address)[1] is None
        self._starts.remove(address)

    def cuPointerGetAttribute(self, where, attribute, address):
        assert attribute == 9
        for start, (content, owner) in self.allocations.items():
            if start <= address < start + len(content):
                return _put(where, owner or 0, ctypes.c_int)
        raise StatusError(INVALID_VALUE)

    def cuMemsetD8Async(self, address, value, size, stream):
        self._queue(stream, lambda: self._device_bytes(address, size).fill(value))

    def cuMemcpyHtoDAsync_v2(self, destination, source, size, stream):
        assert source < _FIRST_ADDRESS, "expected an address on the host"
        content = _host_bytes(source, size) if self._is_pinned(source) else _host_bytes(source, size).copy()
        self._queue(stream, lambda: np.copyto(self._device_bytes(destination, size), content))

    def cuMemcpyDtoHAsync_v2(self, destination, source, size, stream):
        assert destination < _FIRST_ADDRESS, "expected an address on the host"
        self._queue(stream, lambda: np.copyto(_host_bytes(destination, size), self._device_bytes(source, size)))

    def cuMemcpyDtoDAsync_v2(self, destination, source, size, stream):
        assert abs(destination - source) >= size, "the two overlap"
        self._queue(stream, lambda: np.copyto(self._device_bytes(destination, size), self._device_bytes(source, size)))

    def cuStreamCreate(self, where, flags):
        self._new(where, "stream", queue=[])

    def cuStreamDestroy_v2(self, stream):
        assert not self._get(stream, "stream")["queue"], "work was never waited for"
        del self.objects[stream]

    def cuStreamSynchronize(self, stream):
        queue = self._work_of(stream)
        while queue:
            queue.pop(0)()

    def cuEventCreate(self, where, flags):
        self._new(where, "event", time=None)

    def cuEventDestroy_v2(self, event):
        self._get(event, "event")
        del self.objects[event]

    def cuEventRecord(self, event, stream):
        found = self._get(event, "event")
        found["time"] = None
        self._queue(stream, lambda: found.update(time=self._clock))

    def cuEventElapsedTime(self, where, start, end):
        _put(where, self._get(end, "event")["time"] - self._get(start, "event")["time"], ctypes.c_float)

    def cuLaunchKernelEx(self, config, function, parameters, extra):
        found = self._get(function, "function")
        source = found["source"]
        *grid, threads, down, deep, shared, stream, attributes, count = _CONFIG.unpack(
            _host_bytes(config, _CONFIG.size)
        )
        assert 0 < grid[0] < 2**31 and grid[1:] == [1, 1], f"a grid of {grid}"
        assert (threads, down, deep) == (32 * source.warps, 1, 1)
        assert shared <= found["shared"], "too much shared memory"
        if count:
            assert (count, *struct.unpack("<i4xi", _host_bytes(attributes, 12))) == (1, 6, 1)
            assert self.capabilities[self._gpu] >= 90, "launches cannot overlap on this GPU"
            assert "tl." not in source.text.partition("):")[2].partition("gdc_wait()")[0], "it works before it waits"
        pointers = _host_bytes(parameters, 8 * (len(source.parameters) + 2)).view(np.uint64).tolist()
        assert [ctypes.c_uint64.from_address(pointer).value for pointer in pointers[-2:]] == [0, 0] and not extra
        words = []
        for parameter, pointer in zip(source.parameters, pointers):
            words.append((ctypes.c_int32 if parameter.type == "i32" else ctypes.c_int64).from_address(pointer).value)
            assert words[-1] % parameter.divisor == 0, f"{parameter} of {source.name} is {words[-1]}"

        def run():
            self._clock += KERNEL_MILLISECONDS
            run_kernel(source, words, grid[0], self._translate, self._random)

        self.launches.append(source.name)
        self._queue(stream, run)


def _made_up_cubin(source, architecture, folder):
    """Compiling takes most of a second, and the stand-in runs a kernel's text anyway."""
    content = pickle.dumps(source)
    shared_bytes = 64 * 1024 if source.stages > 1 else 0
    return cubins.Cubin(_MADE_UP + struct.pack("<2q", architecture.capability, len(content)) + content, shared_bytes)


def install(patch, driver, *, compiles=False):
    """Makes `driver` the one that cliffless finds. With `compiles`, its cubins are real."""

    def recorded(source, compile_kernel=cubins.compile_kernel, **where):
        driver.compiled[source.name] = source
        return compile_kernel(source, **where)

    patch.setattr(api, "open_library", lambda: driver.library)
    patch.setattr(gpu, "api", functools.cache(api.Api))
    patch.setattr(gpu, "_open", functools.cache(gpu.Gpu))
    patch.setattr(executor, "_warn_once", functools.cache(executor._warn_once.__wrapped__))
    patch.setattr(cubins, "compile_kernel", recorded if compiles else _made_up_cubin)
