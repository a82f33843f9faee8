"""Reads a saved report back, with suspicion."""

import dataclasses
import functools
import json
import os
import types
import typing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from cliffless.errors import InputError, ModelError
from cliffless.measure.records import Side
from cliffless.measure.reports.report import FORMAT, VERSION

_MACHINE_FACTS = ("cpu", "cpu_count", "architecture", "system", "memory_gb", "host")
_LARGEST_NUMBER = 1e30  # far above any count of operations, and far below where sums and ratios overflow
_JSON_NAMES = {int: "a whole number", float: "a number", str: "text", bool: "true or false", list: "a list"}
_Record = TypeVar("_Record")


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
    try:
        report = decode(Report, content)
        if report.version < 1:
            raise ValueError(f"there is no version {version}")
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
    warnings = [f"Warning: the reports come from different machines ({'; '.join(facts)})."] * bool(facts)
    threads = [each.settings.get("threads") for each in (old, new)]
    if threads[0] != threads[1]:
        warnings.append(f"Warning: the reports used {threads[0]} and {threads[1]} threads.")
    if old.sides[0].shapes != new.sides[0].shapes:
        warnings.append("Warning: the reports used different inputs or shapes.")
    return warnings


def decode(kind: type[_Record], value: Any) -> _Record:
    """Build a record from its JSON, or raise ValueError naming the place that is wrong. Unknown keys are ignored."""
    return typing.cast(_Record, _decode(kind, value, ""))


def _decode(kind: Any, value: Any, place: str) -> Any:
    if kind is Any or (kind in (int, str, bool) and type(value) is kind):
        return value
    if kind is float and type(value) in (int, float) and abs(value) < _LARGEST_NUMBER:
        return float(value)
    if kind is int and type(value) is float and value.is_integer():  # JSON has one kind of number
        return int(value)
    origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin is types.UnionType:
        return None if value is None else _decode(arguments[0], value, place)
    if origin is list and isinstance(value, list):
        return [_decode(arguments[0], item, f"{place}[{index}]") for index, item in enumerate(value)]
    if origin is dict and isinstance(value, dict):
        return {key: _decode(arguments[1], item, f"{place}[{key[:40]!r}]") for key, item in value.items()}
    if dataclasses.is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        wanted = [(key, hint) for key, hint, required in _fields(kind) if required or key in value]
        return kind(**{key: _decode(hint, value.get(key), f"{place}.{key}") for key, hint in wanted})
    found = {type(None): "missing", list: "a list", dict: "an object"}.get(type(value)) or repr(value)[:40]
    raise ValueError(f"{place.lstrip('.')} is {found}, where {_JSON_NAMES.get(origin, 'an object')} is expected")


@functools.cache
def _fields(kind: Any) -> list[tuple[str, Any, bool]]:
    """Return each field's name and type, and whether it lacks a default."""
    hints = typing.get_type_hints(kind)
    return [(each.name, hints[each.name], each.default is each.default_factory) for each in dataclasses.fields(kind)]


def _check_figures(side: Side) -> None:
    if not (side.processes and side.shapes and all(each.turns and all(each.turns) for each in side.processes)):
        raise ValueError("it holds no samples")
    for process in side.processes:
        for times in process.passes + [process.first_ms] * bool(process.first_ms):
            if len(times) != len(side.shapes) or min(times) < 0:
                raise ValueError(f"the sample {times[:8]} is not one time for each of its {len(side.shapes)} sizes")
    phases = [phase for process in side.processes for phase in process.phases.values()]
    for record in side, *side.processes, *phases, *side.layers:
        for key, value in vars(record).items():
            if isinstance(value, float) and value < 0:
                raise ValueError(f"a figure for {key} is {value:g}, and none can be negative")
