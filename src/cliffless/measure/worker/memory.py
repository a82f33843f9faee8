"""This process's memory, from whatever the platform offers."""

from __future__ import annotations

import contextlib
import sys

_FIELDS = {"VmRSS": "resident_mb", "VmHWM": "peak_mb", "VmSize": "virtual_mb"}


def megabytes() -> dict[str, float]:
    """Return those of `resident_mb`, `peak_mb` and `virtual_mb` that are known here. The finder adds to them."""
    if sys.platform == "linux":  # Wine shows the host's /proc too, which does not describe a Windows process
        with contextlib.suppress(OSError, ValueError):
            return _read_status()
    try:
        import resource
    except ImportError:
        return {}
    units_in_a_megabyte = 2**20 if sys.platform == "darwin" else 1024
    return {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / units_in_a_megabyte}


def _read_status() -> dict[str, float]:
    with open("/proc/self/status", encoding="utf-8", errors="replace") as status:
        pairs = [line.split(":", 1) for line in status]
    return {_FIELDS[key]: int(value.split()[0]) / 1024 for key, value in pairs if key in _FIELDS}
