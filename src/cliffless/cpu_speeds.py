"""Tells fast cores from slow ones on Linux, for the engine's pool and for the cliff finder's pinning."""

from collections.abc import Callable, Collection, Iterable


def parse_cpu_list(text: str) -> set[int]:
    """Read a list in the kernel's notation, such as 0,2,4-7."""
    ranges = [part.split("-") for part in text.strip().split(",") if part]
    return {number for ends in ranges for number in range(int(ends[0]), int(ends[-1]) + 1)}


def relative_speeds(cpus: Collection[int], read: Callable[[str], str], files: Iterable[str]) -> dict[int, int]:
    """Take the first source that tells the CPUs apart: Intel's list of E-cores, or one of each CPU's `files`.

    `read` returns the text of a file under /sys/devices, or nothing.
    """
    if efficient := parse_cpu_list(read("cpu_atom/cpus")):
        return {cpu: 1 if cpu in efficient else 2 for cpu in cpus}
    for file in files:
        texts = {cpu: read(f"system/cpu/cpu{cpu}/{file}").strip() for cpu in cpus}
        speeds = {cpu: int(text) if text.isdecimal() else 0 for cpu, text in texts.items()}
        if all(speeds.values()) and len(set(speeds.values())) > 1:
            return speeds
    return dict.fromkeys(cpus, 1)
