"""Reads a saved report back, with suspicion."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cliffless.errors import InputError, ModelError
from cliffless.measure.records import Side
from cliffless.measure.reports.decoding import decode
from cliffless.measure.reports.report import FORMAT, VERSION

_MACHINE_FACTS = ("cpu", "cpu_count", "architecture", "system", "memory_gb", "host")


@dataclass
class Report:
    """What a comparison needs of a report of `bench` or `profile`."""

    version: int
    environment: dict[str, Any]
    settings: dict[str, Any]
    sides: list[Side]


def is_report(name: str) -> bool:
    """Tell whether a file starts as a report does, whatever it is called."""
    if not os.path.isfile(name):
        return False
    with open(name, "rb") as file:
        return f'"{FORMAT}"'.encode() in file.read(100)


def read(file: Path) -> Report:
    """Read a report of `bench` or `profile` on one engine."""
    content = _read_json(file)
    try:
        report = decode(Report, content)
        if report.version < 1:
            raise ValueError(f"there is no version {report.version}")
        for side in report.sides:
            _check_figures(side)
    except ValueError as error:
        raise ModelError(f"{file} is damaged: {error}; write it again with bench --json") from None
    if len(report.sides) != 1:
        raise InputError(f"{file} holds {len(report.sides)} engines; give reports of one engine each")
    return report


def differences(old: Report, new: Report) -> list[str]:
    """Return warnings about what differs between two reports, other than their results."""
    facts = [
        f"{key} {old.environment.get(key)} and {new.environment.get(key)}"
        for key in _MACHINE_FACTS
        if old.environment.get(key) != new.environment.get(key)
    ]
    warnings = []
    if facts:
        warnings.append(f"Warning: the reports come from different machines ({'; '.join(facts)}).")
    threads = [each.settings.get("threads") for each in (old, new)]
    if threads[0] != threads[1]:
        warnings.append(f"Warning: the reports used {threads[0]} and {threads[1]} threads.")
    cpus = [each.environment.get("pinned_cpus") for each in (old, new)]
    if cpus[0] != cpus[1] and threads[0] == threads[1] and not facts:
        warnings.append(f"Warning: the reports used the CPUs {cpus[0]} and {cpus[1]}.")
    if old.sides[0].shapes != new.sides[0].shapes:
        warnings.append("Warning: the reports used different inputs or shapes.")
    return warnings


def _read_json(file: Path) -> dict[str, Any]:
    """Return a file's content, once its header shows a report of a kind and a version that can be compared."""
    if not file.is_file():
        raise InputError(f"{file}: no such report")
    try:
        content = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{file} is damaged or is not JSON ({error}); write it again with bench --json") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ModelError(f"{file} is not a cliffless report; write one with bench --json")
    version = content.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ModelError(f"{file} has version {version}, and this cliffless reads up to {VERSION}; upgrade cliffless")
    if content.get("command") in ("compare", "bisect"):
        raise InputError(f"{file} is a report of {content['command']}; give reports of bench or profile")
    return content


def _check_figures(side: Side) -> None:
    if not (side.processes and side.shapes and all(each.turns and all(each.turns) for each in side.processes)):
        raise ValueError("it holds no samples")
    for process in side.processes:
        first_pass = [process.first_ms] if process.first_ms else []
        for times in process.passes + first_pass:
            if len(times) != len(side.shapes) or min(times) < 0:
                raise ValueError(f"the sample {times[:8]} is not one time for each of its {len(side.shapes)} sizes")
    phases = [phase for process in side.processes for phase in process.phases.values()]
    for record in side, *side.processes, *phases, *side.layers:
        for key, value in vars(record).items():
            if isinstance(value, float) and value < 0:
                raise ValueError(f"a figure for {key} is {value:g}, and none can be negative")
