"""Everything that generated code asks of Linux, and of the CPU's control registers."""

from __future__ import annotations

import numpy as np

from cliffless.codegen.function import Function
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register

_CLOCK_MONOTONIC = 1
_FUTEX_WAIT_PRIVATE, _FUTEX_WAKE_PRIVATE = 128, 129
_X86_FLUSHING_MODE = 0x9FC0  # round to nearest, exceptions masked, denormal inputs and results read as zero
_ARM_FLUSHING_MODE = 1 << 24


def nanoseconds(function: Function) -> Register:
    time = function.stack(np.int64, 2)
    function.call("clock_gettime", [function.constant(_CLOCK_MONOTONIC, np.int32), time], np.int32)
    return time[0] * 1_000_000_000 + time[1]


def _futex(word: Pointer, operation: int, number: int) -> None:
    function = word.function
    call = 98 if function.target.is_arm else 202
    arguments: list[Index] = [call, word.address, operation, number, 0]
    function.call("syscall", [function.index(argument) for argument in arguments], np.int64, variadic=True)


def sleep_while_set(flag: Pointer) -> None:
    """Sleeps if the flag is 1. It may return early."""
    _futex(flag, _FUTEX_WAIT_PRIVATE, 1)


def clear_and_wake(flag: Pointer) -> None:
    with flag.function.when(flag.atomic_load() > 0):
        flag.atomic_store(0)
        _futex(flag, _FUTEX_WAKE_PRIVATE, 1)


def yield_cpu(function: Function) -> None:
    function.call("sched_yield", [], np.int32)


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
