"""`cliffless explain`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from cliffless.cli import compiling as flags
from cliffless.cli.bundle_listing import member_for, member_lines
from cliffless.cli.options import AnyPrecision, Axes, Inputs, Model, Precision, Shapes
from cliffless.cli.printing import byte_count, counted, say, shape_text
from cliffless.cli.step_listing import program_lines
from cliffless.measure.inputs import feeds
from cliffless.measure.inputs.folding import fold
from cliffless.measure.inputs.formats import read_inputs
from cliffless.measure.inputs.models import resolve_model, usual_shapes
from cliffless.measure.inputs.specs import Feed, InputSpec, Shape
from cliffless.runtime import container
from cliffless.runtime.bundle import Bundle
from cliffless.runtime.pool import pool_size
from cliffless.runtime.program import Json
from cliffless.session import loading
from cliffless.session.runners import narrow
from cliffless.session.source import Source, open_model
from cliffless.session.values import NodeArg

if TYPE_CHECKING:
    from cliffless.compiler.compilation import Compilation


def explain(
    model: Model,
    shapes: Shapes = None,
    axes: Axes = None,
    inputs: Inputs = None,
    threads: Annotated[
        int, typer.Option(min=0, metavar="N", help="The threads to size the arena for. 0 takes every core.")
    ] = 0,
    every_row: Annotated[bool, typer.Option("--all", help="List repeated steps, inputs and outputs singly.")] = False,
    target: flags.TargetName = "host",
    precision: AnyPrecision = None,
    hints: flags.Hints = None,
    disabled: flags.Disabled = None,
) -> None:
    """Show each step of a model: its nodes, its kernel and why, and its alternatives; then the memory."""
    file = resolve_model(model)
    source = Source.of(file)
    if source.is_compiled:
        _explain_compiled(model, source, target, every_row)
        return
    from cliffless.session import compiling

    request = _Request(shapes or [], inputs or [], axes or [], usual_shapes(model))
    if request.is_given and (declared := read_inputs(file)):
        request.feeds(declared)  # so that a mistake in the options is reported before the compile
    chosen, settings = flags.for_target(target, precision, flags.settings(hints, disabled))
    if precision == Precision.BFLOAT16 and not settings.is_bfloat16:
        say(f"The target {target} lacks the instructions for bfloat16, so it runs in float32.")
    variant = loading.NO_VARIANT
    while isinstance(found := compiling.read(source, settings, variant), loading.Need):
        say(f"{model} is compiled once for each variant that a call brings: {found.reason}.")
        if not (feed := _feed_of_variant(found, request)):
            return
        variant = narrow(variant, found, found.inputs, feed)
    compilation = compiling.compile_with_progress(found, settings, source, chosen)
    turns = _turns(compilation.program.inputs, request)
    taken = {label: set(compilation.steps_taken(turn)) for label, turn in turns.items()}
    say(*program_lines(model, compilation.program, taken, every_row))
    for label, turn in turns.items():
        say(_memory_line(compilation, label, turn, threads or pool_size()[1]))


def _explain_compiled(title: str, source: Source, target: str, every_row: bool) -> None:
    with open_model(source.name) as file:
        if container.is_bundle(file.fileno()):
            bundle = Bundle(file.fileno(), source.name)
            bundle.check_whole()
            member = member_for(bundle, target)
            say(*member_lines(title, bundle))
            program = bundle.read(member, may_map=False)
            # The listing gives their size, which must leave out other programs' blocks.
            program = program._replace(weights=memoryview(program.weights)[: member.weight_bytes])
        else:
            program = loading.read_compiled(source)
    say(*program_lines(title, program, {}, every_row))
    say("For the alternatives taken and the arena's size, explain the model that this file was compiled from.")


class _Request(NamedTuple):
    """The texts of the options that give sizes, and a built-in network's usual shapes."""

    shapes: list[str]
    inputs: list[str]
    axes: list[str]
    usual: list[str]

    @property
    def is_given(self) -> bool:
        return any(self)

    def feeds(self, specs: Sequence[InputSpec]) -> list[Feed]:
        return feeds.make_feeds(specs, self.shapes, self.inputs, self.axes, usual=self.usual)


def _feed_of_variant(need: loading.Need, request: _Request) -> Feed | None:
    """A feed that settles which variant is meant. Without one, this says what to give."""
    specs = feeds.session_inputs(map(NodeArg, need.inputs))
    given = {name for text in request.inputs for name in feeds.load_input(text, specs)}
    if request.is_given and given.issuperset(need.values):
        return request.feeds(specs)[0]
    wanted = [f"--input {name}=FILE" for name in need.values] + [f"--shape {name}=SHAPE" for name in need.shapes]
    say(f"It cannot be compiled ahead of time. To see one variant, give {' '.join(wanted)}.")
    return None


def _turns(ports: Sequence[Json], request: _Request) -> dict[str, list[Shape]]:
    """The inputs' shapes in each turn, by a label that lists the different ones."""
    turns = [[tuple(port["nominal"]) for port in ports]]
    if request.is_given:
        turns = [
            [feed[port["name"]].shape if None in port["dims"] else tuple(port["dims"]) for port in ports]
            for feed in request.feeds(feeds.session_inputs(map(NodeArg, ports)))
        ]
    return {_label(ports, turn): turn for turn in turns}


def _label(ports: Sequence[Json], shapes: Sequence[Shape]) -> str:
    groups = fold([(port["name"], shape) for port, shape in zip(ports, shapes)])
    return ", ".join(shape_text(shapes[indexes[0]]) for _, indexes in groups) or "no inputs"


def _memory_line(compilation: Compilation, label: str, shapes: list[Shape], threads: int) -> str:
    arena = compilation.arena_bytes(shapes, threads)
    live = compilation.peak_live_bytes(shapes, threads)
    ratio = f", {arena / live:.2f} times the most that is alive at once" if live else ""
    return f"arena {byte_count(arena)} at {label} on {counted(threads, 'thread')}{ratio}"
