"""`cliffless bench`."""

from typing import Annotated

import typer

from cliffless.cli import finder, options, terminal

_SHOWN_SIZES = 10


def bench(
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
    cliffs: Annotated[bool, typer.Option("--cliffs", help="Also probe for six kinds of cliff.")] = False,
    max_ms: Annotated[
        float | None,
        typer.Option(min=0, callback=finder.finite, metavar="MS", help="Exit 1 if the median pass is slower."),
    ] = None,
    max_mb: Annotated[
        float | None, typer.Option(min=0, callback=finder.finite, metavar="MB", help="Exit 1 if peak memory is higher.")
    ] = None,
    patterns: finder.Patterns = None,
    timeout: finder.Timeout = 120,
    json_file: options.JsonFile = None,
    html_file: finder.HtmlFile = None,
) -> None:
    """Time a model's import, load, first call and steady state, and show its memory.

    With a range in --axis, time each size and point out where time jumps out of line with the work.
    """
    from cliffless.measure.analysis import bench as benchmark
    from cliffless.measure.analysis.cliffs import find_cliffs
    from cliffless.measure.engines.errors import EngineError
    from cliffless.measure.reports import machine, page, report, tables
    from cliffless.measure.reports.bench_tables import (
        bench_tables,
        cliff_sentence,
        cliff_tables,
        phase_tables,
        profile_tables,
    )
    from cliffless.measure.reports.range_tables import range_notes, range_sentence, range_tables

    subjects = finder.subjects([model], engines, patterns, shapes, inputs, axes, precision)
    findings_by_side = []
    with finder.measuring(threads, cpus, runs, warmup, duration, timeout, [json_file, html_file]) as settings:
        subjects, sides, ranges = benchmark.bench_with_ranges(subjects, settings)
        notes = machine.pinning_notes(settings) + benchmark.cold_start_notes(sides) + range_notes(ranges)
        for subject, side in zip(subjects, sides):
            if cliffs or json_file or html_file:
                try:
                    benchmark.add_profile(side, subject, settings)
                except EngineError as error:
                    notes.append(f"There are no layers, because {error}")
            if cliffs:
                findings_by_side.append(find_cliffs(subject, side, settings))

    contents = [report.side_content(side) for side in sides]
    headlines = []
    cliffs_shown = []
    for side, content, result in zip(sides, contents, ranges):
        content["range"] = result
        headlines.append(range_sentence(side, result))
    for side, content, findings in zip(sides, contents, findings_by_side):
        content["cliffs"] = findings
        cliffs_shown += cliff_tables(side, findings)
        headlines.append(cliff_sentence(side, findings))
    failures = benchmark.over_limits(sides, max_ms, max_mb)
    headlines += failures
    title = tables.title(sides[0], threads)
    shown = phase_tables(sides) + range_tables(sides, ranges, _SHOWN_SIZES) if ranges else bench_tables(sides)
    terminal.show(shown + cliffs_shown, notes, headlines, title)
    document = report.document("bench", settings, notes, failures=failures, sides=contents)
    if json_file:
        report.write(document, json_file)
    if html_file:
        shown = (range_tables(sides, ranges, None) if ranges else []) + bench_tables(sides) + cliffs_shown
        shown += [table for side in sides if side.layers for table in profile_tables(side, None)]
        page.write_page(html_file, title, headlines, sides, shown, document, ranges=ranges)
    raise typer.Exit(1 if failures else 0)
