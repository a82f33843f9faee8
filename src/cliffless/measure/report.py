"""The JSON report: writing it, and reading it back with suspicion."""

import contextlib
import dataclasses
import json
import os
import platform
import types
import typing
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

from cliffless.errors import InputError, ModelError
from cliffless.measure.compare import Comparison
from cliffless.measure.process import choose_cpus
from cliffless.measure.records import PHASES, Phase, Side
from cliffless.measure.statistics import summarize
from cliffless.measure.subject import Settings
from cliffless.version import __version__

FORMAT, VERSION = "cliffless-report", 1
_MACHINE_FACTS = ("cpu", "cpu_count", "architecture", "system", "memory_gb", "host")
_Record = TypeVar("_Record")


def document(command: str, settings: Settings, notes: Sequence[str], **content: Any) -> dict[str, Any]:
    """Return a report around a command's own content."""
    chosen = {key: value for key, value in vars(settings).items() if key != "progress"}
    header = {"format": FORMAT, "version": VERSION, "command": command}
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return (
        header
        | content
        | {"notes": list(notes), "created": created, "settings": chosen, "environment": environment(settings)}
    )


def comparison_content(comparison: Comparison) -> dict[str, Any]:
    estimate = comparison.estimate
    metrics = {
        name: {
            "old": each.old,
            "new": each.new,
            "ratio": each.estimate.ratio,
            "interval": [each.estimate.low, each.estimate.high],
            "verdict": each.verdict,
        }
        for name, each in comparison.metrics.items()
    }
    return {
        "verdict": comparison.verdict,
        "metric": comparison.metric,
        "ratio": estimate.ratio,
        "interval": [estimate.low, estimate.high],
        "metrics": metrics,
        "outputs": comparison.outputs,
        "layers": comparison.layers,
        "sides": [side_content(side) for side in comparison.sides],
    }


def side_content(side: Side) -> dict[str, Any]:
    return {"summary": summary(side), **vars(side)}


def summary(side: Side) -> dict[str, Any]:
    """Return the figures that follow from a side's raw samples."""

    def middle(records: Sequence[Any], key: str) -> float | None:
        values = [getattr(record, key) for record in records if getattr(record, key) is not None]
        return median(values) if values else None

    passes = [times for process in side.processes for times in process.passes]
    phases = {}
    for name in PHASES:
        if found := [process.phases[name] for process in side.processes if name in process.phases]:
            phases[name] = {each.name: middle(found, each.name) for each in dataclasses.fields(Phase)}
    steady = summarize([sum(times) for times in passes])
    phases.setdefault("steady", {})["ms"] = steady["median"]
    firsts = [process.first_ms for process in side.processes if process.first_ms]
    sizes = [
        {
            "shapes": shapes,
            "first_ms": median(first[index] for first in firsts) if firsts else None,
            **summarize([times[index] for times in passes]),
        }
        for index, shapes in enumerate(side.shapes)
    ]
    transfers = {key: middle(side.processes, key) for key in ("input_ms", "output_ms")}
    return {
        "samples": len(passes),
        "steady": steady,
        "phases": phases,
        **transfers,
        "peak_mb": side.figure("memory"),
        "per_shape": sizes,
    }


def environment(settings: Settings) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "cliffless": __version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.release()}",
        "architecture": platform.machine(),
        "host": platform.node(),
        "cpu": platform.processor() or platform.machine(),
        "cpu_count": os.cpu_count(),
        "pinned_cpus": choose_cpus(settings.threads),
    }
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        facts["cpu"] = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    with contextlib.suppress(Exception):  # psutil fails in many ways where there is no /proc
        import psutil

        facts["memory_gb"] = round(psutil.virtual_memory().total / 2**30)
        facts["load_average"] = round(psutil.getloadavg()[0], 2)
    return facts


