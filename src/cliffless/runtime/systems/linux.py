"""What the runtime asks of Linux. Another system's module has the same public names.

Importing this must work anywhere, since the cliff finder runs where the engine does not.
"""

from __future__ import annotations

import ctypes
import errno
import math
import mmap
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import numpy as np

from cliffless.errors import UnsupportedError

NAME = "linux"  # as a program records it
HUGE_PAGE = 2 * 2**20
_AT_HWCAP = 16
# The files that hold each controller's limit, in versions 1 and 2 of cgroups. The CPU's is a quota over a period.
CGROUP_FILES = {
    "cpu": (["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"]),
    "memory": (["memory.limit_in_bytes"], ["memory.max"]),
}


@cache
def _c_library() -> ctypes.CDLL:
    """The process's own symbols. Python is linked with the C and maths libraries."""
    library = ctypes.CDLL(None, use_errno=True)
    span = (ctypes.c_void_p, ctypes.c_size_t)
    library.mmap.argtypes = [*span, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    library.mmap.restype = ctypes.c_ssize_t
    library.munmap.argtypes = span
    library.mprotect.argtypes = library.madvise.argtypes = [*span, ctypes.c_int]
    return library


# Memory


def private_memory(size: int, *, huge_pages: bool = False) -> mmap.mmap:
    """Zeroed pages that cost nothing until they are touched."""
    memory = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if huge_pages:
        _prefer_huge_pages(memory)
    return memory


def grown_memory(memory: mmap.mmap, size: int, *, huge_pages: bool = False) -> mmap.mmap:
    """Takes the place of `memory`, and starts with its content. Linux moves the pages rather than copy them."""
    memory.resize(size)
    if huge_pages:
        _prefer_huge_pages(memory)
    return memory


def _prefer_huge_pages(memory: mmap.mmap) -> None:
    with suppress(OSError):  # a kernel built without them
        memory.madvise(mmap.MADV_HUGEPAGE)


def release_free_memory() -> None:
    """Hands freed heap pages back to the system, which glibc does only when asked."""
    if trim := getattr(_c_library(), "malloc_trim", None):
        trim(0)


# Code


def executable_memory(code: bytes | bytearray) -> mmap.mmap:
    """A copy of `code` that can be run, and no longer written."""
    memory = private_memory(len(code))
    memory.write(code)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    # On Arm, the kernel makes the instruction cache coherent when a page becomes executable.
    if _c_library().mprotect(address, len(memory), mmap.PROT_READ | mmap.PROT_EXEC):
        raise UnsupportedError(f"this system forbids generated code: {os.strerror(ctypes.get_errno())}")
    return memory


def function_address(name: str) -> int:
    """Where a function that generated code imports lies."""
    return ctypes.cast(_c_library()[name], ctypes.c_void_p).value or 0


def name_for_profilers(functions: list[tuple[int, int, str]]) -> None:
    """Takes each one's address, size and name. `perf report` looks for them in this file, and only there."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
    with open(os.open(f"/tmp/perf-{os.getpid()}.map", flags, 0o600), "w") as file:
        file.writelines(f"{address:x} {size:x} {name}\n" for address, size, name in functions)


def start_thread(function: int, argument: int) -> bool:
    """Runs native code on a thread that Python knows nothing of. Returns False at the system's limit on threads."""
    thread = ctypes.byref(ctypes.c_ulong())
    return not _c_library().pthread_create(thread, None, ctypes.c_void_p(function), ctypes.c_void_p(argument))


# Files


class _FileMapping:
    """Read-only pages of a file, unmapped when dropped. Python's `mmap` would hold a file descriptor that long."""

    _address = -1

    def __init__(self, descriptor: int, size: int):
        library = _c_library()
        self._size = size
        self._unmap = library.munmap  # this module's names may be gone when the interpreter drops a session
        self._address = library.mmap(None, size, mmap.PROT_READ, mmap.MAP_PRIVATE, descriptor, 0)
        if self._address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        library.madvise(self._address, size, mmap.MADV_HUGEPAGE)
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (self._address, True)}

    def __del__(self) -> None:
        if self._address != -1:
            self._unmap(self._address, self._size)


def map_file(descriptor: int, size: int) -> memoryview:
    """The first `size` bytes of a file, which processes share. It needs the descriptor no longer."""
    return np.asarray(_FileMapping(descriptor, size)).data


def write_atomically(path: str, pieces: list[memoryview], *, private: bool = False) -> None:
    """Readers see the old file or the whole new one, and those who have mapped the old one keep it."""
    partial = f"{path}.{os.urandom(6).hex()}.partial"
    descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
    try:
        pieces = list(pieces)
        while pieces:
            written = os.writev(descriptor, pieces)  # one large write lets the page cache use huge pages
            while pieces and written >= len(pieces[0]):
                written -= len(pieces.pop(0))
            if pieces:
                pieces[0] = pieces[0][written:]
        os.replace(partial, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial)
        raise
    finally:
        os.close(descriptor)


def is_private(file: str | int) -> bool:
    """Whether this user alone can write to a path or an open file."""
    status = os.stat(file)
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def open_private(path: str) -> int | None:
    """A descriptor to read from, or None if there is no regular file there that this user alone can write to."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ELOOP):  # the second means a link
            return None
        raise
    if stat.S_ISREG(os.fstat(descriptor).st_mode) and is_private(descriptor):
        return descriptor
    os.close(descriptor)
    return None


def mark_used(descriptor: int) -> None:
    """Sets a file's time to now, if that is allowed."""
    with suppress(OSError):
        os.utime(descriptor)


# The machine, and this process's share of it


def architecture() -> str | None:
    """What this process runs as, such as x86_64 or aarch64. None unless it is a 64-bit process on this system."""
    return os.uname().machine if sys.platform == NAME and sys.maxsize > 2**32 else None


def arm_capabilities() -> int:
    """The features of an Arm CPU that this process may use, as the bits of AT_HWCAP."""
    auxiliary_value = _c_library().getauxval
    auxiliary_value.restype = ctypes.c_ulong
    return int(auxiliary_value(ctypes.c_ulong(_AT_HWCAP)))


def _read(path: str) -> str:
    """One of the kernel's small files, or nothing where it has no such file."""
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _cgroup_limits(controller: str) -> Iterator[int]:
    """The limits that this process's cgroup and those above it set."""
    version_1, version_2 = CGROUP_FILES[controller]
    for line in _read("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        parts = path.rstrip("/").split("/")
        for depth in range(len(parts)):
            folder = f"/sys/fs/cgroup/{controllers}{'/'.join(parts[: depth + 1])}"
            fields = " ".join(_read(f"{folder}/{name}") for name in (version_1 if controllers else version_2)).split()
            if fields and all(field.isdigit() for field in fields):  # no limit is "max" or -1
                yield int(fields[0]) // math.prod(map(int, fields[1:]))


def usable_cores() -> int:
    """The least of physical cores, CPU affinity and cgroup quota."""
    cpus = os.sched_getaffinity(0)
    cores = {_read(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus}
    return max(1, min([len(cores), *_cgroup_limits("cpu")]))


def usable_memory() -> int:
    """The lesser of the machine's memory and the cgroup's limit, in bytes."""
    return min([os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE, *_cgroup_limits("memory")])
