"""The machine that a measurement ran on."""

import contextlib
import os
import platform
import sys
from pathlib import Path
from typing import Any

from cliffless.measure.engines.cpus import choose_cpus
from cliffless.version import __version__


def describe(threads: int) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "cliffless": __version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.release()}",
        "architecture": platform.machine(),
        "host": platform.node(),
        "cpu": platform.processor() or platform.machine(),
        "cpu_count": os.cpu_count(),
        "pinned_cpus": choose_cpus(threads),
    }
    if sys.platform == "linux":
        with contextlib.suppress(OSError, StopIteration):
            lines = Path("/proc/cpuinfo").read_text().splitlines()
            facts["cpu"] = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    with contextlib.suppress(Exception):  # psutil fails in many ways where there is no /proc
        import psutil

        facts["memory_gb"] = round(psutil.virtual_memory().total / 2**30)
        facts["load_average"] = round(psutil.getloadavg()[0], 2)
    return facts


def pinning_notes(threads: int) -> list[str]:
    cpus = choose_cpus(threads)
    if not cpus:
        return ["Could not pin the workers to CPUs on this platform, so expect more noise."]
    return [f"{threads} threads share {len(cpus)} CPUs."] * (len(cpus) < threads)
