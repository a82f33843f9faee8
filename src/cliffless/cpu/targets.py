"""The CPUs that code can be generated for, and the names that users give them."""

from __future__ import annotations

from dataclasses import replace

from cliffless.codegen.targets import Target
from cliffless.cpu.names import ARM_CPUS, X86_CPUS
from cliffless.errors import InputError
from cliffless.runtime import families
from cliffless.runtime.cpu import bfloat16_feature, host_features, host_has_bfloat16, host_target_name

KIB = 1024
_X86 = "x86_64-unknown-linux-gnu"
_ARM = "aarch64-unknown-linux-gnu"
# Every system gets ELF, which is what the linker reads.
_WINDOWS = "x86_64-pc-windows-msvc-elf"
# LLVM's Apple triples need Mach-O. Apple's calls differ from the standard's only in variadic, narrow and stacked
# arguments, which generated code passes to nobody there.
_APPLE = "aarch64-unknown-none-elf"

BASELINE = Target(
    name="x86-64-v2",
    triple=_X86,
    cpu="x86-64-v2",
    vector_bytes=16,
    registers=16,
    tiles=((4, 2), (3, 3), (8, 1)),
    l1_bytes=32 * KIB,
    l2_bytes=256 * KIB,
)
AVX2 = Target(
    name="x86-64-v3",
    triple=_X86,
    cpu="x86-64-v3",
    vector_bytes=32,
    registers=16,
    tiles=((6, 2), (4, 3), (8, 1)),
    l1_bytes=32 * KIB,
    l2_bytes=512 * KIB,
)
AVX512 = Target(
    name="x86-64-v4",
    triple=_X86,
    cpu="x86-64-v4",
    vector_bytes=64,
    registers=32,
    tiles=((6, 4), (8, 3), (10, 2), (10, 1)),
    l1_bytes=32 * KIB,
    l2_bytes=1024 * KIB,
)
NEON = Target(
    name="aarch64-linux",
    triple=_ARM,
    cpu="generic",
    vector_bytes=16,
    registers=32,
    tiles=((5, 4), (6, 3), (8, 2), (10, 1)),
    l1_bytes=32 * KIB,
    l2_bytes=512 * KIB,
    multiplies_by_lane=True,
)
TARGETS = {target.name: target for target in (BASELINE, AVX2, AVX512, NEON)}  # Linux's, and so one of each kind


def _on_windows(target: Target) -> Target:
    return replace(target, name=f"{target.name}-windows", triple=_WINDOWS, system="windows")


APPLE_SILICON = replace(NEON, name="aarch64-macos", triple=_APPLE, features=("dotprod", "lse"), system="macos")
_BY_NAME = TARGETS | {target.name: target for target in (*map(_on_windows, (BASELINE, AVX2, AVX512)), APPLE_SILICON)}
_NAMED_CPUS = {"x86-64-linux": X86_CPUS, "x86-64-windows": X86_CPUS, NEON.name: ARM_CPUS}  # by what precedes the colon


def _with_bfloat16(target: Target) -> Target:
    feature = bfloat16_feature(target.name)
    return replace(target, features=(*target.features, feature)) if feature else target


def _tuned_for_host(target: Target) -> Target:
    if (tuning := families.host_tuning()) is None:
        return target
    return replace(
        target,
        l1_bytes=tuning.l1_kib * KIB,
        l2_bytes=tuning.l2_kib * KIB,
        halves_vectors=tuning.halves_avx512 and target.vector_bytes == AVX512.vector_bytes,
        unaided_bytes=tuning.unaided_mib * KIB * KIB,
    )


def host_target(*, bfloat16: bool = False) -> Target:
    """With `bfloat16`, the target has those instructions too if this CPU does."""
    target = _tuned_for_host(_BY_NAME[host_target_name()])
    target = replace(target, features=target.features or host_features())
    return _with_bfloat16(target) if bfloat16 and host_has_bfloat16() else target


def baseline_of(target: Target) -> Target:
    """The target of the same architecture and system that asks least of a CPU."""
    if target.is_arm:
        return replace(target, features=())
    return _on_windows(BASELINE) if target.system == "windows" else BASELINE


def _named_cpu(platform: str, name: str, *, bfloat16: bool) -> Target:
    known = _NAMED_CPUS[platform]
    if name not in known:
        kind = "Arm" if platform == NEON.name else "x86"
        raise InputError(f"there is no {kind} CPU {name!r} here; choose the nearest of {', '.join(known)}")
    cpu = known[name]
    target = replace(TARGETS[cpu.level], features=cpu.features)
    if platform.endswith("-windows"):
        target = _on_windows(target)
    return _with_bfloat16(target) if bfloat16 and cpu.has_bfloat16 else target


def find_target(text: str, *, bfloat16: bool = False) -> Target:
    """`host`, a target's name, or a named CPU such as `x86-64-linux:znver4`.

    `bfloat16` adds those instructions to x86-64-v4, and to a host or a named CPU that has them.
    """
    name, _, cpu = text.lower().partition(":")
    if name in _NAMED_CPUS and cpu:
        return _named_cpu(name, cpu, bfloat16=bfloat16)
    if cpu or name not in ("host", *_BY_NAME):
        choices = ", ".join(["host", *_BY_NAME, *(f"{platform}:CPU" for platform in _NAMED_CPUS)])
        raise InputError(f"there is no target {text!r}; choose one of {choices}")
    if name == "host":
        return host_target(bfloat16=bfloat16)
    target = _BY_NAME[name]
    return _with_bfloat16(target) if bfloat16 and not target.is_arm else target
