"""`cliffless check`."""

from __future__ import annotations

import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cliffless.cli import finder, options, terminal
from cliffless.cli.printing import counted
from cliffless.errors import InputError
from cliffless.session.inference import InferenceSession
from cliffless.session.options import SessionOptions

if TYPE_CHECKING:
    from cliffless.measure.inputs.specs import Feed

Peer = Annotated[
    str | None,
    typer.Option("--engine", metavar="ENGINE", help="The peer. By default onnxruntime, litert or onert, by format."),
]
Tolerance = Annotated[
    float | None,
    typer.Option(
        min=0,
        callback=finder.finite,
        metavar="ERROR",
        help="As a share of an output's largest magnitude. By default 0.001, or 0.05 in bfloat16.",
    ),
]
_USUAL_TOLERANCES = {options.CpuPrecision.FLOAT32: 1e-3, options.CpuPrecision.BFLOAT16: 0.05}


def check(
    model: options.Model,
    engine: Peer = None,
    tolerance: Tolerance = None,
    shapes: options.Shapes = None,
    axes: options.Axes = None,
    inputs: options.Inputs = None,
    threads: finder.Threads = 1,
    precision: options.OnCpuPrecision = options.CpuPrecision.FLOAT32,
    duration: finder.Duration = None,
    timeout: finder.Timeout = 120,
) -> None:
    """Say whether a model can move to cliffless: its errors and times against the engine that runs it today.

    Exits with 0 for yes, 1 for no and 2 on an error.
    """
    from cliffless.measure.analysis import switching
    from cliffless.measure.inputs.models import resolve_model
    from cliffless.measure.reports.check_tables import check_tables, verdict_lines

    file = resolve_model(model)
    tolerance = _USUAL_TOLERANCES[precision] if tolerance is None else tolerance
    peer_name = engine or _usual_peer(file)
    peer, ours = finder.subjects([model], [peer_name, "cliffless"], None, shapes, inputs, axes, precision)
    if peer.engine.kind == "command":
        raise InputError(f"--engine {peer_name}: a command returns no outputs to check; give an engine or an adapter")
    with finder.measuring(threads, None, None, None, duration, timeout, []) as settings:
        result = switching.check(peer, ours, tolerance, settings)
    if not result.failure:
        result.notes += _steps_off_the_fast_path(file, [trial.feed for trial in result.trials], ours.engine.options)
    terminal.show(check_tables(result, peer_name), result.notes, verdict_lines(result, peer_name, tolerance))
    raise typer.Exit(0 if result.passed else 1)


def _usual_peer(file: Path) -> str:
    from cliffless.formats.identifiers import CIRCLE
    from cliffless.measure.inputs.formats import format_of

    kind = format_of(file)
    if kind == "tflite":
        with file.open("rb") as content:
            return "onert" if content.read(8).endswith(CIRCLE) else "litert"
    return "onert" if kind == "package" else "onnxruntime"


def _steps_off_the_fast_path(file: Path, feeds: Sequence[Feed], engine_options: Mapping[str, str]) -> list[str]:
    """A line for each operator that these feeds take through a host step or a slow path."""
    with tempfile.TemporaryDirectory() as folder:
        profiled = SessionOptions()
        profiled.precision = engine_options.get("precision", "float32")
        profiled.enable_profiling = True
        profiled.profile_file_prefix = os.path.join(folder, "trace")
        with InferenceSession(file, profiled) as session:
            for feed in feeds:
                session.run(None, feed)
            events = json.loads(Path(session.end_profiling()).read_text())
    nodes: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for event in events:
        step = event["args"]
        if step.get("host") or step.get("slow"):
            path = "runs in NumPy, as a host step" if step["host"] else "takes a slow path"
            nodes[step["op_name"], path][event["name"].removesuffix("_kernel_time")] = None
    return [
        f"{operator} {path}: {counted(len(names), 'node')}, first {next(iter(names))!r}."
        for (operator, path), names in nodes.items()
    ]