def pinning_notes(settings: Settings) -> list[str]:
    cpus = choose_cpus(settings.threads)
    if not cpus:
        return ["Could not pin the workers to CPUs on this platform, so expect more noise."]
    return [f"{settings.threads} threads share {len(cpus)} CPUs."] * (len(cpus) < settings.threads)


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Return warnings about what differs between two saved reports, other than their results."""
    machines = old["environment"], new["environment"]
    facts = [
        f"{key} {machines[0].get(key)} and {machines[1].get(key)}"
        for key in _MACHINE_FACTS
        if machines[0].get(key) != machines[1].get(key)
    ]
    warnings = [f"Warning: the reports come from different machines ({'; '.join(facts)})."] * bool(facts)
    threads = [each["settings"].get("threads") for each in (old, new)]
    if threads[0] != threads[1]:
        warnings.append(f"Warning: the reports used {threads[0]} and {threads[1]} threads.")
    if old["side"].shapes != new["side"].shapes:
        warnings.append("Warning: the reports used different inputs or shapes.")
    return warnings


def write(content: Any, file: Path) -> None:
    """Write JSON. A file is replaced in one step, so that an interruption never leaves half of one."""
    text = json.dumps(content, indent=1, default=dataclasses.asdict) + "\n"
    if file.is_symlink() or (file.exists() and not file.is_file()):
        file.write_text(text)
        return
    partial = file.with_name(f".{file.name}.{os.getpid()}")
    partial.write_text(text)
    partial.replace(file)


def read(file: Path) -> dict[str, Any]:
    """Read a report of `bench` or `profile` on one engine, which is returned under the key "side"."""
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
        for key, kind in ("version", int), ("environment", dict[str, Any]), ("settings", dict[str, Any]):
            decode(kind, content.get(key), key)
        sides = decode(list[Side], content.get("sides"), "sides")
        for side in sides:
            _check_samples(side)
    except ValueError as error:
        raise ModelError(f"{file} is damaged: {error}; write it again with bench --json") from None
    if len(sides) != 1:
        raise InputError(f"{file} holds {len(sides)} engines; give reports of one engine each")
    return content | {"side": sides[0]}


def decode(kind: type[_Record], value: Any, place: str) -> _Record:
    """Build a record from its JSON, or raise ValueError naming the place that is wrong. Unknown keys are ignored."""
    return typing.cast(_Record, _decode(kind, value, place))


def _decode(kind: Any, value: Any, place: str) -> Any:
    origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if kind is Any:
        return value
    if origin is types.UnionType:
        return None if value is None else _decode(arguments[0], value, place)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        hints = typing.get_type_hints(kind)
        optional = {each.name for each in dataclasses.fields(kind) if each.default is not each.default_factory}
        wanted = [key for key in hints if key in value or key not in optional]
        return kind(**{key: _decode(hints[key], value.get(key), f"{place}.{key}") for key in wanted})
    if origin is list and isinstance(value, list):
        return [_decode(arguments[0], item, f"{place}[{index}]") for index, item in enumerate(value)]
    if origin is dict and isinstance(value, dict):
        return {key: _decode(arguments[1], item, f"{place}.{key}") for key, item in value.items()}
    if kind is float and type(value) in (int, float) and -1e300 < value < 1e300:
        return float(value)
    if kind in (int, str, bool) and type(value) is kind:
        return value
    raise ValueError(
        f"{place} is {'missing' if value is None else repr(value)[:40]}, where {origin.__name__} is expected"
    )


def _check_samples(side: Side) -> None:
    if (
        not side.processes
        or not side.shapes
        or not all(process.turns and all(process.turns) for process in side.processes)
    ):
        raise ValueError("it holds no samples")
    for process in side.processes:
        for times in process.passes + [process.first_ms] * bool(process.first_ms):
            if len(times) != len(side.shapes) or min(times) < 0:
                raise ValueError(f"the sample {times} is not one time for each of its {len(side.shapes)} sizes")
