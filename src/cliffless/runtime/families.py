"""What kernels are tuned by, for each family of CPUs. A program that was tuned for one family is correct on all.

The caches are not asked for their sizes: a virtual machine may make those up, and a CPU with two kinds of cores answers
for whichever ran the question. Such a CPU is listed by its fast cores.
"""

from __future__ import annotations

from collections.abc import Container
from functools import cache
from typing import NamedTuple

from cliffless.runtime import cpu
from cliffless.runtime.systems import system


class Tuning(NamedTuple):
    l1_kib: int
    l2_kib: int  # one core's share
    halves_avx512: bool = False  # it multiplies 512 bits a cycle, and so no more than it does with AVX2
    unaided_mib: int = 0  # tensors up to this size pass faster without prefetch instructions, whose bursts stall it


_ANY_MODEL = range(256)
_AMD, _INTEL = "Auth", "Genu"  # how the vendors' names begin
# By vendor and family, the models and their tuning. The first match counts.
_X86: dict[tuple[str, int], list[tuple[Container[int], Tuning]]] = {
    (_AMD, 0x17): [(_ANY_MODEL, Tuning(32, 512))],  # Zen and Zen 2
    (_AMD, 0x19): [
        ({*range(0x10, 0x20), *range(0x60, 0x80), *range(0xA0, 0xB0)}, Tuning(32, 1024, halves_avx512=True)),  # Zen 4
        (_ANY_MODEL, Tuning(32, 512)),  # Zen 3
    ],
    (_AMD, 0x1A): [
        ({*range(0x20, 0x30), *range(0x60, 0x70)}, Tuning(48, 1024, halves_avx512=True)),  # Zen 5 for thin laptops
        (_ANY_MODEL, Tuning(48, 1024)),  # Zen 5
    ],
    (_INTEL, 6): [
        ({0x3C, 0x3F, 0x45, 0x46, 0x3D, 0x47, 0x4F, 0x56}, Tuning(32, 256)),  # Haswell and Broadwell
        ({0x4E, 0x5E, 0x8E, 0x9E, 0xA5, 0xA6}, Tuning(32, 256)),  # Skylake to Comet Lake
        ({0x7D, 0x7E, 0xA7}, Tuning(48, 512, halves_avx512=True)),  # Ice Lake and Rocket Lake
        ({0x8C, 0x8D}, Tuning(48, 1280, halves_avx512=True)),  # Tiger Lake
        ({0x97, 0x9A, 0xB7, 0xBA, 0xBF}, Tuning(48, 1280)),  # Alder Lake and Raptor Lake, some of which have more
        ({0xAA, 0xAC, 0xB5, 0xBD, 0xC5, 0xC6}, Tuning(48, 2048)),  # Meteor Lake, and its successors have no less
        ({0x55}, Tuning(32, 1024, unaided_mib=16)),  # Xeons from Skylake to Cooper Lake
        ({0x6A, 0x6C}, Tuning(48, 1280, unaided_mib=16)),  # Ice Lake Xeons
        ({0x8F, 0xCF, 0xAD, 0xAE}, Tuning(48, 2048, unaided_mib=16)),  # Sapphire, Emerald and Granite Rapids
    ],
}
_ARM_LIMITED, _APPLE, _AMPERE = 0x41, 0x61, 0xC0
# By implementer, the part numbers and their tuning. Where a chip's maker chooses the L2, this is a usual size.
_ARM: dict[int, list[tuple[Container[int], Tuning]]] = {
    _ARM_LIMITED: [
        ({0xD03, 0xD05}, Tuning(32, 128)),  # Cortex-A53 and A55
        ({0xD07, 0xD08, 0xD09}, Tuning(32, 256)),  # Cortex-A57, A72 and A73
        ({0xD41, 0xD42}, Tuning(64, 256)),  # Cortex-A78 and A78AE
        ({0xD0B, 0xD0D}, Tuning(64, 512)),  # Cortex-A76 and A77
        ({0xD0C, 0xD40, 0xD49, 0xD4F}, Tuning(64, 1024)),  # Neoverse N1, V1, N2 and V2
        ({0xD44, 0xD48, 0xD4E, 0xD82}, Tuning(64, 1024)),  # Cortex-X1 to X4
    ],
    _APPLE: [(range(0x1000), Tuning(128, 2048))],
    _AMPERE: [({0xAC3, 0xAC4}, Tuning(64, 2048))],  # AmpereOne
}


def x86_tuning(vendor: str, signature: int) -> Tuning | None:
    """`signature` is EAX of CPUID's leaf 1."""
    family = (signature >> 8 & 0xF) + (signature >> 20 & 0xFF)
    model = (signature >> 4 & 0xF) | (signature >> 16 & 0xF) << 4
    return _first_match(_X86.get((vendor, family), []), model)


def arm_tuning(identity: int) -> Tuning | None:
    """`identity` is the register MIDR_EL1."""
    implementer = identity >> 24 & 0xFF
    part = identity >> 4 & 0xFFF
    return _first_match(_ARM.get(implementer, []), part)


def _first_match(rows: list[tuple[Container[int], Tuning]], model: int) -> Tuning | None:
    return next((tuning for models, tuning in rows if model in models), None)


@cache
def host_tuning() -> Tuning | None:
    """None for a CPU that is not listed, which keeps its target's sizes."""
    if system.architecture() == "x86_64":
        return x86_tuning(*cpu.x86_identity())
    return arm_tuning(system.arm_identity())
