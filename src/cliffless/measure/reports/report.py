"""Writes the JSON report. Its keys are a promise: see docs/reports.md."""

import dataclasses
import json
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from typing import Any

from cliffless.measure.analysis.compare import Comparison
from cliffless.measure.analysis.statistics import summarize
from cliffless.measure.records import PHASES, Phase, Side
from cliffless.measure.reports import machine
from cliffless.measure.settings import FinderSettings

FORMAT = "cliffless-report"
VERSION = 1


def document(command: str, settings: FinderSettings, notes: Sequence[str], **content: Any) -> dict[str, Any]:
    """Return a report around a command's own content."""
    return {
        "format": FORMAT,
        "version": VERSION,
        "command": command,
        **content,
        "notes": list(notes),
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "settings": {key: value for key, value in vars(settings).items() if key != "progress"},
        "environment": machine.describe(settings),
    }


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
        "ranked_by": comparison.ranked_by,
        "layers": comparison.layers,
        "sides": [side_content(side) for side in comparison.sides],
    }


def side_content(side: Side) -> dict[str, Any]:
    return {"summary": summary(side), **vars(side)}


def summary(side: Side) -> dict[str, Any]:
    """Return the figures that follow from a side's raw samples."""
    steady = summarize([sum(times) for times in side.passes])
    phases = _median_phases(side)
    phases.setdefault("steady", {})["ms"] = steady["median"]
    return {
        "samples": len(side.passes),
        "steady": steady,
        "phases": phases,
        "input_ms": _median_of(side.processes, "input_ms"),
        "output_ms": _median_of(side.processes, "output_ms"),
        "peak_mb": side.figure("memory"),
        "per_shape": [_size_summary(side, index) for index in range(len(side.shapes))],
    }


def write(content: Any, file: Path) -> None:
    """Write JSON. A file is replaced in one step, so that an interruption never leaves half of one."""
    text = json.dumps(content, indent=1, default=dataclasses.asdict) + "\n"
    if file.is_symlink() or (file.exists() and not file.is_file()):
        file.write_text(text)
        return
    partial = file.with_name(f".{file.name}.{os.getpid()}")
    partial.write_text(text)
    partial.replace(file)


def _median_phases(side: Side) -> dict[str, dict[str, float | None]]:
    phases = {}
    for name in PHASES:
        found = [process.phases[name] for process in side.processes if name in process.phases]
        if found:
            phases[name] = {each.name: _median_of(found, each.name) for each in dataclasses.fields(Phase)}
    return phases


def _size_summary(side: Side, index: int) -> dict[str, Any]:
    first_calls = [process.first_ms[index] for process in side.processes if process.first_ms]
    return {
        "shapes": side.shapes[index],
        "first_ms": median(first_calls) if first_calls else None,
        **summarize([times[index] for times in side.passes]),
    }


def _median_of(records: Sequence[Any], attribute: str) -> float | None:
    values = [getattr(record, attribute) for record in records]
    known = [value for value in values if value is not None]
    return median(known) if known else None
