"""Everything that generated code asks of the operating system, and of the CPU's control registers."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from cliffless.codegen.function import Function
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register

_BILLION = 1_000_000_000
_X86_FLUSHING_MODE = 0x9FC0  # round to nearest, exceptions masked, denormal inputs and results read as zero
_ARM_FLUSHING_MODE = 1 << 24


class _System(Protocol):
    """A flag is an int64 that holds 0 or 1, of which the system looks at the low half."""

    yielding: str  # the function that lets another thread run

    def nanoseconds(self, function: Function) -> Register: ...

    def sleep_while_set(self, flag: Pointer) -> None: ...

    def wake(self, flag: Pointer) -> None: ...


class _Linux:
    yielding = "sched_yield"
    _CLOCK_MONOTONIC = 1
    _FUTEX_WAIT_PRIVATE, _FUTEX_WAKE_PRIVATE = 128, 129

    def nanoseconds(self, function: Function) -> Register:
        time = function.stack(np.int64, 2)
        function.call("clock_gettime", [function.constant(self._CLOCK_MONOTONIC, np.int32), time], np.int32)
        return time[0] * _BILLION + time[1]

    def sleep_while_set(self, flag: Pointer) -> None:
        self._futex(flag, self._FUTEX_WAIT_PRIVATE)

    def wake(self, flag: Pointer) -> None:
        self._futex(flag, self._FUTEX_WAKE_PRIVATE)

    def _futex(self, flag: Pointer, operation: int) -> None:
        function = flag.function
        call = 98 if function.target.is_arm else 202
        arguments: list[Index] = [call, flag.address, operation, 1, 0]
        function.call("syscall", [function.index(argument) for argument in arguments], np.int64, variadic=True)


class _Windows:
    yielding = "SwitchToThread"
    _INFINITE = -1

    def nanoseconds(self, function: Function) -> Register:
        words = function.stack(np.int64, 2)
        function.call("QueryPerformanceCounter", [words], np.int32)
        function.call("QueryPerformanceFrequency", [words + 1], np.int32)
        ticks = words[0]
        frequency = words[1]
        # Ticks times a billion would overflow a quarter of an hour after a boot.
        return ticks // frequency * _BILLION + ticks % frequency * _BILLION // frequency

    def sleep_while_set(self, flag: Pointer) -> None:
        function = flag.function
        unwanted = function.stack(np.int32, 1)
        unwanted[0] = function.constant(1, np.int32)
        timeout = function.constant(self._INFINITE, np.int32)
        function.call("WaitOnAddress", [flag, unwanted, function.index(unwanted.dtype.itemsize), timeout], np.int32)

    def wake(self, flag: Pointer) -> None:
        flag.function.call_void("WakeByAddressSingle", [flag])


class _MacOs:
    """It waits as Apple's libc++ does for `std::atomic`. The documented equivalent needs macOS 14.4."""

    yielding = "sched_yield"
    _CLOCK_UPTIME_RAW = 8
    _COMPARE_AND_WAIT = 1

    def nanoseconds(self, function: Function) -> Register:
        return function.call("clock_gettime_nsec_np", [function.constant(self._CLOCK_UPTIME_RAW, np.int32)], np.int64)

    def sleep_while_set(self, flag: Pointer) -> None:
        function = flag.function
        operation = function.constant(self._COMPARE_AND_WAIT, np.int32)
        no_timeout = function.constant(0, np.int32)
        function.call("__ulock_wait", [operation, flag, function.index(1), no_timeout], np.int32)

    def wake(self, flag: Pointer) -> None:
        function = flag.function
        operation = function.constant(self._COMPARE_AND_WAIT, np.int32)
        function.call("__ulock_wake", [operation, flag, function.index(0)], np.int32)


_SYSTEMS: dict[str, _System] = {"linux": _Linux(), "windows": _Windows(), "macos": _MacOs()}


def nanoseconds(function: Function) -> Register:
    """By the clock of `time.perf_counter_ns`."""
    return _SYSTEMS[function.target.system].nanoseconds(function)


def sleep_while_set(flag: Pointer) -> None:
    """Sleeps if the flag is 1. It may return early."""
    _SYSTEMS[flag.function.target.system].sleep_while_set(flag)


def clear_and_wake(flag: Pointer) -> None:
    with flag.function.when(flag.atomic_load() > 0):
        flag.atomic_store(0)
        _SYSTEMS[flag.function.target.system].wake(flag)


def yield_cpu(function: Function) -> None:
    function.call(_SYSTEMS[function.target.system].yielding, [], np.int32)


def spin_hint(function: Function) -> None:
    if function.target.is_arm:
        function.call_void("llvm.aarch64.hint", [function.constant(1, np.int32)])
    else:
        function.call_void("llvm.x86.sse2.pause", [])


def set_float_mode(function: Function, mode: Index) -> None:
    if function.target.is_arm:
        function.call_void("llvm.aarch64.set.fpcr", [function.index(mode)])
    else:
        word = function.stack(np.int32, 1)
        word[0] = function.index(mode).to(np.int32)
        function.call_void("llvm.x86.sse.ldmxcsr", [word])


def flush_denormals(function: Function) -> Register:
    """Sets the mode that all kernels run in, and returns the one that it replaces."""
    if function.target.is_arm:
        previous = function.call("llvm.aarch64.get.fpcr", [], np.int64)
    else:
        word = function.stack(np.int32, 1)
        function.call_void("llvm.x86.sse.stmxcsr", [word])
        previous = word[0].to(np.int64)
    set_float_mode(function, _ARM_FLUSHING_MODE if function.target.is_arm else _X86_FLUSHING_MODE)
    return previous
