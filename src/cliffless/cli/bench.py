"""`cliffless bench`."""

from typing import Annotated

import typer

from cliffless.cli import finder, options, terminal


def bench(
    model: options.Model,
    engines: finder.Engines = None,
    shapes: options.Shapes = None,
    axes: options.Axes = None,
    inputs: options.Inputs = None,
    threads: finder.Threads = 1,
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
    """Time a model's import, load, first call and steady state, and show its memory."""
    from cliffless.measure.analysis import bench as benchmark
    from cliffless.measure.analysis.cliffs import find_cliffs
    from cliffless.measure.engines.errors import EngineError
    from cliffless.measure.reports import machine, page, report, tables
    from cliffless.measure.reports.bench_tables import bench_tables, cliff_sentence, cliff_tables, profile_tables

    subjects = finder.subjects([model], engines, patterns, shapes, inputs, axes)
    findings_by_side = []
    with finder.measuring(threads, cpus, runs, warmup, duration, timeout, [json_file, html_file]) as settings:
        sides = benchmark.bench(subjects, settings)
        notes = machine.pinning_notes(settings) + benchmark.cold_start_notes(sides)
        for subject, side in zip(subjects, sides):
            if cliffs or json_file or html_file:
                try:
                    benchmark.add_profile(side, subject, settings)
                except EngineError as error:
                    notes.append(f"There are no layers, because {error}")
            if cliffs:
                findings_by_side.append(find_cliffs(subject, side, settings))

    shown = bench_tables(sides)
    contents = [report.side_content(side) for side in sides]
    headlines = []
    for side, content, findings in zip(sides, contents, findings_by_side):
        content["cliffs"] = findings
        shown += cliff_tables(side, findings)
        headlines.append(cliff_sentence(side, findings))
    failures = benchmark.over_limits(sides, max_ms, max_mb)
    headlines += failures
    title = tables.title(sides[0], threads)
    terminal.show(shown, notes, headlines, title)
    document = report.document("bench", settings, notes, failures=failures, sides=contents)
    if json_file:
        report.write(document, json_file)
    if html_file:
        shown += [table for side in sides if side.layers for table in profile_tables(side, None)]
        page.write_page(html_file, title, headlines, sides, shown, document)
    raise typer.Exit(1 if failures else 0)
