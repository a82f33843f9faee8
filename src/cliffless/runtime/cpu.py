"""Which instructions this process may use.

The CPU itself is asked, or on Arm the system. /proc/cpuinfo describes the machine, and under valgrind or an emulator
a process has other instructions than the machine does.
"""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from typing import NamedTuple

from cliffless.errors import UnsupportedError
from cliffless.runtime.native import address_of
from cliffless.runtime.program import Json
from cliffless.runtime.systems import system

_V2 = frozenset({"cx16", "popcnt", "sse4_1", "sse4_2", "ssse3"})
_V3 = _V2 | {"abm", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_ARMV8 = frozenset({"asimd"})
# The flags that each target needs, best target first. They are spelt as Linux shows them to users.
SYSTEM_TARGETS = {
    "linux": {"x86-64-v4": _V4, "x86-64-v3": _V3, "x86-64-v2": _V2, "aarch64-linux": _ARMV8},
    "windows": {"x86-64-v4-windows": _V4, "x86-64-v3-windows": _V3, "x86-64-v2-windows": _V2},
    "macos": {"aarch64-macos": _ARMV8},
}
TARGET_FLAGS = {name: flags for targets in SYSTEM_TARGETS.values() for name, flags in targets.items()}
# The dot-product instructions for bytes that a CPU may add to each set of flags, by LLVM's names.
_DOT_PRODUCTS = {_V4: ["avx512vnni"], _V3: ["avxvnni"], _ARMV8: ["dotprod"]}
# The instructions for bfloat16. Only a program that was compiled for that precision lists them.
_BFLOAT16 = {_V4: "avx512bf16", _ARMV8: "bf16"}
# How Linux spells each of LLVM's features.
_FEATURE_FLAGS = {
    "avxvnni": "avx_vnni",
    "avx512vnni": "avx512_vnni",
    "avx512bf16": "avx512_bf16",
    "dotprod": "asimddp",
    "lse": "atomics",
    "bf16": "bf16",
}


class CpuidBit(NamedTuple):
    leaf: int
    subleaf: int
    register: int
    bit: int
    state: int = 0  # the bits of XCR0 that must be set too: the registers that the system saves for each thread


_EAX, _EBX, _ECX = 0, 1, 2
_YMM, _ZMM = 0x06, 0xE6
_HAS_XGETBV = CpuidBit(1, 0, _ECX, 27)
X86_FLAGS = {
    "ssse3": CpuidBit(1, 0, _ECX, 9),
    "fma": CpuidBit(1, 0, _ECX, 12, _YMM),
    "cx16": CpuidBit(1, 0, _ECX, 13),
    "sse4_1": CpuidBit(1, 0, _ECX, 19),
    "sse4_2": CpuidBit(1, 0, _ECX, 20),
    "movbe": CpuidBit(1, 0, _ECX, 22),
    "popcnt": CpuidBit(1, 0, _ECX, 23),
    "avx": CpuidBit(1, 0, _ECX, 28, _YMM),
    "f16c": CpuidBit(1, 0, _ECX, 29, _YMM),
    "bmi1": CpuidBit(7, 0, _EBX, 3),
    "avx2": CpuidBit(7, 0, _EBX, 5, _YMM),
    "bmi2": CpuidBit(7, 0, _EBX, 8),
    "avx512f": CpuidBit(7, 0, _EBX, 16, _ZMM),
    "avx512dq": CpuidBit(7, 0, _EBX, 17, _ZMM),
    "avx512cd": CpuidBit(7, 0, _EBX, 28, _ZMM),
    "avx512bw": CpuidBit(7, 0, _EBX, 30, _ZMM),
    "avx512vl": CpuidBit(7, 0, _EBX, 31, _ZMM),
    "avx512_vnni": CpuidBit(7, 0, _ECX, 11, _ZMM),
    "avx_vnni": CpuidBit(7, 1, _EAX, 4, _YMM),
    "avx512_bf16": CpuidBit(7, 1, _EAX, 5, _ZMM),
    "abm": CpuidBit(0x80000001, 0, _ECX, 5),
}
ARM_FLAGS = {"asimd": 1, "atomics": 8, "asimddp": 20, "bf16": 64 + 14}  # bits of AT_HWCAP, and then of AT_HWCAP2

# These two are written out, since a cached start has no compiler.
_CPUID_CODE = bytes.fromhex(
    "53"  # push rbx
    "4989d0"  # mov r8, rdx
    "418b00"  # mov eax, [r8]
    "418b4808"  # mov ecx, [r8 + 8]
    "0fa2"  # cpuid
    "418900"  # mov [r8], eax
    "41895804"  # mov [r8 + 4], ebx
    "41894808"  # mov [r8 + 8], ecx
    "5b"  # pop rbx
    "c3"  # ret
)
_XGETBV_CODE = bytes.fromhex(
    "31c9"  # xor ecx, ecx
    "0f01d0"  # xgetbv
    "c3"  # ret
)


class _X86:
    """Runs the two instructions that describe an x86-64 CPU."""

    def __init__(self) -> None:
        self._code = system.executable_memory(_CPUID_CODE + _XGETBV_CODE)
        start, pointer = address_of(self._code), ctypes.c_void_p
        self._cpuid = ctypes.CFUNCTYPE(None, pointer, pointer, pointer)(start)
        self.xgetbv = ctypes.CFUNCTYPE(ctypes.c_uint32)(start + len(_CPUID_CODE))

    def cpuid(self, leaf: int, subleaf: int) -> list[int]:
        """EAX, EBX and ECX."""
        registers = (ctypes.c_uint32 * 3)(leaf, 0, subleaf)
        self._cpuid(None, registers, registers)  # rdx is the second argument on Windows, and the third elsewhere
        return list(registers)


def _x86_flags() -> frozenset[str]:
    cpu = _X86()
    cpuid = cache(cpu.cpuid)  # in a virtual machine, each is a trip to the host

    def is_set(place: CpuidBit) -> bool:
        # A leaf past the last of its range is answered with another leaf's bits.
        last_leaf = cpuid(place.leaf & 0x80000000, 0)[_EAX]
        return place.leaf <= last_leaf and bool(cpuid(place.leaf, place.subleaf)[place.register] >> place.bit & 1)

    saved = cpu.xgetbv() if is_set(_HAS_XGETBV) else 0
    return frozenset(flag for flag, place in X86_FLAGS.items() if is_set(place) and saved & place.state == place.state)


def x86_identity() -> tuple[str, int]:
    """The first four letters of the vendor's name, and the word that holds the CPU's family and model."""
    cpu = _X86()
    return cpu.cpuid(0, 0)[_EBX].to_bytes(4, "little").decode("latin-1"), cpu.cpuid(1, 0)[_EAX]


@cache
def cpu_flags() -> frozenset[str]:
    """Those of the flags that some target needs which this process has."""
    architecture = system.architecture()
    if architecture == "x86_64":
        return _x86_flags()
    if architecture == "aarch64":
        capabilities = system.arm_capabilities()
        return frozenset(flag for flag, bit in ARM_FLAGS.items() if capabilities >> bit & 1)
    return frozenset()


def host_target_name() -> str:
    for name, flags in SYSTEM_TARGETS[system.NAME].items():
        if flags <= cpu_flags():
            return name
    architecture = system.architecture()
    if architecture == "x86_64" and (missing := sorted(_V2 - cpu_flags())):
        raise UnsupportedError(f"the engine needs x86-64-v2 or later, and this CPU lacks {', '.join(missing)}")
    raise UnsupportedError(
        "the engine needs a Python for x86-64 on Linux or Windows, or for AArch64 on Linux or macOS;"
        f" this is {architecture or f'a {sys.maxsize.bit_length() + 1}-bit Python'} on {sys.platform}"
    )


def host_features() -> tuple[str, ...]:
    """The dot-product instructions for bytes that this CPU adds to its target, by LLVM's names."""
    useful = _DOT_PRODUCTS.get(TARGET_FLAGS[host_target_name()], ())
    return tuple(name for name in useful if _FEATURE_FLAGS[name] in cpu_flags())


def used_flags() -> frozenset[str]:
    """Those of this CPU's flags that a program compiled for it needs, unless it asks for bfloat16."""
    return required_flags({"name": host_target_name(), "features": host_features()})


def bfloat16_feature(target_name: str) -> str | None:
    """LLVM's name for the bfloat16 instructions that a CPU of this target may have."""
    return _BFLOAT16.get(TARGET_FLAGS[target_name])


def host_has_bfloat16() -> bool:
    feature = bfloat16_feature(host_target_name())
    return feature is not None and _FEATURE_FLAGS[feature] in cpu_flags()


def runnable_targets() -> list[Json]:
    """The name and the features of each target that this CPU can run, the best first."""
    targets = []
    for name, flags in SYSTEM_TARGETS[system.NAME].items():
        dot_products = _DOT_PRODUCTS.get(flags, [])
        choices = list(dict.fromkeys([(*dot_products, "lse"), tuple(dot_products), ()]))
        if feature := bfloat16_feature(name):
            choices = [(*features, feature) for features in choices] + choices
        targets += [{"name": name, "features": list(features)} for features in choices]
    return [target for target in targets if required_flags(target) <= cpu_flags()]


def require_target(target: Json, name: str, prefix: str = "") -> None:
    """Refuses code that this CPU would trap on. `prefix` is the GPU's part of the target's name."""
    host = host_target_name()
    needed = required_flags(target)
    if missing := sorted(needed - cpu_flags()):
        raise UnsupportedError(
            f"{name} was compiled for {target['name']}, and this CPU lacks {', '.join(missing)}."
            f" Compile the model again with --target {prefix}{host}"
        )


def required_flags(target: Json) -> frozenset[str]:
    """The flags that a program's target needs. No CPU has those of a target unknown here."""
    features = {_FEATURE_FLAGS.get(feature, feature) for feature in target["features"]}
    return TARGET_FLAGS.get(target["name"], frozenset({target["name"]})) | features
