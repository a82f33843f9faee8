"""Drives a program that prints its own timings. It answers the same requests as an adapter's driver."""

from __future__ import annotations

import math
import re
import statistics
import subprocess
from typing import Any

MILLISECONDS = {"s": 1e3, "sec": 1e3, "ms": 1.0, "msec": 1.0, "us": 1e-3, "usec": 1e-3, "ns": 1e-6}
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


class CommandDriver:
    def __init__(self) -> None:
        self._peak: dict[str, float] = {}
        self._log: list[dict[str, Any]] = []

    def start(self, commands: list[str], patterns: list[str]) -> dict[str, Any]:
        """Take one command for each size of a pass."""
        self._commands = commands
        self._patterns = [re.compile(pattern, re.MULTILINE) for pattern in patterns]
        return {}

    def describe(self) -> dict[str, str]:
        return {}

    def memory(self) -> dict[str, float]:
        return self._peak

    def call(self, order: list[int]) -> list[float]:
        """Return the first call of each command, or nothing if the program does not print one."""
        firsts = [self._execute(self._commands[index])[0] for index in order]
        return [first for first in firsts if first is not None] if None not in firsts else []

    def sample(self, passes: int, untimed: int = 0) -> list[list[float]]:
        """Run each command once. The program decides how many samples that gives."""
        times_by_size = [self._execute(command)[1] for command in self._commands]
        return [list(one_pass) for one_pass in zip(*times_by_size)]

    def profile(self) -> dict[str, Any]:
        return {"calls": self._log, "trace": None}

    def _execute(self, command: str) -> tuple[float | None, list[float]]:
        """Run a command, and return the milliseconds of its first call and of the later ones."""
        done = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        text = _COLOURS.sub("", done.stdout.decode(errors="replace")).replace("\r\n", "\n")
        printed = f"It printed:\n{text[-800:]}" if text.strip() else "It printed nothing."
        if done.returncode:
            raise RuntimeError(f"the command exited with {done.returncode}. {printed}")
        found = _Matches()
        for pattern in self._patterns:
            for match in pattern.finditer(text):
                found.add(match)
        times = found.times
        if not times:
            raise RuntimeError(f"--parse found no timing in the command's output. {printed}")
        if min(times) == 0:
            raise RuntimeError("the command printed a time of 0; make it do more work, or print more digits")
        if found.first_ms is None and len(times) > 1:
            found.first_ms = times.pop(0)
        if found.megabytes:
            self._peak["peak_mb"] = max(*found.megabytes, self._peak.get("peak_mb", 0))
        layers = [_middle(runs) for runs in found.layers.values()]
        self._log.append({"ms": statistics.median_high(times), "layers": layers})
        return found.first_ms, times


class _Matches:
    """What the patterns of `--parse` found in one run of a command."""

    def __init__(self) -> None:
        self.first_ms: float | None = None
        self.times: list[float] = []
        self.megabytes: list[float] = []
        self.layers: dict[str, list[dict[str, Any]]] = {}

    def add(self, match: re.Match[str]) -> None:
        groups = {name: value for name, value in match.groupdict().items() if value is not None}
        unit = _unit(groups.get("unit", "ms"))
        ms = _milliseconds(match, groups, unit)
        if "first" in groups:
            self.first_ms = _number(groups["first"]) * unit
        if "mb" in groups:
            self.megabytes.append(_number(groups["mb"]))
        if ms is None:
            return
        if "layer" in groups:
            labels: dict[str, Any] = {key: groups[key] for key in ("op", "kernel") if key in groups}
            self.layers.setdefault(groups["layer"], []).append({"name": groups["layer"], "ms": ms, **labels})
        else:
            self.times.append(ms)


def _middle(layers: list[dict[str, Any]]) -> dict[str, Any]:
    return sorted(layers, key=lambda layer: layer["ms"])[(len(layers) - 1) // 2]


def _milliseconds(match: re.Match[str], groups: dict[str, str], unit: float) -> float | None:
    """The time is in a group that is named for its unit, or else in the first group without a name."""
    for name, scale in MILLISECONDS.items():
        if name in groups:
            return _number(groups[name]) * scale
    named = set(match.re.groupindex.values())
    plain = [text for index, text in enumerate(match.groups(), 1) if index not in named and text is not None]
    return _number(plain[0]) * unit if plain else None


def _unit(text: str) -> float:
    name = re.sub("[\u00b5\u03bc]", "u", text.strip().lower())
    if name not in MILLISECONDS:
        raise RuntimeError(f"--parse captured the unit {text!r}; expected one of {', '.join(MILLISECONDS)}")
    return MILLISECONDS[name]


def _number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise RuntimeError(f"--parse captured {text!r}; expected a number such as 12.5, with no commas")
    return value
