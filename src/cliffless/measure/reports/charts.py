"""The charts of the HTML page, as positions out of 100 that its template draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cliffless.measure.analysis.blame import Row
from cliffless.measure.inputs.specs import Array
from cliffless.measure.records import Side
from cliffless.measure.reports.report import summary
from cliffless.measure.reports.tables import number, spaced

_COLOURS = ("#3b82c4", "#e07b28", "#3a9d5d", "#a05cc2", "#c9485b", "#7a7f87")
_MOST_POINTS = 1500
_MOST_BARS = 20
_BINS = 48


@dataclass
class Plot:
    """Marks in a box of 100 by 100, with y upwards. A tick is a position and its text."""

    title: str
    x_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    dots: list[tuple[str, float, float]] = field(default_factory=list)
    """Each is a colour, x and y."""
    columns: list[tuple[str, float, float, float]] = field(default_factory=list)
    """Each is a colour, x, a width and a height."""


@dataclass
class Bars:
    """Each row is a name, and for each side a colour, a length out of 100 and a text."""

    title: str
    rows: list[tuple[str, list[tuple[str, float, str]]]] = field(default_factory=list)


def colour(side_index: int) -> str:
    return _COLOURS[side_index % len(_COLOURS)]


def latency_plots(sides: Sequence[Side]) -> list[Plot]:
    """Plot every side's passes in the order in which they ran, and as a histogram."""
    times = [np.array([sum(one_pass) for one_pass in side.passes]) for side in sides]
    return [_over_time(times), _distribution(times)] if times else []


def changed_layers(rows: Sequence[Row], by_memory: bool) -> Bars:
    shown = rows[: _MOST_BARS // 2]
    if by_memory:
        return _bars(
            "Layers that changed most, live MB", [(row.name, [row.old_live_mb, row.new_live_mb]) for row in shown]
        )
    return _bars("Layers that changed most, ms", [(row.name, [row.old_ms, row.new_ms]) for row in shown])


def slowest_layers(sides: Sequence[Side]) -> list[Bars]:
    charts = []
    for index, side in enumerate(sides):
        slowest = sorted(side.layers, key=lambda layer: -layer.ms)[:_MOST_BARS]
        rows = [(layer.name, [layer.ms]) for layer in slowest]
        charts.append(_bars(f"Slowest layers of {side.engine}, ms", rows, first_colour=index))
    return charts


def memory(sides: Sequence[Side]) -> Bars:
    phases_by_side = [summary(side)["phases"] for side in sides]
    fullest_first = sorted(phases_by_side, key=len, reverse=True)  # which keeps the phases in their order
    names = dict.fromkeys(name for phases in fullest_first for name in phases)
    rows = [(spaced(name), [phases.get(name, {}).get("resident_mb") for phases in phases_by_side]) for name in names]
    rows.append(("peak", [side.figure("memory") for side in sides]))
    return _bars("Resident memory after each phase, MB", [(name, values) for name, values in rows if any(values)])


def _over_time(times: Sequence[Array]) -> Plot:
    low, high = _axis_range(times)
    count = max(5, *map(len, times))
    plot = Plot("Latency over time, ms", "pass, through all processes", _ticks(0, count), _ticks(low, high))
    for index, values in enumerate(times):
        step = math.ceil(len(values) / _MOST_POINTS)
        for place in range(0, len(values), step):
            x = _position(place + 0.5, 0, count)
            y = _position(min(values[place], high), low, high)
            plot.dots.append((colour(index), x, y))
    return plot


def _distribution(times: Sequence[Array]) -> Plot:
    low, high = _axis_range(times)
    histograms = []
    for values in times:
        counts, _ = np.histogram(np.minimum(values, high), _BINS, (low, high))
        histograms.append(counts * 100 / len(values))
    top = max(float(shares.max()) for shares in histograms) * 1.05
    plot = Plot("Distribution, % of passes", "ms", _ticks(low, high), _ticks(0, top))
    for index, shares in enumerate(histograms):
        for place, share in enumerate(shares):
            if share:
                plot.columns.append((colour(index), _position(place, 0, _BINS), 100 / _BINS, _position(share, 0, top)))
    return plot


def _bars(title: str, rows: Sequence[tuple[str, Sequence[float | None]]], first_colour: int = 0) -> Bars:
    longest = max((value or 0 for _, values in rows for value in values), default=0) or 1
    chart = Bars(title)
    for name, values in rows:
        numbered = enumerate(values, first_colour)
        marks = [(colour(index), _position(value or 0, 0, longest), number(value)) for index, value in numbered]
        chart.rows.append((name, marks))
    return chart


def _axis_range(times: Sequence[Array]) -> tuple[float, float]:
    """A rare stall must not flatten everything else, so the axis ends near the 99th percentile."""
    low = min(float(values.min()) for values in times)
    high = max(float(np.percentile(values, 99)) for values in times)
    margin = max((high - low) * 0.08, high * 0.005, 1e-6)
    return max(low - margin, 0), high + margin


def _ticks(low: float, high: float) -> list[tuple[float, str]]:
    """Return about five ticks, at round numbers."""
    rough = (high - low) / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
    values = (index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1))
    return [(_position(value, low, high), f"{value:.6g}") for value in values]


def _position(value: float, low: float, high: float) -> float:
    return 100 * (value - low) / (high - low)
