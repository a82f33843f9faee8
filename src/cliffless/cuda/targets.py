"""The GPUs that kernels can be compiled for, and the arithmetic of their products."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from cliffless.codegen.targets import Target
from cliffless.cpu.targets import AVX2, NEON, find_target, host_target
from cliffless.errors import InputError
from cliffless.runtime.device import NoGpuError


@dataclass(frozen=True)
class Architecture:
    capability: int  # 90 for sm_90
    processors: int  # of a typical card. The real count is not used, so that all cards give the same bits.
    shared_bytes: int  # the most that one block may have

    @property
    def name(self) -> str:
        return f"sm_{self.capability}"

    @property
    def has_tf32(self) -> bool:
        return self.capability >= 80

    @property
    def overlaps_launches(self) -> bool:
        """Whether a kernel may start while the one before it ends."""
        return self.capability >= 90


_KIB = 1024
ARCHITECTURES = {
    architecture.name: architecture
    for architecture in (
        Architecture(75, 40, 64 * _KIB),
        Architecture(80, 108, 163 * _KIB),
        Architecture(86, 72, 99 * _KIB),
        Architecture(87, 16, 163 * _KIB),
        Architecture(89, 76, 99 * _KIB),
        Architecture(90, 132, 227 * _KIB),
        Architecture(100, 148, 227 * _KIB),
        Architecture(103, 148, 227 * _KIB),
        Architecture(120, 84, 99 * _KIB),
    )
}


def find_architecture(name: str) -> Architecture:
    if name not in ARCHITECTURES:
        raise NoGpuError(f"there are no kernels for {name!r}, only for {', '.join(ARCHITECTURES)}")
    return ARCHITECTURES[name]


def parse_target(text: str) -> tuple[Architecture, Target]:
    """`cuda:sm_90`, perhaps with `+` and a CPU's target. The default suits any server of this machine's kind."""
    gpu, _, cpu = text.lower().partition(":")[2].partition("+")
    if gpu not in ARCHITECTURES:
        raise InputError(f"there is no target {text!r}; for a GPU choose cuda: and one of {', '.join(ARCHITECTURES)}")
    usual = NEON if host_target().is_arm else AVX2
    host = find_target(cpu) if cpu else usual
    if host.system != usual.system:
        raise InputError(f"there is no target {text!r}: programs for a GPU run only on Linux")
    return ARCHITECTURES[gpu], host


class Arithmetic(StrEnum):
    """What products multiply. They always sum in float32."""

    FLOAT32 = "float32"
    TF32 = "tf32"
    FLOAT16 = "float16"
