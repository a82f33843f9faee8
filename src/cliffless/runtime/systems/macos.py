"""What the runtime asks of macOS."""

from __future__ import annotations

import ctypes
import mmap
import os

from cliffless.runtime.systems import portable, posix

NAME = "macos"
HUGE_PAGE = portable.HUGE_PAGE  # only a unit of growth here
_APPLE_SILICON = 1 << 1 | 1 << 8 | 1 << 20  # NEON, atomics and dot products, which the M1 already has
_MADE_BY_APPLE = 0x61 << 24

changed_at = posix.changed_at
delete = posix.delete
function_address = posix.function_address
is_private = posix.is_private
map_file = posix.map_file
mark_used = posix.mark_used
name_for_profilers = posix.name_for_profilers
open_private = posix.open_private
start_thread = posix.start_thread


def private_memory(size: int, *, huge_pages: bool = False) -> mmap.mmap:
    return posix.anonymous_memory(size)


def grown_memory(memory: mmap.mmap, size: int, *, huge_pages: bool = False) -> mmap.mmap:
    return portable.move_content(memory, private_memory(size))


def release_free_memory() -> None:
    posix.c_library().malloc_zone_pressure_relief(None, ctypes.c_size_t(0))  # from every zone, as much as it can


def executable_memory(code: bytes | bytearray) -> mmap.mmap:
    """MAP_JIT is for pages that are writable and executable at once, which these never are."""
    memory, address = posix.protected_copy(code)
    posix.c_library().sys_icache_invalidate(ctypes.c_void_p(address), ctypes.c_size_t(len(memory)))
    return memory


def write_atomically(path: str, pieces: list[memoryview], *, private: bool = False) -> None:
    with portable.replacement(path, os.replace, private=private) as descriptor:
        portable.write_in_turn(descriptor, pieces)  # `writev` refuses 2 GiB here


def architecture() -> str | None:
    machine = os.uname().machine
    return "aarch64" if machine == "arm64" else machine


def arm_capabilities() -> int:
    return _APPLE_SILICON


def arm_identity() -> int:
    return _MADE_BY_APPLE


def _sysctl(name: str) -> bytes:
    """One of the kernel's short values, or nothing where it has no such name."""
    value = ctypes.create_string_buffer(64)
    size = ctypes.c_size_t(len(value))
    failed = posix.c_library().sysctlbyname(name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0))
    return b"" if failed else value.raw[: size.value]


def _sysctl_number(name: str) -> int:
    return int.from_bytes(_sysctl(name), "little")


def usable_cores() -> int:
    return max(1, _sysctl_number("hw.physicalcpu"))


def fast_cores() -> int | None:
    """The second of two levels need not be slow: some chips have Super and Performance cores."""
    levels = [f"hw.perflevel{level}" for level in range(_sysctl_number("hw.nperflevels"))]
    fast = [level for level in levels if not _sysctl(f"{level}.name").startswith(b"Efficiency")]
    return sum(_sysctl_number(f"{level}.physicalcpu") for level in fast) if len(fast) < len(levels) else None


def usable_memory() -> int:
    return _sysctl_number("hw.memsize")
