"""One self-contained HTML page for a report: inline SVG, no script, and every name escaped by the template."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from cliffless.measure.analysis.blame import Row
from cliffless.measure.records import Side
from cliffless.measure.reports.report import summary
from cliffless.measure.reports.tables import Table, label, number

_COLOURS = ("#3b82c4", "#e07b28", "#3a9d5d", "#a05cc2", "#c9485b", "#7a7f87")
_MOST_POINTS, _MOST_BARS, _BINS = 1500, 20, 48


@dataclass
class Plot:
    """Marks in a box of 100 by 100, with y upwards. A tick is a position and its text."""

    title: str
    x_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    dots: list[tuple[str, float, float]] = field(default_factory=list)
    columns: list[tuple[str, float, float, float]] = field(default_factory=list)


@dataclass
class Bars:
    """Each row is a name, and for each side a colour, a length out of 100 and a text."""

    title: str
    rows: list[tuple[str, list[tuple[str, float, str]]]]


def write_page(
    file: Path,
    title: str,
    headlines: Sequence[str],
    sides: Sequence[Side],
    tables: Sequence[Table],
    document: dict[str, Any],
    rows: Sequence[Row] = (),
) -> None:
    """Write the page. `rows` are a comparison's layers, and `document` is its JSON report."""
    folder = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    template = jinja2.Environment(loader=folder, autoescape=True, trim_blocks=True, lstrip_blocks=True).get_template(
        "report.html"
    )
    names = [label(side) for side in sides]
    if document["command"] in ("compare", "bisect"):
        names = [
            f"{which}: {name}" + f", {side.model}" * bool(side.model)
            for which, name, side in zip(("old", "new"), names, sides)
        ]
    times = [np.array([sum(each) for process in side.processes for each in process.passes]) for side in sides]
    bars = [*_layer_bars(sides, rows, document.get("ranked_by") == "memory"), _memory_bars(sides)]
    text = template.render(
        title=title,
        headlines=headlines,
        legend=[(_colour(index), name) for index, name in enumerate(names)],
        plots=[_over_time(times), _distribution(times)] if sides else [],
        bars=[each for each in bars if each.rows],
        tables=tables,
        document=document,
    )
    file.write_text(text, "utf-8", errors="replace")


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _ticks(low: float, high: float) -> list[tuple[float, str]]:
    rough = (high - low) / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
    values = (index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1))
    return [(100 * (value - low) / (high - low), f"{value:.6g}") for value in values]


def _range(times: Sequence[Any]) -> tuple[float, float]:
    """A rare stall must not flatten everything else, so the axis ends near the 99th percentile."""
    low, high = min(float(each.min()) for each in times), max(float(np.percentile(each, 99)) for each in times)
    margin = max((high - low) * 0.08, high * 0.005, 1e-6)
    return max(low - margin, 0), high + margin


def _over_time(times: Sequence[Any]) -> Plot:
    (low, high), count = _range(times), max(max(map(len, times)), 5)
    plot = Plot("Latency over time, ms", "pass, through all processes", _ticks(0, count), _ticks(low, high))
    for index, values in enumerate(times):
        for place in range(0, len(values), math.ceil(len(values) / _MOST_POINTS)):
            plot.dots.append(
                (_colour(index), 100 * (place + 0.5) / count, 100 * (min(values[place], high) - low) / (high - low))
            )
    return plot


def _distribution(times: Sequence[Any]) -> Plot:
    low, high = _range(times)
    shares = [np.histogram(np.minimum(each, high), _BINS, (low, high))[0] * 100 / len(each) for each in times]
    top = max(float(each.max()) for each in shares) * 1.05
    plot = Plot("Distribution, % of passes", "ms", _ticks(low, high), _ticks(0, top))
    for index, each in enumerate(shares):
        plot.columns += [
            (_colour(index), 100 * i / _BINS, 100 / _BINS, 100 * share / top) for i, share in enumerate(each) if share
        ]
    return plot


def _bars(title: str, rows: Sequence[tuple[str, Sequence[float | None]]], first_colour: int = 0) -> Bars:
    longest = max((value or 0 for _, values in rows for value in values), default=0) or 1
    return Bars(
        title,
        [
            (
                name,
                [
                    (_colour(i), 100 * (value or 0) / longest, number(value))
                    for i, value in enumerate(values, first_colour)
                ],
            )
            for name, values in rows
        ],
    )


def _layer_bars(sides: Sequence[Side], rows: Sequence[Row], by_memory: bool) -> list[Bars]:
    if changed := rows[: _MOST_BARS // 2]:
        pairs = [(x.name, (x.old_live_mb, x.new_live_mb) if by_memory else (x.old_ms, x.new_ms)) for x in changed]
        return [_bars(f"Layers that changed most, {'live MB' if by_memory else 'ms'}", pairs)]
    ranked = [sorted(side.layers, key=lambda layer: -layer.ms)[:_MOST_BARS] for side in sides]
    return [
        _bars(f"Slowest layers of {side.engine}, ms", [(layer.name, [layer.ms]) for layer in layers], index)
        for index, (side, layers) in enumerate(zip(sides, ranked))
    ]


def _memory_bars(sides: Sequence[Side]) -> Bars:
    figures = [summary(side) for side in sides]
    names = dict.fromkeys(
        name for each in sorted(figures, key=lambda each: -len(each["phases"])) for name in each["phases"]
    )
    rows = [
        (name.replace("_", " "), [each["phases"].get(name, {}).get("resident_mb") for each in figures])
        for name in names
    ]
    rows.append(("peak", [each["peak_mb"] for each in figures]))
    return _bars("Resident memory after each phase, MB", [row for row in rows if any(row[1])])
