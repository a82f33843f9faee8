"""What Linux tells of each CPU: its physical core, its socket, and whether it is of the fast kind."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from cliffless.cpu_speeds import parse_cpu_list, relative_speeds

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


def _speed_ranks(numbers: Collection[int]) -> dict[int, int]:
    speeds = relative_speeds(numbers, _read, ["cpu_capacity", "cpufreq/cpuinfo_max_freq"])
    ranks = {}
    rank = 0
    top_of_kind = max(speeds.values())
    for number in sorted(numbers, key=lambda number: -speeds[number]):
        if speeds[number] < _SAME_KIND * top_of_kind:
            rank += 1
            top_of_kind = speeds[number]
        ranks[number] = rank
    return ranks


def _figure(number: int, file: str) -> int:
    text = _read(f"system/cpu/cpu{number}/{file}")
    return int(text) if text.isdecimal() else 0


def _read(file: str) -> str:
    try:
        return (DEVICES / file).read_text().strip()
    except OSError:
        return ""
