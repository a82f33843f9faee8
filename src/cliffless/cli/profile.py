"""`cliffless profile`."""

from pathlib import Path
from typing import Annotated

import typer

from cliffless.cli import finder, options, terminal

_SHOWN_LAYERS = 25


def profile(
    model: options.Model,
    engines: finder.Engines = None,
    shapes: options.Shapes = None,
    axes: options.Axes = None,
    inputs: options.Inputs = None,
    threads: finder.Threads = 1,
    precision: options.OnCpuPrecision = options.CpuPrecision.FLOAT32,
    cpus: finder.Cpus = None,
    runs: finder.Runs = None,
    warmup: finder.Warmup = None,
    duration: finder.Duration = None,
    trace_file: Annotated[
        Path | None, typer.Option("--trace", metavar="FILE", help="Write a Chrome trace, which Perfetto opens.")
    ] = None,
    every_layer: Annotated[bool, typer.Option("--all", help="Print every layer, and not only the slowest.")] = False,
    patterns: finder.Patterns = None,
    timeout: finder.Timeout = 120,
    json_file: options.JsonFile = None,
    html_file: finder.HtmlFile = None,
) -> None:
    """Show the time of each layer and operator type, in the first call and in the steady state."""
    from cliffless.measure.analysis import bench
    from cliffless.measure.engines.errors import EngineError
    from cliffless.measure.reports import machine, page, report, tables
    from cliffless.measure.reports.bench_tables import bench_tables, profile_tables
    from cliffless.measure.reports.chrome_trace import chrome_trace

    subjects = finder.subjects([model], engines, patterns, shapes, inputs, axes, precision)
    files = [json_file, html_file, trace_file]
    with finder.measuring(threads, cpus, runs, warmup, duration, timeout, files) as settings:
        sides = bench.bench(subjects, settings, brief=not json_file)
        profiles = [bench.add_profile(side, subject, settings) for side, subject in zip(sides, subjects)]
    for side in sides:
        if not side.layers:
            cure = "an adapter needs a layers() method, and a command a --parse group named layer"
            raise EngineError(f"{side.engine} reports no layers: {cure}")
    notes = machine.pinning_notes(settings)
    most = None if every_layer else _SHOWN_LAYERS
    title = tables.title(sides[0], threads)
    terminal.show([table for side in sides for table in profile_tables(side, most)], notes, title=title)
    document = report.document("profile", settings, notes, sides=[report.side_content(side) for side in sides])
    if json_file:
        report.write(document, json_file)
    if trace_file:
        report.write(chrome_trace(profiles, [side.engine for side in sides]), trace_file)
    if html_file:
        shown = [table for side in sides for table in profile_tables(side, None)]
        page.write_page(html_file, title, [], sides, shown + bench_tables(sides), document)
