"""Each system's calling convention, read from the assembly. tests/platforms runs the code."""

import re

import numpy as np
import pytest

from cliffless.codegen.function import Function
from cliffless.codegen.machine import assembly
from cliffless.cpu.backend import CpuBackend
from cliffless.cpu.targets import find_target
from tests.cli.commands import command, saved
from tests.session.support import RELU


def crowded(target_name):
    """A function that wants every register, and a frame of 64 KiB."""
    target = find_target(target_name)
    code = Function("crowded", target, 1)
    words = code.pointer_to(code.parameters[0], np.int64)
    floats = code.pointer_to(code.parameters[0], np.float64)
    code.call_address(words[0], code.stack(np.int64, 8192))
    held = [(pointer, index, pointer[index]) for pointer in (words, floats) for index in range(40)]
    words.atomic_store(0)
    for pointer, index, value in reversed(held):
        pointer[index * 3 + 100] = value * value
    return assembly(code.finish().text, target)


def test_apple_code_leaves_x18_alone_and_keeps_a_frame_record():
    assert re.search(r"\bx18\b", crowded("aarch64-linux"))
    code = crowded("aarch64-macos")
    assert not re.search(r"\b[xw]18\b", code)
    assert len(re.findall(r"^\s+(?!stp|ldp)\w+\s+x29,", code, re.MULTILINE)) == 1
    assert re.search(r"(mov|add)\s+x29, sp", code)


@pytest.mark.parametrize("level", ["v2", "v3", "v4"])
def test_windows_code_saves_its_callers_registers_and_probes_a_large_frame(level):
    code = crowded(f"x86-64-{level}-windows")
    assert "__chkstk" in code
    assert {"%rsi", "%rdi"} <= set(re.findall(r"pushq\s+(%\w+)", code))
    assert len(set(re.findall(r"movaps\s+%xmm([6-9]|1[0-5]), -\d+\(%rbp\)", code))) == 10


@pytest.mark.parametrize(
    ("target", "imports"),
    [
        ("aarch64-linux", "clock_gettime sched_yield syscall"),
        ("aarch64-macos", "__ulock_wait __ulock_wake clock_gettime_nsec_np sched_yield"),
        (
            "x86-64-v3-windows",
            "QueryPerformanceCounter QueryPerformanceFrequency SwitchToThread WaitOnAddress WakeByAddressSingle",
        ),
    ],
)
def test_a_worker_calls_only_its_own_system(target, imports):
    assert sorted(CpuBackend(find_target(target)).pool().imports) == imports.split()


@pytest.mark.parametrize("target", ["x86-64-v3-windows", "aarch64-macos"])
def test_a_c_library_for_another_system_is_refused(tmp_path, target):
    arguments = [saved(tmp_path, RELU), "--emit", "library", "-o", tmp_path / "libm.so", "--target", target]
    assert f"only for Linux, and the target is {target}" in command("compile", *arguments, status=2)
