"""The options that bench, profile, compare and bisect share."""

from __future__ import annotations

import contextlib
import math
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cliffless.cli import terminal
from cliffless.cli.options import CpuPrecision
from cliffless.errors import InputError
from cliffless.session.precision import on_cpu

if TYPE_CHECKING:
    from cliffless.measure.engines.engine import Engine
    from cliffless.measure.engines.subject import Subject
    from cliffless.measure.settings import FinderSettings

INCONCLUSIVE = 125  # which `git bisect run` reads as "skip"
SHOWN_CHANGES = 10


def finite(value: float | None) -> float | None:
    """An infinite limit is never reached, and JSON cannot hold it."""
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter(f"{value} is not a finite number.")
    return value


Engines = Annotated[
    list[str] | None,
    typer.Option(
        "--engine",
        metavar="ENGINE",
        help="cliffless (the default), onnxruntime, openvino, litert, onert, armnn, NAME==RELEASE, NAME@PYTHON, "
        "./adapter.py or cmd:COMMAND. Options follow commas, as in provider=... or env.NAME=VALUE.",
    ),
]
Patterns = Annotated[
    list[str] | None, typer.Option("--parse", metavar="REGEX", help="Finds the timings in the output of a cmd: engine.")
]
Threads = Annotated[
    int, typer.Option(min=1, max=4096, metavar="N", help="Threads for the engine, and CPUs to pin it to.")
]
Cpus = Annotated[
    str | None,
    typer.Option(metavar="0,2,4-7", help="The CPUs to pin to. By default each thread gets a fast physical core."),
]
Runs = Annotated[int | None, typer.Option(min=1, metavar="N", help="Timed passes; in a comparison, for each process.")]
Warmup = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Untimed passes after the first; up to 3 by default.")
]
Duration = Annotated[
    float | None,
    typer.Option(
        min=0.001, callback=finite, metavar="SECONDS", help="Time to sample for; in a comparison, when to give up."
    ),
]
Timeout = Annotated[
    float,
    typer.Option(
        min=0.001,
        max=1e6,
        callback=finite,
        metavar="SECONDS",
        help="How long a silent worker may take before it counts as hung.",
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


def subjects(
    models: Sequence[str],
    engines: Sequence[str] | None,
    patterns: Sequence[str] | None,
    shapes: Sequence[str] | None,
    inputs: Sequence[str] | None,
    axes: Sequence[str] | None = None,
    precision: CpuPrecision = CpuPrecision.FLOAT32,
) -> list[Subject]:
    """Pair models with engines in order. A single model, or a single engine, serves every side."""
    from cliffless.measure.engines.engine import parse_engine
    from cliffless.measure.engines.subject import Subject

    chosen = [parse_engine(text, patterns or ()) for text in engines or ["cliffless"]]
    if precision != CpuPrecision.FLOAT32:
        chosen = _in_precision(chosen, precision)
    return [
        Subject(chosen[side % len(chosen)], models[side % len(models)], shapes or (), inputs or (), axes=axes or ())
        for side in range(max(len(chosen), len(models)))
    ]


def _in_precision(engines: list[Engine], precision: CpuPrecision) -> list[Engine]:
    """Gives the precision to each cliffless that names none itself, if this CPU has it."""
    ours = [engine for engine in engines if engine.kind == "cliffless" and "precision" not in engine.options]
    if not ours:
        raise InputError("--precision applies to the engine cliffless, where that names no precision of its own")
    if on_cpu(precision.value) != precision.value:
        return engines

    def changed(engine: Engine) -> Engine:
        options = engine.options | {"precision": precision.value}
        return replace(engine, text=f"{engine.text},precision={precision.value}", options=options)

    return [changed(engine) if engine in ours else engine for engine in engines]


@contextlib.contextmanager
def measuring(
    threads: int,
    cpus: str | None,
    runs: int | None,
    warmup: int | None,
    duration: float | None,
    timeout: float,
    outputs: Sequence[Path | None],
    metric: str = "latency",
    threshold: str = "5%",
) -> Iterator[FinderSettings]:
    """Check the options before any time is spent, and yield settings whose progress shows on stderr."""
    from cliffless.measure.engines.cpus import parse_cpus
    from cliffless.measure.records import METRICS
    from cliffless.measure.settings import FinderSettings

    chosen = re.sub("[- ]", "_", metric.lower())
    if chosen not in METRICS:
        raise InputError(f"--metric {metric}: expected latency, first-call or memory")
    for file in filter(None, outputs):
        if file.is_dir():
            raise InputError(f"cannot write {file}: it is a folder")
        if not file.parent.is_dir():
            raise InputError(f"cannot write {file}: its folder does not exist")
    least = _fraction(threshold)
    pinned_to = None if cpus is None else parse_cpus(cpus)
    # Workers and builds are ended on the way out, so being terminated must unwind as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with terminal.progress_line() as progress:
            yield FinderSettings(threads, runs, warmup, duration, timeout, chosen, least, progress, pinned_to)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _fraction(text: str) -> float:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(%?)\s*", text)
    if not match or not 0 < float(match[1]) < math.inf:
        raise InputError(f"--threshold {text}: expected a positive percentage, such as 5%")
    value = float(match[1])
    return value / 100 if match[2] or value >= 1 else value
