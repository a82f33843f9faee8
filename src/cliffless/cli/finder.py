"""The options, progress line and printing that bench, profile, compare and bisect share."""

from __future__ import annotations

import contextlib
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cliffless.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

    from cliffless.measure.subject import Settings
    from cliffless.measure.tables import Table

INCONCLUSIVE = 125  # which `git bisect run` reads as "skip"

Engines = Annotated[
    list[str] | None,
    typer.Option(
        "--engine",
        metavar="ENGINE",
        help="cliffless (the default), onnxruntime, openvino, litert, NAME==RELEASE, NAME@PYTHON, ./adapter.py or "
        "cmd:COMMAND. Options follow commas, as in provider=... or env.NAME=VALUE.",
    ),
]
Patterns = Annotated[
    list[str] | None, typer.Option("--parse", metavar="REGEX", help="Finds the timings in the output of a cmd: engine.")
]
Threads = Annotated[
    int, typer.Option(min=1, max=4096, metavar="N", help="Threads for the engine, and CPUs to pin it to.")
]
Runs = Annotated[int | None, typer.Option(min=1, metavar="N", help="Timed passes; in a comparison, for each process.")]
Warmup = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Untimed passes after the first; up to 3 by default.")
]
Duration = Annotated[
    float | None,
    typer.Option(min=0.001, metavar="SECONDS", help="Time to sample for; in a comparison, when to give up."),
]
Timeout = Annotated[
    float,
    typer.Option(
        min=0.001, max=1e6, metavar="SECONDS", help="How long a silent worker may take before it counts as hung."
    ),
]
Metric = Annotated[str, typer.Option(metavar="NAME", help="What to judge: latency, first-call or memory.")]
Threshold = Annotated[str, typer.Option(metavar="PERCENT", help="The least change that counts.")]
HtmlFile = Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Write the report as one HTML page.")]
ReproducerFolder = Annotated[
    Path | None, typer.Option("--reproducer", metavar="DIR", help="Write the guilty layer as a model of its own.")
]
SeededWeights = Annotated[
    bool, typer.Option("--seeded-weights", help="Replace the reproducer's weights and inputs with seeded noise.")
]


@contextlib.contextmanager
def measuring(
    threads: int,
    runs: int | None,
    warmup: int | None,
    duration: float | None,
    timeout: float,
    outputs: Sequence[Path | None],
    metric: str = "latency",
    threshold: str = "5%",
) -> Iterator[Settings]:
    """Check the options before any time is spent, and yield settings whose progress shows on stderr."""
    from cliffless.measure.records import METRICS
    from cliffless.measure.subject import Settings

    chosen = re.sub("[- ]", "_", metric.lower())
    if chosen not in METRICS:
        raise InputError(f"--metric {metric}: expected latency, first-call or memory")
    for file in filter(None, outputs):
        if file.is_dir() or not file.parent.is_dir():
            raise InputError(
                f"cannot write {file}: " + ("it is a folder" if file.is_dir() else "its folder does not exist")
            )
    least = _fraction(threshold)
    # Workers and builds are ended on the way out, so being terminated must unwind as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with _progress() as progress:
            yield Settings(threads, runs, warmup, duration, timeout, chosen, least, progress)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _fraction(text: str) -> float:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(%?)\s*", text)
    if not match or not float(match[1]):
        raise InputError(f"--threshold {text}: expected a positive percentage, such as 5%")
    value = float(match[1])
    return value / 100 if match[2] or value >= 1 else value


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    """Keep one line up to date on a terminal. In a log, write a line every few seconds."""
    from rich.text import Text

    errors, last = console(stderr=True), -1e9

    def log(text: str) -> None:
        nonlocal last
        if time.monotonic() - last > 3:
            errors.print(Text(_printable(text)), soft_wrap=True)
            last = time.monotonic()

    if not errors.is_terminal:
        yield log
        return
    from rich.live import Live

    # No spinner: a thread that redraws would compete with what is being timed.
    with Live(console=errors, auto_refresh=False, transient=True) as live:
        yield lambda text: live.update(Text(_printable(text) + " ...", style="dim"), refresh=True)


def console(stderr: bool = False) -> Console:
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 160
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def show(tables: Sequence[Table], notes: Sequence[str], headlines: Sequence[str] = ()) -> None:
    """Print tables, then notes, then the lines that matter most."""
    import rich.box
    import rich.table

    output = console()
    for table in (each.fitted(output.width) for each in tables):
        grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for heading in table.headings:
            layout: dict[str, Any] = {"justify": "right"} if heading.startswith(">") else {}
            widest = max((len(row[len(grid.columns)]) for row in table.rows), default=0)
            grid.add_column(_printable(heading.removeprefix(">")), overflow="fold", min_width=min(widest, 8), **layout)
        for row in table.rows:
            grid.add_row(*map(_printable, row))
        output.print(_printable(table.title), style="bold", soft_wrap=True)
        output.print(grid)
        output.print(_printable(table.caption) + "\n" * bool(table.caption), style="dim", soft_wrap=True)
    for note in notes:
        output.print(_printable(note), style="yellow", soft_wrap=True)
    for line in headlines:
        output.print(_printable(line), style="bold", soft_wrap=True)


def _printable(text: str) -> str:
    """A name from a model must not steer the terminal, nor fail in its encoding."""
    encoding = sys.stdout.encoding or "utf-8"
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text).encode(encoding, "replace").decode(encoding)
