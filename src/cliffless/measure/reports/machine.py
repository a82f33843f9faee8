"""The machine that a measurement ran on."""

import contextlib
import os
import platform
import sys
from pathlib import Path
from typing import Any

from cliffless.measure.engines.cpus import choose_cpus
from cliffless.measure.reports.tables import counted
from cliffless.measure.settings import FinderSettings
from cliffless.version import __version__


def describe(settings: FinderSettings) -> dict[str, Any]:
    cpus = choose_cpus(settings)
    facts: dict[str, Any] = {
        "cliffless": __version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.release()}",
        "architecture": platform.machine(),
        "host": platform.node(),
        "cpu": platform.processor() or platform.machine(),
        "cpu_count": os.cpu_count(),
        "pinned_cpus": [each.cpu for each in cpus],
        "pinned_cores": [vars(each) for each in cpus],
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


def pinning_notes(settings: FinderSettings) -> list[str]:
    """Say where the threads do not each have a fast physical core."""
    cpus = choose_cpus(settings)
    if not cpus:
        return ["Could not pin the workers to CPUs on this platform, so expect more noise."]
    notes = []
    cores = {each.core for each in cpus}
    if len(cpus) < settings.threads:
        notes.append(f"{settings.threads} threads share {counted(len(cpus), 'CPU')}.")
    elif len(cores) < settings.threads:
        notes.append(f"{settings.threads} threads share {counted(len(cores), 'physical core')}.")
    if slow := [str(each.cpu) for each in cpus if each.speed_rank]:
        notes.append(f"Of the CPUs in use, these are of a slower kind than the fastest: {', '.join(slow)}.")
    return notes
