"""`cliffless explain`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from cliffless.cli import compiling as flags
from cliffless.cli.options import Inputs, Model, Shapes
from cliffless.cli.printing import byte_count, counted, say, shape_text
from cliffless.measure.inputs import feeds
from cliffless.measure.inputs.models import resolve_model, usual_shapes
from cliffless.runtime.program import Json, Program
from cliffless.runtime.systems import system
from cliffless.session import loading
from cliffless.session.runners import narrow
from cliffless.session.source import Source
from cliffless.session.values import NodeArg

if TYPE_CHECKING:
    from cliffless.compiler.compilation import Compilation


def explain(
    model: Model,
    shapes: Shapes = None,
    inputs: Inputs = None,
    threads: Annotated[
        int, typer.Option(min=0, metavar="N", help="The threads to size the arena for. 0 takes every core.")
    ] = 0,
    target: flags.TargetName = "host",
    hints: flags.Hints = None,
    disabled: flags.Disabled = None,
) -> None:
    """Show each step of a model: its nodes, its kernel and why, and its shape; then the memory."""
    source, settings = Source.of(resolve_model(model)), flags.settings(hints, disabled)
    if source.is_compiled:
        _print_program(model, loading.read_compiled(source))
        say("For the arena's size, explain the model that this file was compiled from.")
        return
    from cliffless.cpu.targets import find_target
    from cliffless.session import compiling

    chosen, variant = find_target(target), loading.NO_VARIANT
    shapes, inputs = shapes or ([] if inputs else usual_shapes(model)), inputs or []
    while isinstance(found := compiling.read(source, settings, variant), loading.Need):
        say(f"{model} is compiled once for each variant that a call brings: {found.reason}.")
        specs = feeds.session_inputs(map(NodeArg, found.inputs))
        given = {name for text in inputs for name in feeds.load_input(text, specs)}
        if not given.issuperset(found.values) or not (shapes or inputs):
            wanted = [f"--input {name}=FILE" for name in found.values] + [f"--shape {n}=SHAPE" for n in found.shapes]
            say(f"It cannot be compiled ahead of time. To see one variant, give {' '.join(wanted)}.")
            return
        variant = narrow(variant, found, found.inputs, feeds.make_feeds(specs, shapes, inputs)[0])
    compilation = compiling.compile_with_progress(found, settings, source, chosen)
    _print_program(model, compilation.program)
    ports = compilation.program.inputs
    turns = [[tuple(port["nominal"]) for port in ports]]
    if shapes or inputs:
        made = feeds.make_feeds(feeds.session_inputs(map(NodeArg, ports)), shapes, inputs)
        turns = [
            [feed[port["name"]].shape if None in port["dims"] else tuple(port["dims"]) for port in ports]
            for feed in made
        ]
    for turn in turns:
        _print_memory(compilation, turn, threads or system.usable_cores())


def _print_program(model: str, program: Program) -> None:
    say(f"{model}, for {' +'.join([program.target['name'], *program.target['features']])}")
    for side, ports in ("input ", program.inputs), ("output", program.outputs):
        for port in ports:
            say(f"  {side}  {port['name']}  {port['type']}  {shape_text(port['shape'])}")
    say()
    for index, step in enumerate(program.steps):
        say(*_step_lines(index, step))
    slow = [str(index) for index, step in enumerate(program.steps) if step["slow"] or step["host"]]
    summary = f"off the fast path: {', '.join(slow)}" if slow else "all on the fast path"
    say("", f"{counted(len(program.steps), 'step')}, {summary}")
    say(f"weights {byte_count(len(program.weights))}, code {byte_count(len(program.image.code))}")


def _step_lines(index: int, step: Json) -> list[str]:
    mark = "  [HOST STEP]" if step["host"] else "  [SLOW PATH]" if step["slow"] else ""
    nodes = ", ".join(f"{name} ({operator})" if name else operator for name, operator in step["nodes"])
    fields = {"nodes": nodes, "shape": step["shape"], "why": step["reason"]}
    return [f"{index:4}  {step['kernel']}{mark}", *(f"        {key:7}{text}" for key, text in fields.items() if text)]


def _print_memory(compilation: Compilation, shapes: list[tuple[int, ...]], threads: int) -> None:
    arena, live = compilation.arena_bytes(shapes, threads), compilation.peak_live_bytes(shapes, threads)
    ratio = f", {arena / live:.2f} times the most that is alive at once" if live else ""
    say(f"arena {byte_count(arena)} at {', '.join(map(shape_text, shapes))} on {counted(threads, 'thread')}{ratio}")
