"""`cliffless compile`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cliffless.cli import compiling as flags
from cliffless.cli.options import AnyPrecision, Model
from cliffless.cli.printing import byte_count, say
from cliffless.errors import InputError, UnsupportedError
from cliffless.measure.inputs.models import resolve_model
from cliffless.runtime import bundle, container
from cliffless.runtime.systems import system
from cliffless.session.loading import Need
from cliffless.session.options import Settings
from cliffless.session.source import Source

if TYPE_CHECKING:
    from cliffless.codegen.targets import Target

_Job = tuple["Target", Settings]


class Stage(StrEnum):
    CLIFF = "cliff"
    LIBRARY = "library"
    GRAPH = "graph"
    LLVM = "llvm"
    BITCODE = "bitcode"
    ASM = "asm"
    OBJECT = "object"


_TEXT = (Stage.GRAPH, Stage.LLVM, Stage.ASM)


def compile_ahead(
    model: Model,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="FILE", help="The file to write. Without it, a stage that is text is printed."
        ),
    ] = None,
    targets: flags.TargetNames = None,
    emit: Annotated[
        Stage,
        typer.Option(metavar="WHAT", help="cliff, library (for C), or a stage: graph, llvm, bitcode, asm or object."),
    ] = Stage.CLIFF,
    step: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Emit only this step, as `explain` numbers them.")
    ] = None,
    dump_passes: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the graph after each pass.")] = None,
    cc: Annotated[str | None, typer.Option(metavar="COMMAND", help="The C compiler that links a library.")] = None,
    precision: AnyPrecision = None,
    hints: flags.Hints = None,
    disabled: flags.Disabled = None,
) -> None:
    """Compile a model ahead of time, keeping its free sizes, or show a stage of the compiler."""
    from cliffless.compiler import listings
    from cliffless.compiler.sharing import share_weights
    from cliffless.cpu import library
    from cliffless.session import compiling

    _check_options(output, emit, step, cc, dump_passes)
    common = flags.settings(hints, disabled)
    jobs = _distinct([flags.for_target(name, precision, common) for name in targets or ["host"]])
    if len(jobs) > 1:
        _check_several(jobs, emit, dump_passes)
    chosen, settings = jobs[0]
    if settings.gpu and emit not in (Stage.CLIFF, Stage.GRAPH):
        raise UnsupportedError(f"--emit {emit.value} is for CPUs; for a GPU emit cliff or graph")
    linker = library.find_c_compiler(cc, chosen) if emit == Stage.LIBRARY else []
    source = Source.of(resolve_model(model))
    if output and output.exists() and output.samefile(source.name):
        raise InputError(f"-o {output} would overwrite the model")
    found = compiling.read(source, settings)
    if isinstance(found, Need):
        raise UnsupportedError(
            f"{model} cannot be compiled ahead of time: {found.reason}. Fix that in the model, or run the model itself"
        )
    if output and len(jobs) > 1:
        compilations = (compiling.compile_with_progress(found, each, source, cpu) for cpu, each in jobs)
        system.write_atomically(str(output), bundle.encode(*share_weights(compilations)))
        _report(output, ", ".join(cpu.label for cpu, _ in jobs))
        return
    dump = listings.pass_writer(dump_passes) if dump_passes else None
    compilation = compiling.compile_with_progress(found, settings, source, chosen, dump)
    written = [output] if output else []
    if output and emit == Stage.CLIFF:
        system.write_atomically(str(output), container.encode(compilation.program))
    elif output and emit == Stage.LIBRARY:
        written.append(library.build(compilation.program, output, linker))
    elif emit != Stage.CLIFF:
        content = listings.emit(compilation, chosen, emit.value, step)
        if output:
            output.write_bytes(content)
        else:
            say(*content.decode().expandtabs().splitlines())
    for file in written:
        _report(file, compilation.program.target["name"] if settings.gpu else chosen.label)


def _report(file: Path, targets: str) -> None:
    say(f"wrote {file} for {targets}, {byte_count(file.stat().st_size)}")


def _distinct(jobs: list[_Job]) -> list[_Job]:
    """Several names may stand for the same instructions, which are compiled for once."""
    distinct: dict[tuple[str, str], _Job] = {}
    for target, settings in jobs:
        distinct.setdefault((target.label, settings.gpu), (target, settings))
    return list(distinct.values())


def _check_several(jobs: list[_Job], emit: Stage, dump: Path | None) -> None:
    if emit != Stage.CLIFF or dump:
        option = "--dump-passes" if dump else f"--emit {emit.value}"
        raise InputError(f"{option} takes one --target; only a .cliff file holds several")
    if any(settings.gpu for _, settings in jobs):
        raise UnsupportedError("a file with several targets is for CPUs; compile one file for each GPU")


def _check_options(output: Path | None, emit: Stage, step: int | None, cc: str | None, dump: Path | None) -> None:
    if output is None and emit not in _TEXT and not (dump and emit == Stage.CLIFF):
        example = {Stage.CLIFF: "model.cliff", Stage.LIBRARY: "libmodel.so", Stage.OBJECT: "model.o"}.get(emit)
        raise InputError(f"name the file to write, as in -o {example or 'model.bc'}")
    if output and (emit == Stage.CLIFF) != (output.suffix.lower() == ".cliff"):
        raise InputError(f"-o {output}: a compiled model's name ends in .cliff, and no other's does. See --emit")
    if output and (output.is_dir() or not output.parent.is_dir()):
        raise InputError(f"-o {output}: expected a file in a folder that exists")
    if step is not None and emit in (Stage.CLIFF, Stage.LIBRARY):
        raise InputError("--step needs --emit graph, llvm, bitcode, asm or object")
    if cc and emit != Stage.LIBRARY:
        raise InputError("--cc needs --emit library")
