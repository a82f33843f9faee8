"""`cliffless compile`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cliffless.cli import compiling as flags
from cliffless.cli.options import GpuPrecision, Model
from cliffless.cli.printing import byte_count, say
from cliffless.errors import InputError, UnsupportedError
from cliffless.measure.inputs.models import resolve_model
from cliffless.runtime import container
from cliffless.runtime.systems import system
from cliffless.session.loading import Need
from cliffless.session.source import Source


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
    target: flags.TargetName = "host",
    emit: Annotated[
        Stage,
        typer.Option(metavar="WHAT", help="cliff, library (for C), or a stage: graph, llvm, bitcode, asm or object."),
    ] = Stage.CLIFF,
    step: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Emit only this step, as `explain` numbers them.")
    ] = None,
    dump_passes: Annotated[Path | None, typer.Option(metavar="DIR", help="Write the graph after each pass.")] = None,
    cc: Annotated[str | None, typer.Option(metavar="COMMAND", help="The C compiler that links a library.")] = None,
    precision: GpuPrecision = None,
    hints: flags.Hints = None,
    disabled: flags.Disabled = None,
) -> None:
    """Compile a model ahead of time, keeping its free sizes, or show a stage of the compiler."""
    from cliffless.compiler import listings
    from cliffless.cpu import library
    from cliffless.session import compiling

    _check_options(output, emit, step, cc, dump_passes)
    chosen, settings = flags.for_target(target, precision, flags.settings(hints, disabled))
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
        say(f"wrote {file} for {compilation.program.target['name']}, {byte_count(file.stat().st_size)}")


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
