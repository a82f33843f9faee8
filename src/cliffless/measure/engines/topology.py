"""What Linux tells of each CPU: its physical core, its socket, and whether it is of the fast kind."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

DEVICES = Path("/sys/devices")
_SAME_KIND = 0.9  # of a kind's top speed; the cores of one kind are binned a few percent apart


@dataclass(frozen=True)
class Cpu:
    """One hardware thread. Where the system tells nothing, each is a fast core of its own."""

    cpu: int
    core: int
    """The lowest CPU number on its physical core."""
    socket: int
    speed_rank: int
    """0 for the fastest kind of core, 1 for the next, and so on."""


def describe_cpus(numbers: Collection[int]) -> list[Cpu]:
    """Describe these CPUs, in rising order. Their kinds are ranked among themselves."""
    ranks = _speed_ranks(numbers)
    cpus = []
    for number in sorted(numbers):
        siblings = parse_cpu_list(_read(f"system/cpu/cpu{number}/topology/thread_siblings_list"))
        socket = _figure(number, "topology/physical_package_id")
        cpus.append(Cpu(number, min(siblings, default=number), socket, ranks[number]))
    return cpus


def parse_cpu_list(text: str) -> set[int]:
    """Read a list in the kernel's notation, such as 0,2,4-7."""
    ranges = [part.split("-") for part in text.split(",") if part]
    return {number for ends in ranges for number in range(int(ends[0]), int(ends[-1]) + 1)}


def _speed_ranks(numbers: Collection[int]) -> dict[int, int]:
    speeds = _speeds(numbers)
    ranks = {}
    rank = 0
    top_of_kind = max(speeds.values())
    for number in sorted(numbers, key=lambda number: -speeds[number]):
        if speeds[number] < _SAME_KIND * top_of_kind:
            rank += 1
            top_of_kind = speeds[number]
        ranks[number] = rank
    return ranks


def _speeds(numbers: Collection[int]) -> dict[int, int]:
    """Take the first source that tells the cores apart: Intel's list of E-cores, Arm's capacities, or the clocks."""
    if efficient := parse_cpu_list(_read("cpu_atom/cpus")):
        return {number: 1 if number in efficient else 2 for number in numbers}
    for file in "cpu_capacity", "cpufreq/cpuinfo_max_freq":
        speeds = {number: _figure(number, file) for number in numbers}
        if all(speeds.values()) and len(set(speeds.values())) > 1:
            return speeds
    return dict.fromkeys(numbers, 1)


def _figure(number: int, file: str) -> int:
    text = _read(f"system/cpu/cpu{number}/{file}")
    return int(text) if text.isdecimal() else 0


def _read(file: str) -> str:
    try:
        return (DEVICES / file).read_text().strip()
    except OSError:
        return ""
