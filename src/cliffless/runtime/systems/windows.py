"""What the runtime asks of Windows."""

from __future__ import annotations

import ctypes
import mmap
import msvcrt
import os
import stat
import struct
import sys
import time
from contextlib import suppress
from ctypes import byref, c_size_t, c_uint64
from ctypes.wintypes import DWORD
from functools import cache, partial

from cliffless.errors import UnsupportedError
from cliffless.runtime.systems import portable, windows_access
from cliffless.runtime.systems.win32 import THIS_PROCESS, checked, kernel

NAME = "windows"
HUGE_PAGE = portable.HUGE_PAGE  # only a unit of growth here: large pages need a privilege
# Where generated code finds the C library, waiting on an address, threads and the clock, and the stack's probe.
_LIBRARIES = ("ucrtbase", "api-ms-win-core-synch-l1-2-0", "kernel32", "ntdll")

_COMMIT_AND_RESERVE, _RELEASE = 0x3000, 0x8000
_PAGE_READONLY, _PAGE_READWRITE, _PAGE_EXECUTE_READ = 0x02, 0x04, 0x20
_FILE_MAP_READ = 0x4
_GENERIC_READ, _WRITE_ATTRIBUTES = 0x80000000, 0x100
_SHARE_ALL = 0x7  # so that others can write, rename and delete it meanwhile
_OPEN_EXISTING = 3
_OPEN_LINK_OR_FOLDER = 0x00200000 | 0x02000000
_FILE_BASIC_INFO = 0
_TICK_NS = 100
_TICKS_BEFORE_1970 = 116_444_736_000_000_000

_PROCESSOR_CORES = 0
_CORE = struct.Struct("<4xIxB22xQH")  # its record's size, its efficiency class, its CPUs, and their group
_MEMORY_STATUS = struct.Struct("<I4xQ48x")  # its own size, and the physical memory
_JOB_LIMITS, _JOB_CPU_RATE = 9, 15
_LIMITS = struct.Struct("<16xI92xQQ16x")  # flags, and the bytes for each process and for all
_LIMITS_PROCESS, _LIMITS_JOB = 0x100, 0x200
_RATE = struct.Struct("<II")  # flags, and a share of the machine
_HARD_CAP = 0x1 | 0x4
_WHOLE_MACHINE = 10_000

is_private = windows_access.is_private


# Memory


def private_memory(size: int, *, huge_pages: bool = False) -> mmap.mmap:
    return mmap.mmap(-1, max(size, 1))


def grown_memory(memory: mmap.mmap, size: int, *, huge_pages: bool = False) -> mmap.mmap:
    return portable.move_content(memory, private_memory(size))


def release_free_memory() -> None:
    """The heap hands large blocks back as they are freed."""


# Code


def executable_memory(code: bytes | bytearray) -> memoryview:
    size = len(code)
    address = checked(kernel.VirtualAlloc(None, size, _COMMIT_AND_RESERVE, _PAGE_READWRITE))
    memory = portable.owned_pages(address, size, partial(kernel.VirtualFree, address, 0, _RELEASE))
    ctypes.memmove(address, bytes(code), size)
    if not kernel.VirtualProtect(address, size, _PAGE_EXECUTE_READ, byref(DWORD())):
        raise UnsupportedError(f"this system forbids generated code: {ctypes.FormatError(ctypes.get_last_error())}")
    kernel.FlushInstructionCache(THIS_PROCESS, address, size)
    return memory


@cache
def function_address(name: str) -> int:
    for library in _LIBRARIES:
        if function := getattr(ctypes.CDLL(f"{library}.dll"), name, None):
            return ctypes.cast(function, ctypes.c_void_p).value or 0
    raise UnsupportedError(f"generated code calls {name}, which this Windows lacks")


def name_for_profilers(functions: list[tuple[int, int, str]]) -> None:
    """Windows has no `perf`."""


def start_thread(function: int, argument: int) -> bool:
    if thread := kernel.CreateThread(None, 0, function, argument, 0, None):
        kernel.CloseHandle(thread)
    return bool(thread)


# Files


def map_file(descriptor: int, size: int) -> memoryview:
    """Python's `mmap` would hold the file open, and then nobody could move it aside."""
    mapping = checked(kernel.CreateFileMappingW(msvcrt.get_osfhandle(descriptor), None, _PAGE_READONLY, 0, 0, None))
    try:
        address = checked(kernel.MapViewOfFile(mapping, _FILE_MAP_READ, 0, 0, size))
    finally:
        kernel.CloseHandle(mapping)
    return portable.owned_pages(address, size, partial(kernel.UnmapViewOfFile, address))


def write_atomically(path: str, pieces: list[memoryview], *, private: bool = False) -> None:
    """A new file takes its folder's permissions, which `open_private` checks."""
    with portable.replacement(path, _replace, private=private) as descriptor:
        portable.write_in_turn(descriptor, pieces)


