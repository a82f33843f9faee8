"""The CPUs that a target may name, as in `x86-64-linux:znver4`, and the instructions of each that kernels use.

A name selects instructions, and never LLVM's model of that CPU. That model would allow every extension of the CPU, and
a program must list exactly what it needs, so that another CPU can refuse it.
"""

from __future__ import annotations

from typing import NamedTuple


class NamedCpu(NamedTuple):
    level: str  # the target for Linux that it adds to
    features: tuple[str, ...] = ()  # by LLVM's names
    has_bfloat16: bool = False


def _by_name(families: dict[NamedCpu, str]) -> dict[str, NamedCpu]:
    return {name: cpu for cpu, names in families.items() for name in names.split()}


X86_CPUS = _by_name(
    {
        NamedCpu("x86-64-v3"): "haswell broadwell skylake znver1 znver2 znver3",
        NamedCpu("x86-64-v3", ("avxvnni",)): "alderlake raptorlake meteorlake arrowlake lunarlake sierraforest",
        NamedCpu("x86-64-v4"): "skylake-avx512",
        NamedCpu("x86-64-v4", ("avx512vnni",)): "cascadelake icelake-client icelake-server tigerlake rocketlake",
        NamedCpu("x86-64-v4", ("avx512vnni",), has_bfloat16=True): (
            "cooperlake sapphirerapids emeraldrapids graniterapids znver4 znver5"
        ),
    }
)
ARM_CPUS = _by_name(
    {
        NamedCpu("aarch64-linux"): "generic cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73",
        NamedCpu("aarch64-linux", ("dotprod", "lse")): (
            "cortex-a55 cortex-a75 cortex-a76 cortex-a77 cortex-a78 cortex-a78ae cortex-x1 neoverse-n1 apple-m1"
        ),
        NamedCpu("aarch64-linux", ("dotprod", "lse"), has_bfloat16=True): (
            "cortex-a510 cortex-a520 cortex-a710 cortex-a715 cortex-a720 cortex-x2 cortex-x3 cortex-x4 neoverse-n2"
            " neoverse-n3 neoverse-v1 neoverse-v2 neoverse-v3 ampere1 apple-m2 apple-m3 apple-m4"
        ),
    }
)
