"""`cliffless bisect`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cliffless.cli import finder, options, terminal
from cliffless.errors import InputError

if TYPE_CHECKING:
    from cliffless.measure.bisection.history import History
    from cliffless.measure.bisection.journal import BisectionStep


def bisect(
    model: options.Model,
    good: Annotated[str | None, typer.Option(metavar="END", help="A release, or a revision, that is fast.")] = None,
    bad: Annotated[str | None, typer.Option(metavar="END", help="One that is slow.")] = None,
    old: Annotated[str | None, typer.Option(metavar="END", help="In place of --good, for a change either way.")] = None,
    new: Annotated[str | None, typer.Option(metavar="END", help="In place of --bad, for a change either way.")] = None,
    repo: Annotated[Path | None, typer.Option(metavar="DIR", help="Search the commits of this git repository.")] = None,
    build: Annotated[str, typer.Option(metavar="COMMAND", help="Builds a commit, in a worktree of its own.")] = "",
    engines: finder.Engines = None,
    metric: finder.Metric = "latency",
    threshold: finder.Threshold = "5%",
    shapes: options.Shapes = None,
    axes: options.Axes = None,
    inputs: options.Inputs = None,
    threads: finder.Threads = 1,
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
    """Find the release or commit that changed a model's speed. If interrupted, run it again to go on.

    Exits with 0 if it names a culprit, 125 if it cannot, and 2 on an error.
    """
    from cliffless.measure.bisection.commits import Commits
    from cliffless.measure.bisection.history import Releases
    from cliffless.measure.bisection.runner import Bisection
    from cliffless.measure.reports import machine, page, report, reproducer
    from cliffless.measure.reports.comparison_tables import comparison_tables
    from cliffless.measure.reports.tables import TextTable

    first, second = (good, bad) if good or bad else (old, new)
    if not first or not second or ((good or bad) and (old or new)):
        raise InputError("give both ends, as --good and --bad or as --old and --new")
    if len(engines or ()) > 1 or (not repo and (engines or build)):
        raise InputError("--build and one --engine go with --repo; between releases, the ends name the engine")
    reproducer.check_options(reproducer_folder, seeded_weights)

    def announce(step: BisectionStep, resumed: bool) -> None:
        purpose, version, baseline, ratio, verdict = _row(step, history)
        origin = " (from the interrupted run)" if resumed else ""
        terminal.remark(f"{purpose}: {version} against {baseline}: {verdict} {ratio}{origin}")

    found = None
    files = [json_file, html_file]
    with finder.measuring(threads, cpus, runs, warmup, duration, timeout, files, metric, threshold) as settings:
        settings.progress("listing the candidates")
        engine = engines[0] if engines else "cliffless"
        history = Commits(repo, first, second, build, engine, patterns or ()) if repo else Releases(first, second)
        bisection = Bisection(history, model, shapes or (), inputs or (), axes or (), settings, announce)
        outcome = bisection.run(worse=bool(good))
        final = outcome.comparison
        if reproducer_folder and final:
            change = outcome.changes[0]
            subjects = [bisection.subject(change.before), bisection.subject(change.after)]
            found = reproducer.write_reproducer(final, subjects, settings, reproducer_folder, seeded_weights)

    headings = ["step", "version", "against", ">ratio", "verdict"]
    steps = TextTable("Steps", headings, [_row(step, history) for step in outcome.steps])
    shown = [steps]
    notes = [f"Skipped {history.title(step.version)}: {step.error}" for step in outcome.steps if step.error]
    if final:
        shown += comparison_tables(final, finder.SHOWN_CHANGES)
        notes += final.notes
    notes += machine.pinning_notes(settings)
    headlines = [found.summary] if found else []
    headlines += outcome.conclusion(history)
    terminal.show(shown, notes, headlines)
    document = report.document("bisect", settings, notes, **outcome.content(history), reproducer=found)
    if json_file:
        report.write(document, json_file)
    drawn = final or outcome.steps[0].comparison
    if html_file and drawn:
        shown = [steps, *comparison_tables(drawn, None)]
        title = f"{model} from {first} to {second}"
        page.write_page(html_file, title, headlines, drawn.sides, shown, document, drawn.layers)
    bisection.finish()
    raise typer.Exit(0 if outcome.culprit else finder.INCONCLUSIVE)


def _row(step: BisectionStep, history: History) -> list[str]:
    result = [str(step.comparison.estimate), step.comparison.verdict] if step.comparison else ["", "skipped"]
    return [step.purpose, history.title(step.version), history.title(step.baseline).split()[0], *result]