def _replace(new: str, path: str) -> None:
    """A file that is mapped cannot be replaced, but it can be moved aside. For a moment there is then none."""
    try:
        os.replace(new, path)
    except PermissionError:
        if not os.path.isfile(path) or not os.access(path, os.W_OK):
            raise
        aside = portable.partial_name(path)
        os.rename(path, aside)
        try:
            os.replace(new, path)
        except OSError:
            os.rename(aside, path)
            raise
        delete(aside)


def delete(path: str) -> None:
    """A file stays while it is mapped."""
    with suppress(PermissionError):
        os.unlink(path)


def open_private(path: str) -> int | None:
    try:
        handle = checked(
            kernel.CreateFileW(path, _GENERIC_READ, _SHARE_ALL, None, _OPEN_EXISTING, _OPEN_LINK_OR_FOLDER, None)
        )
    except FileNotFoundError:
        return None
    descriptor = msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)
    with suppress(OSError):
        is_link_or_folder = stat.FILE_ATTRIBUTE_REPARSE_POINT | stat.FILE_ATTRIBUTE_DIRECTORY
        if not os.fstat(descriptor).st_file_attributes & is_link_or_folder and is_private(descriptor):
            return descriptor
    os.close(descriptor)
    return None


def mark_used(descriptor: int) -> None:
    with suppress(OSError):
        handle = checked(kernel.ReOpenFile(msvcrt.get_osfhandle(descriptor), _WRITE_ATTRIBUTES, _SHARE_ALL, 0))
        now = c_uint64(time.time_ns() // _TICK_NS + _TICKS_BEFORE_1970)
        kernel.SetFileTime(handle, None, None, byref(now))
        kernel.CloseHandle(handle)


def changed_at(descriptor: int) -> int:
    """`st_ctime` is here the time of creation. A file system that keeps no time of change gives 1601."""
    information = (ctypes.c_int64 * 5)()
    handle = msvcrt.get_osfhandle(descriptor)
    kernel.GetFileInformationByHandleEx(handle, _FILE_BASIC_INFO, information, ctypes.sizeof(information))
    _, _, _, changed, _ = information
    return int(changed - _TICKS_BEFORE_1970) * _TICK_NS


# The machine, and this process's share of it


def architecture() -> str | None:
    """That of this Python, which on Arm may be one for x86-64."""
    return "x86_64" if "(AMD64)" in sys.version else "arm64" if "(ARM64)" in sys.version else None


def arm_capabilities() -> int:
    """There is no target for Windows on Arm."""
    return 0


def arm_identity() -> int:
    return 0


def _core_records() -> bytes:
    size = DWORD()
    kernel.GetLogicalProcessorInformationEx(_PROCESSOR_CORES, None, byref(size))
    records = ctypes.create_string_buffer(size.value)
    checked(kernel.GetLogicalProcessorInformationEx(_PROCESSOR_CORES, records, byref(size)))
    return records.raw


def _affinity() -> int | None:
    """The CPUs that this process is confined to, if it is. They lie in one group, of up to 64."""
    own, every = c_size_t(), c_size_t()
    checked(kernel.GetProcessAffinityMask(THIS_PROCESS, byref(own), byref(every)))
    spans_groups = sys.getwindowsversion().build >= 20348  # from Windows 11 and Server 2022
    return None if not own.value or (own.value == every.value and spans_groups) else own.value


def _efficiency_classes() -> list[int]:
    """One for each physical core that this process may use. A higher class is faster."""
    records, affinity = _core_records(), _affinity()
    classes = []
    offset = 0
    while offset < len(records):
        size, efficiency_class, cpus, group = _CORE.unpack_from(records, offset)
        if affinity is None or (group == 0 and cpus & affinity):  # the first group stands for the process's own
            classes.append(efficiency_class)
        offset += size
    return classes


def _job_setting(kind: int, layout: struct.Struct) -> tuple[int, ...]:
    """Zeros outside a job object, which is how a container sets limits."""
    setting = ctypes.create_string_buffer(layout.size)
    kernel.QueryInformationJobObject(None, kind, setting, layout.size, None)
    return layout.unpack(setting.raw)


def usable_cores() -> int:
    cores = len(_efficiency_classes())
    flags, rate = _job_setting(_JOB_CPU_RATE, _RATE)
    if flags & _HARD_CAP == _HARD_CAP:
        cores = min(cores, (os.cpu_count() or 1) * rate // _WHOLE_MACHINE)
    return max(1, cores)


def fast_cores() -> int | None:
    classes = _efficiency_classes()
    return classes.count(max(classes)) if len(set(classes)) > 1 else None


def usable_memory() -> int:
    status = ctypes.create_string_buffer(_MEMORY_STATUS.pack(_MEMORY_STATUS.size, 0), _MEMORY_STATUS.size)
    checked(kernel.GlobalMemoryStatusEx(status))
    _, physical = _MEMORY_STATUS.unpack(status.raw)
    flags, for_process, for_job = _job_setting(_JOB_LIMITS, _LIMITS)
    limits = [limit for flag, limit in ((_LIMITS_PROCESS, for_process), (_LIMITS_JOB, for_job)) if flags & flag]
    return int(min([physical, *limits]))
