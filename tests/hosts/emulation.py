"""The option `--cpu NAME`, with which the engine in this process acts as it does on another x86 CPU.

The engine is shown that CPU's flags, so it chooses that CPU's kernels and writes their LLVM text unchanged. Where
this machine could not run the text, it is compiled to AVX2. Child processes and the peers see the real CPU.
"""

from dataclasses import replace
from functools import wraps

import pytest

from cliffless.runtime import cpu, families
from tests.hosts.instructions import for_avx2

_AVX2, _AVX512 = "x86-64-v3", "x86-64-v4"
CPUS = {
    "sse4": {"name": "x86-64-v2", "features": []},
    "avx2": {"name": _AVX2, "features": []},
    "avx2-vnni": {"name": _AVX2, "features": ["avxvnni"]},
    "avx512": {"name": _AVX512, "features": []},
    "avx512-vnni": {"name": _AVX512, "features": ["avx512vnni"]},
}


def pytest_addoption(parser):
    parser.addoption("--cpu", choices=list(CPUS), help="Choose kernels as this CPU does, emulating what is missing.")


def pytest_configure(config):
    if name := config.getoption("cpu"):
        patch = pytest.MonkeyPatch()
        config.add_cleanup(patch.undo)
        emulate(name, patch)


def emulate(name, patch):
    from cliffless.codegen import machine

    read_flags = cpu.cpu_flags.__wrapped__
    real_flags, shown_flags = read_flags(), cpu.required_flags(CPUS[name])
    if not cpu.TARGET_FLAGS[_AVX2] <= real_flags:
        raise pytest.UsageError("--cpu needs a machine with AVX2")
    native_code = machine.object_code

    def object_code(target, text):
        needed = cpu.required_flags({"name": target.cpu, "features": target.features})
        if needed <= shown_flags and not needed <= real_flags:
            return native_code(replace(target, cpu=_AVX2, features=()), for_avx2(text))
        return native_code(target, text)

    @wraps(read_flags)  # so that `__wrapped__` still asks the real CPU
    def cpu_flags():
        return shown_flags

    patch.setattr(cpu, "cpu_flags", cpu_flags)
    patch.setattr(families, "host_tuning", lambda: None)
    patch.setattr(machine, "object_code", object_code)
