"""What Linux and macOS do alike. Importing this must work anywhere."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import stat
from contextlib import suppress
from functools import cache, partial

from cliffless.errors import UnsupportedError
from cliffless.runtime.systems.portable import owned_pages


@cache
def c_library() -> ctypes.CDLL:
    """The process's own symbols. Python is linked with the C and maths libraries."""
    library = ctypes.CDLL(None, use_errno=True)
    span = (ctypes.c_void_p, ctypes.c_size_t)
    library.mmap.argtypes = [*span, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    library.mmap.restype = ctypes.c_ssize_t
    library.munmap.argtypes = span
    library.mprotect.argtypes = library.madvise.argtypes = [*span, ctypes.c_int]
    return library


def anonymous_memory(size: int) -> mmap.mmap:
    return mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)


# Code


def protected_copy(code: bytes | bytearray) -> tuple[mmap.mmap, int]:
    """Pages that hold `code`, which can be run and no longer written, and their address."""
    memory = anonymous_memory(len(code))
    memory.write(code)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    if c_library().mprotect(address, len(memory), mmap.PROT_READ | mmap.PROT_EXEC):
        raise UnsupportedError(f"this system forbids generated code: {os.strerror(ctypes.get_errno())}")
    return memory, address


def function_address(name: str) -> int:
    """Where a function that generated code imports lies."""
    return ctypes.cast(c_library()[name], ctypes.c_void_p).value or 0


def name_for_profilers(functions: list[tuple[int, int, str]]) -> None:
    """Takes each one's address, size and name. `perf report` looks for them in this file, and only there."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
    with open(os.open(f"/tmp/perf-{os.getpid()}.map", flags, 0o600), "w") as file:
        file.writelines(f"{address:x} {size:x} {name}\n" for address, size, name in functions)


def start_thread(function: int, argument: int) -> bool:
    """Runs native code on a thread that Python knows nothing of. Returns False at the system's limit on threads."""
    thread = ctypes.byref(ctypes.c_ulong())
    return not c_library().pthread_create(thread, None, ctypes.c_void_p(function), ctypes.c_void_p(argument))


# Files


def map_file(descriptor: int, size: int, advice: int | None = None) -> memoryview:
    """The first `size` bytes of a file, which processes share. Python's `mmap` would hold a descriptor that long."""
    library = c_library()
    address = library.mmap(None, size, mmap.PROT_READ, mmap.MAP_PRIVATE, descriptor, 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    if advice is not None:
        library.madvise(address, size, advice)
    return owned_pages(address, size, partial(library.munmap, address, size))


def delete(path: str) -> None:
    """Those who have mapped the file keep it."""
    os.unlink(path)


def is_private(file: str | int) -> bool:
    """Whether only this user and root can write to a path or an open file. Root could change our code anyway."""
    status = os.stat(file)
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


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


def changed_at(descriptor: int) -> int:
    """When a file last changed, in nanoseconds. Unlike its time of modification, programs do not set this."""
    return os.fstat(descriptor).st_ctime_ns
