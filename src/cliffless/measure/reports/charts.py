"""The charts of the HTML page, as positions out of 100 that its template draws."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from cliffless.measure.analysis.blame import Row
from cliffless.measure.analysis.size_range import Point, SizeRange
from cliffless.measure.inputs.specs import Array
from cliffless.measure.records import Side
from cliffless.measure.reports.report import summary
from cliffless.measure.reports.tables import number, spaced

_COLOURS = ("#3b82c4", "#e07b28", "#3a9d5d", "#a05cc2", "#c9485b", "#7a7f87")
_MOST_POINTS = 1500
_MOST_BARS = 20
_MOST_LABELS = 6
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
    curves: list[tuple[str, list[tuple[float, float]]]] = field(default_factory=list)
    """Each is a colour and its points."""
    jumps: list[tuple[str, list[tuple[float, float]], str]] = field(default_factory=list)
    """Each is a colour, the two ends of a part of a curve, and a text. The second end is the slow one."""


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


def range_plots(ranges: Sequence[SizeRange]) -> list[Plot]:
    """Plot time against size, and the same over the size, which is level where time keeps in line with the work."""
    if not ranges:
        return []
    axis = ranges[0].axis
    return [
        _against_size(f"Time against {axis}, ms", ranges, lambda point: point.ms),
        _against_size("Time per unit of size, \u00b5s", ranges, lambda point: point.ms * 1e3 / point.extent, 90),
    ]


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


def _against_size(
    title: str, ranges: Sequence[SizeRange], height_of: Callable[[Point], float], percentile: int = 100
) -> Plot:
    """With a `percentile`, the axis ends at a few times that, so that the smallest sizes cannot flatten the rest."""
    points = [point for result in ranges for point in result.points]
    heights = [height_of(point) for point in points]
    top = min(max(heights), 3 * float(np.percentile(heights, percentile))) * 1.1 or 1
    low = min(point.size for point in points)
    high = max(low + 1, *(point.size for point in points))
    plot = Plot(title, ranges[0].axis, [tick for tick in _ticks(low, high) if "." not in tick[1]], _ticks(0, top))
    for index, result in enumerate(ranges):
        places = {
            point.size: (_position(point.size, low, high), _position(min(height_of(point), top), 0, top))
            for point in result.points
        }
        plot.curves.append((colour(index), sorted(places.values())))
        plot.dots += [(colour(index), x, y) for x, y in places.values()]
        largest = sorted(result.jumps, key=lambda jump: -jump.excess)[:_MOST_LABELS]
        for jump in result.jumps:
            quick, slow = (jump.from_size, jump.to_size) if jump.time_ratio > 1 else (jump.to_size, jump.from_size)
            plot.jumps.append((colour(index), [places[quick], places[slow]], str(slow) if jump in largest else ""))
    return plot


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
