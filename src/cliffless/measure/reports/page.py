"""One self-contained HTML page for a report: inline SVG, no script, and every name escaped by the template."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from cliffless.measure.analysis.blame import Row
from cliffless.measure.analysis.size_range import SizeRange
from cliffless.measure.records import Side
from cliffless.measure.reports import charts
from cliffless.measure.reports.tables import TextTable, label

TEMPLATES = Path(__file__).parent / "templates"


def write_page(
    file: Path,
    title: str,
    headlines: Sequence[str],
    sides: Sequence[Side],
    tables: Sequence[TextTable],
    document: dict[str, Any],
    rows: Sequence[Row] = (),
    ranges: Sequence[SizeRange] = (),
) -> None:
    """Write the page. `rows` are a comparison's layers, and `document` is its JSON report."""
    by_memory = document.get("ranked_by") == "memory"
    bars = [charts.changed_layers(rows, by_memory)] if rows else charts.slowest_layers(sides)
    bars.append(charts.memory(sides))
    names = _legend(sides, is_comparison=document["command"] in ("compare", "bisect"))
    loader = jinja2.FileSystemLoader(TEMPLATES)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    text = environment.get_template("report.html").render(
        title=title,
        headlines=headlines,
        legend=[(charts.colour(index), name) for index, name in enumerate(names)],
        plots=charts.range_plots(ranges) + charts.latency_plots(sides),
        bars=[chart for chart in bars if chart.rows],
        tables=tables,
        document=document,
    )
    file.write_text(text, "utf-8", errors="replace")


def _legend(sides: Sequence[Side], is_comparison: bool) -> list[str]:
    if not is_comparison:
        return [label(side) for side in sides]
    return [
        f"{which}: {label(side)}, {side.model}" if side.model else f"{which}: {label(side)}"
        for which, side in zip(("old", "new"), sides)
    ]
