"""This process's memory, from whatever the platform offers."""

from __future__ import annotations

import sys

_FIELDS = {"VmRSS": "resident_mb", "VmHWM": "peak_mb", "VmSize": "virtual_mb"}


def megabytes() -> dict[str, float]:
    """Return those of `resident_mb`, `peak_mb` and `virtual_mb` that are known here. The driver adds to them."""
    try:
        with open("/proc/self/status", encoding="utf-8", errors="replace") as status:
            pairs = [line.split(":", 1) for line in status]
        return {_FIELDS[key]: int(value.split()[0]) / 1024 for key, value in pairs if key in _FIELDS}
    except (OSError, ValueError):
        pass
    try:
        import resource
    except ImportError:
        return {}
    return {
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 1024)
    }
