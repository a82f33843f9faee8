"""Where a program's kernels run, and where its weights and arenas lie.

A GPU is one too, but a call on it does more: see `runtime.cuda`.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from cliffless.errors import UnsupportedError
from cliffless.runtime.cpu import require_target
from cliffless.runtime.native import address_of, borrow
from cliffless.runtime.program import Array, Program
from cliffless.runtime.systems import system


class NoGpuError(UnsupportedError):
    """There is no GPU that this process can use, or compile this model for. A session then falls back to the CPU."""


class Memory(NamedTuple):
    """Bytes on a device."""

    address: int
    size: int
    owner: Any  # dropping it frees them


class Device(Protocol):
    def usable_memory(self) -> int:
        """The most bytes that this process could have."""

    def allocate(self, size: int, old: Memory | None) -> Memory:
        """At least `size` bytes, which take the place of `old` and start with its content, as far as it fits.

        Raises `MemoryError`.
        """

    def prepare(self, memory: Memory) -> None:
        """Pays now what a first use of new memory would."""

    def copy_in(self, array: Array) -> Memory:
        """A contiguous array's content, for kernels to read. It may be the array's own memory."""

    def copy_out(self, address: int, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
        """A new array of what lies at `address`, once the steps so far have ended."""

    def wait(self) -> None:
        """Returns once the steps so far have ended."""


class Cpu:
    """Its memory is the host's, and its steps have ended whenever the driver returns."""

    def usable_memory(self) -> int:
        return system.usable_memory()

    def allocate(self, size: int, old: Memory | None) -> Memory:
        huge = size > system.HUGE_PAGE // 2
        unit = system.HUGE_PAGE if huge else mmap.PAGESIZE
        size = -(-max(size, 1) // unit) * unit
        try:
            if old is None:
                pages = system.private_memory(size, huge_pages=huge)
            else:
                pages = system.grown_memory(old.owner, size, huge_pages=huge)
        except (OSError, OverflowError) as error:
            raise MemoryError(str(error)) from error
        return Memory(address_of(pages), size, pages)

    def prepare(self, memory: Memory) -> None:
        memory.owner[:: mmap.PAGESIZE] = bytes(memory.size // mmap.PAGESIZE)  # takes the page faults

    def copy_in(self, array: Array) -> Memory:
        return Memory(array.ctypes.data, array.nbytes, array)

    def copy_out(self, address: int, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
        return borrow(address, dtype, shape).copy()

    def wait(self) -> None:
        pass


DEVICES: dict[str, Callable[[], Device]] = {"cpu": Cpu}  # by the name that a program records


def require_runnable(program: Program, name: str) -> None:
    """Refuses a stored program that was compiled for another system, device or CPU."""
    known = [*DEVICES, "cuda"]
    if program.system != system.NAME or program.device not in known:
        raise UnsupportedError(
            f"{name} was compiled for the device {program.device!r} on {program.system!r}, and this cliffless runs"
            f" {' and '.join(map(repr, known))} on {system.NAME!r}. Compile the model again with --target host"
        )
    if program.device == "cuda":
        from cliffless.runtime.cuda.gpu import require_gpu

        require_gpu(program, name)
    else:
        require_target(program.target, name)
