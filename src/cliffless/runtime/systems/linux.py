"""What the runtime asks of Linux.

Importing this must work anywhere, since the cliff finder runs where the engine does not.
"""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress

from cliffless.cpu_speeds import relative_speeds
from cliffless.runtime.systems import portable, posix

NAME = "linux"  # as a program records it
HUGE_PAGE = portable.HUGE_PAGE
SLOW_PERCENT = 60  # of the fastest core's speed. Arm's middle cores lie above that, and its little ones below.
_AT_HWCAP, _AT_HWCAP2 = 16, 26
# The files that hold each controller's limit, in versions 1 and 2 of cgroups. The CPU's is a quota over a period.
CGROUP_FILES = {
    "cpu": (["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"]),
    "memory": (["memory.limit_in_bytes"], ["memory.max"]),
}

changed_at = posix.changed_at
delete = posix.delete
function_address = posix.function_address
is_private = posix.is_private
mark_used = posix.mark_used
name_for_profilers = posix.name_for_profilers
open_private = posix.open_private
start_thread = posix.start_thread


# Memory


def private_memory(size: int, *, huge_pages: bool = False) -> mmap.mmap:
    """Zeroed pages that cost nothing until they are touched."""
    memory = posix.anonymous_memory(size)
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
    if trim := getattr(posix.c_library(), "malloc_trim", None):
        trim(0)


def executable_memory(code: bytes | bytearray) -> mmap.mmap:
    """A copy of `code` that can be run, and no longer written."""
    # On Arm, the kernel makes the instruction cache coherent when a page becomes executable.
    memory, _ = posix.protected_copy(code)
    return memory


# Files


def map_file(descriptor: int, size: int) -> memoryview:
    """The first `size` bytes of a file, which processes share. It needs the descriptor no longer."""
    return posix.map_file(descriptor, size, mmap.MADV_HUGEPAGE)


def write_atomically(path: str, pieces: list[memoryview], *, private: bool = False) -> None:
    """Readers see the old file or the whole new one, and those who have mapped the old one keep it."""
    pieces = list(pieces)
    with portable.replacement(path, os.replace, private=private) as descriptor:
        while pieces:
            written = os.writev(descriptor, pieces)  # one large write lets the page cache use huge pages
            while pieces and written >= len(pieces[0]):
                written -= len(pieces.pop(0))
            if pieces:
                pieces[0] = pieces[0][written:]


# The machine, and this process's share of it


def architecture() -> str | None:
    """What this process runs as, such as x86_64 or aarch64. None unless it is a 64-bit process on this system."""
    return os.uname().machine if sys.platform == NAME and sys.maxsize > 2**32 else None


def arm_capabilities() -> int:
    """The features of an Arm CPU that this process may use, as the 64 bits of AT_HWCAP and then those of AT_HWCAP2."""
    auxiliary_value = posix.c_library().getauxval
    auxiliary_value.restype = ctypes.c_ulong
    first, second = (int(auxiliary_value(ctypes.c_ulong(key))) for key in (_AT_HWCAP, _AT_HWCAP2))
    return first | second << 64


def arm_identity() -> int:
    """The maker and the model of an Arm CPU, as in MIDR_EL1, or 0. Of unequal cores, the last is usually a fast one."""
    last = (os.cpu_count() or 1) - 1
    return int(_read(f"/sys/devices/system/cpu/cpu{last}/regs/identification/midr_el1") or "0", 16)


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


def _count_cores(cpus: Collection[int]) -> int:
    return len({_read(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus})


def usable_cores() -> int:
    """The least of physical cores, CPU affinity and cgroup quota."""
    return max(1, min([_count_cores(os.sched_getaffinity(0)), *_cgroup_limits("cpu")]))


def fast_cores() -> int | None:
    """How many physical cores of the process's affinity are fast ones, or None if it has no slow one."""
    # Every start comes here, and on x86 one file tells all. Clock rates would also set AMD's compact cores apart,
    # which are not slow.
    files = ["cpu_capacity"] if architecture() == "aarch64" else []
    speeds = relative_speeds(os.sched_getaffinity(0), lambda file: _read(f"/sys/devices/{file}"), files)
    fastest = max(speeds.values())
    fast = [cpu for cpu, speed in speeds.items() if 100 * speed > SLOW_PERCENT * fastest]
    return _count_cores(fast) if len(fast) < len(speeds) else None


def usable_memory() -> int:
    """The lesser of the machine's memory and the cgroup's limit, in bytes."""
    return min([os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE, *_cgroup_limits("memory")])
