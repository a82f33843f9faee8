"""`cliffless compare`."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cliffless.cli import finder, options, terminal
from cliffless.errors import InputError

if TYPE_CHECKING:
    from cliffless.measure.analysis.agreement import Agreement

_EXIT_CODES = {"same": 0, "faster": 0, "slower": 1, "inconclusive": finder.INCONCLUSIVE}


def compare(
    models: Annotated[
        list[str],
        typer.Argument(metavar="MODEL [NEW_MODEL]", help="One model, two models, or two saved .json reports."),
    ],
    engines: finder.Engines = None,
    static: Annotated[
        bool, typer.Option("--static", help="Set the model (new) against a twin with fixed sizes (old).")
    ] = False,
    metric: finder.Metric = "latency",
    threshold: finder.Threshold = "5%",
    tolerance: Annotated[
        float | None,
        typer.Option(
            min=0,
            callback=finder.finite,
            metavar="ERROR",
            help="Exit with 1 if outputs differ by more than this share of their largest magnitude, such as 0.001.",
        ),
    ] = None,
    shapes: options.Shapes = None,
    axes: options.Axes = None,
    inputs: options.Inputs = None,
    threads: finder.Threads = 1,
    precision: options.OnCpuPrecision = options.CpuPrecision.FLOAT32,
    cpus: finder.Cpus = None,
    runs: finder.Runs = None,
    warmup: finder.Warmup = None,
    duration: finder.Duration = None,
    patterns: finder.Patterns = None,
    timeout: finder.Timeout = 120,
    reproducer_folder: finder.ReproducerFolder = None,
    seeded_weights: finder.SeededWeights = False,
    json_file: options.JsonFile = None,
    html_file: finder.HtmlFile = None,
) -> None:
    """Say whether the new side is slower than the old, and in which layers.

    Exits with 0 for same or faster, 1 for slower, 125 for inconclusive and 2 on an error. The verdict is about speed
    alone. Give --tolerance to fail on outputs that differ too.
    """
    from cliffless.measure.analysis import compare as comparing
    from cliffless.measure.analysis.agreement import FLOAT_TOLERANCE
    from cliffless.measure.analysis.static import static_twin
    from cliffless.measure.inputs.files import scratch_folder
    from cliffless.measure.reports import machine, page, report, reproducer, saved
    from cliffless.measure.reports.comparison_tables import comparison_tables, verdict_sentence

    # Some runtimes keep a model in a .json file, so the name decides only where no engine is given.
    from_reports = any(saved.is_report(name) or (name.lower().endswith(".json") and not engines) for name in models)
    is_rounded = precision != options.CpuPrecision.FLOAT32
    if not from_reports:
        _check_sides(models, engines or [], static)
    elif len(models) != 2 or engines or static or reproducer_folder or shapes or axes or inputs or is_rounded:
        raise InputError(
            "saved reports are compared as OLD.json NEW.json, "
            "without --engine, --shape, --axis, --input, --precision, --static or --reproducer"
        )
    if tolerance is not None and (from_reports or any(engine.startswith("cmd:") for engine in engines or [])):
        raise InputError("--tolerance needs outputs to compare, which neither a saved report nor a command has")
    reproducer.check_options(reproducer_folder, seeded_weights)
    found = None
    files = [json_file, html_file]
    with (
        finder.measuring(threads, cpus, runs, warmup, duration, timeout, files, metric, threshold) as settings,
        contextlib.ExitStack() as stack,
    ):
        if from_reports:
            before, after = (saved.read(Path(name)) for name in models)
            result = comparing.compare_saved(before.sides[0], after.sides[0], settings)
            result.notes += saved.differences(before, after)
        else:
            subjects = finder.subjects(models, engines, patterns, shapes, inputs, axes, precision)
            old = static_twin(subjects[0], scratch_folder(stack)) if static else subjects[0]
            new = subjects[-1]
            result = comparing.compare(old, new, settings, FLOAT_TOLERANCE if tolerance is None else tolerance)
            comparing.add_layers(result, old, new, settings)
            result.notes += machine.pinning_notes(settings)
            if reproducer_folder:
                found = reproducer.write_reproducer(result, [old, new], settings, reproducer_folder, seeded_weights)
    if result.outputs.agree is False:
        advice = " To make that an exit status of 1, give --tolerance." if tolerance is None else ""
        result.notes.append(f"Warning: the outputs {result.outputs.detail}.{advice}")
    if result.verdict == "inconclusive":
        cure = "measure both sides in one compare" if from_reports else "try a quieter machine or a longer --duration"
        result.notes.append(f"For a verdict, {cure}, or choose another --threshold.")
    headlines = [found.summary] if found else []
    headlines.append(verdict_sentence(result))
    terminal.show(comparison_tables(result, finder.SHOWN_CHANGES), result.notes, headlines)
    document = report.document("compare", settings, result.notes, **report.comparison_content(result), reproducer=found)
    if json_file:
        report.write(document, json_file)
    if html_file:
        shown = comparison_tables(result, None)
        title = " against ".join(models)
        page.write_page(html_file, title, headlines[::-1], result.sides, shown, document, result.layers)
    if tolerance is not None:
        _require_agreement(result.outputs)
    raise typer.Exit(_EXIT_CODES[result.verdict])


def _require_agreement(outputs: "Agreement") -> None:
    if outputs.agree is None:
        raise InputError(f"--tolerance cannot be met, since the outputs are {outputs.detail}")
    if not outputs.agree:
        raise typer.Exit(1)


def _check_sides(models: list[str], engines: list[str], static: bool) -> None:
    if static and (len(models) > 1 or len(engines) > 1):
        raise InputError("--static makes the old side itself, so give it one model and at most one --engine")
    if not static and max(len(models), len(engines)) != 2:
        raise InputError("compare needs two sides: --engine OLD --engine NEW, two models, --static, or two reports")
