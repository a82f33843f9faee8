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
from cliffless.measure.settings import Settings

FORMAT, VERSION = "cliffless-report", 1


def document(command: str, settings: Settings, notes: Sequence[str], **content: Any) -> dict[str, Any]:
    """Return a report around a command's own content."""
    chosen = {key: value for key, value in vars(settings).items() if key != "progress"}
    header = {"format": FORMAT, "version": VERSION, "command": command}
    created = datetime.now(UTC).isoformat(timespec="seconds")
    context = {"created": created, "settings": chosen, "environment": machine.describe(settings.threads)}
    return header | content | {"notes": list(notes)} | context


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


def write(content: Any, file: Path) -> None:
    """Write JSON. A file is replaced in one step, so that an interruption never leaves half of one."""
    text = json.dumps(content, indent=1, default=dataclasses.asdict) + "\n"
    if file.is_symlink() or (file.exists() and not file.is_file()):
        file.write_text(text)
        return
    partial = file.with_name(f".{file.name}.{os.getpid()}")
    partial.write_text(text)
    partial.replace(file)
