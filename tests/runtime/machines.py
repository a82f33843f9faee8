"""Machines as the kernel's files describe them, and what a process may use of each."""

import os

PHYSICAL = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
MIB = 2**20


def cgroup(membership, settings):
    return {"/proc/self/cgroup": membership} | {
        f"/sys/fs/cgroup/{name}": f"{text}\n" for name, text in settings.items()
    }


def version_1_quota(quota):
    settings = {"cpu,cpuacct/a/cpu.cfs_quota_us": quota, "cpu,cpuacct/a/cpu.cfs_period_us": 100}
    return cgroup("5:cpuset:/\n4:cpu,cpuacct:/a\n", settings)


SIBLINGS = {f"/sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}" for n in range(8)}
# The CPUs of the affinity mask, the files, and the cores to use.
CORES = [
    (range(8), SIBLINGS, 4),
    ([0, 1, 4], SIBLINGS, 2),
    ([4, 5], SIBLINGS, 2),
    (range(8), {}, 8),
    (range(8), cgroup("0::/a/b\n", {"a/cpu.max": "350 100"}), 3),
    (range(8), cgroup("0::/\n", {"cpu.max": "50 100"}), 1),
    (range(8), cgroup("0::/\n", {"cpu.max": "max 100"}), 8),
    (range(8), version_1_quota(200), 2),
    (range(8), version_1_quota(-1), 8),
]
E_CORES = {"/sys/devices/cpu_atom/cpus": "4,5-7\n"}
TWO_P_CORES = {f"/sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n & 2}-{n | 1}" for n in range(4)}


def capacities(*figures):
    return {f"/sys/devices/system/cpu/cpu{cpu}/cpu_capacity": f"{figure}\n" for cpu, figure in enumerate(figures)}


# By architecture: the CPUs of the affinity mask, the files, the fast cores to use, and all of them.
UNEQUAL_CORES = {
    "x86_64": [
        (range(8), E_CORES | TWO_P_CORES, 2, 6),
        ([4, 5, 6], E_CORES | TWO_P_CORES, 3, 3),
        (range(8), E_CORES | cgroup("0::/\n", {"cpu.max": "300 100"}), 3, 3),
    ],
    "aarch64": [
        (range(8), capacities(*[414] * 4, *[1024] * 4), 4, 8),
        (range(8), capacities(*[325] * 4, *[828] * 3, 1024), 4, 8),
        (range(3), capacities(*[414] * 4, *[1024] * 4), 3, 3),
    ],
}
# The files, and the bytes to use.
MEMORY = [
    ({}, PHYSICAL),
    (cgroup("0::/\n", {"memory.max": 64 * MIB}), 64 * MIB),
    (cgroup("0::/\n", {"memory.max": "max"}), PHYSICAL),
    (cgroup("0::/a/b\n", {"a/memory.max": 32 * MIB, "a/b/memory.max": 64 * MIB}), 32 * MIB),
    (cgroup("0::/a/b:c\n", {"a/memory.max": "max", "a/b:c/memory.max": 64 * MIB}), 64 * MIB),
    (cgroup("4:memory:/a\n0::/\n", {"memory/a/memory.limit_in_bytes": 64 * MIB}), 64 * MIB),
    (cgroup("4:memory:/a\n", {"memory/a/memory.limit_in_bytes": 2**63 - 4096}), PHYSICAL),
    # A container that sees the host's name for its cgroup, and has that cgroup mounted as the root.
    (cgroup("4:memory:/docker/1f\n", {"memory/memory.limit_in_bytes": 64 * MIB}), 64 * MIB),
]


def pretend(monkeypatch, folder, files, cpus=(0,)):
    """Describes a machine to the sessions that `both_runtimes.open_session` opens, here or in a child process."""
    for path, text in files.items():
        file = folder / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    monkeypatch.setenv("PRETEND_ROOT", str(folder))
    monkeypatch.setenv("PRETEND_CPUS", "".join(map(str, cpus)))
