"""What this machine's CPU can do, and how much of it this process may use."""

from __future__ import annotations

import os
import sys
from functools import cache

from cliffless.errors import UnsupportedError
from cliffless.runtime.program import Json

_V2 = frozenset({"cx16", "popcnt", "sse4_1", "sse4_2", "ssse3"})
_V3 = _V2 | {"abm", "avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "movbe"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
# The flags of /proc/cpuinfo that each target needs, best target first.
TARGET_FLAGS = {"x86-64-v4": _V4, "x86-64-v3": _V3, "x86-64-v2": _V2, "aarch64-linux": frozenset({"asimd"})}
# Where Linux and LLVM spell a feature differently.
_FEATURE_FLAGS = {"avxvnni": "avx_vnni", "avx512vnni": "avx512_vnni", "dotprod": "asimddp", "lse": "atomics"}


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""


@cache
def cpu_flags() -> frozenset[str]:
    try:
        with open("/proc/cpuinfo") as file:  # read line by line, as the kernel is slow to describe every core
            return frozenset(next((line for line in file if line.startswith(("flags", "Features"))), "").split())
    except OSError:
        return frozenset()


def host_target_name() -> str:
    if sys.platform == "linux" and sys.maxsize > 2**32:
        for name, flags in TARGET_FLAGS.items():
            if flags <= cpu_flags():
                return name
    raise UnsupportedError(
        f"the engine needs 64-bit Linux with /proc, on x86-64-v2 or later or on AArch64; this is {sys.platform}"
        f" with {'a CPU that is neither' if cpu_flags() else 'no readable CPU flags'}"
    )


def host_features() -> tuple[str, ...]:
    """The dot-product instructions for bytes that this CPU adds to its target, by LLVM's names."""
    useful = {"x86-64-v4": ["avx512vnni"], "x86-64-v3": ["avxvnni"], "aarch64-linux": ["dotprod"]}
    return tuple(name for name in useful.get(host_target_name(), ()) if _FEATURE_FLAGS[name] in cpu_flags())


def require_target(target: Json, name: str) -> None:
    """Refuses code that this CPU would trap on."""
    host = host_target_name()
    needed = required_flags(target)
    if missing := sorted(needed - cpu_flags()):
        raise UnsupportedError(
            f"{name} was compiled for {target['name']}, and this CPU lacks {', '.join(missing)}."
            f" Compile the model again with --target {host}"
        )


def required_flags(target: Json) -> frozenset[str]:
    """The flags of /proc/cpuinfo that a program's target needs. No CPU has those of a target unknown here."""
    features = {_FEATURE_FLAGS.get(feature, feature) for feature in target["features"]}
    return TARGET_FLAGS.get(target["name"], frozenset({target["name"]})) | features


def _physical_cores(cpus: set[int]) -> int:
    return len({_read(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or cpu for cpu in cpus})


def _cgroup_quotas() -> list[float]:
    """The quota, in cores, of this process's cgroup and each one above it."""
    quotas = []
    for line in _read("/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        parts = path.rstrip("/").split("/")
        for depth in range(len(parts)):
            folder = f"/sys/fs/cgroup/{controllers}{'/'.join(parts[: depth + 1])}"
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            fields = " ".join(_read(f"{folder}/{name}") for name in files).split()
            if len(fields) == 2 and fields[0].isdigit():
                quotas.append(int(fields[0]) / int(fields[1]))
    return quotas


def usable_cores() -> int:
    """The least of physical cores, CPU affinity and cgroup quota."""
    return max(1, int(min([_physical_cores(os.sched_getaffinity(0)), *_cgroup_quotas()])))
