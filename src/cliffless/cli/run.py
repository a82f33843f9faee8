"""`cliffless run`."""

import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from cliffless.cli import pictures
from cliffless.cli.classes import top_classes
from cliffless.cli.labels import Labels, read_labels
from cliffless.cli.options import AnyPrecision, Axes, Inputs, Model, Precision, Shapes
from cliffless.cli.printing import say, shape_text
from cliffless.errors import InputError, UnsupportedError
from cliffless.escaping import printable
from cliffless.measure.inputs import feeds
from cliffless.measure.inputs.files import write_arrays
from cliffless.measure.inputs.folding import fold, folded_list
from cliffless.measure.inputs.formats import read_inputs
from cliffless.measure.inputs.models import resolve_model, usual_shapes
from cliffless.measure.inputs.specs import Array, Feed, InputSpec
from cliffless.session.inference import InferenceSession
from cliffless.session.options import SessionOptions
from cliffless.session.providers import CUDA_PROVIDER, FallbackWarning, Providers

_PICTURES = "Pictures, given as --input"


def run(
    model: Model,
    shapes: Shapes = None,
    axes: Axes = None,
    inputs: Inputs = None,
    threads: Annotated[int, typer.Option(min=0, metavar="N", help="The most threads to use. 0 takes every core.")] = 0,
    device: Annotated[str, typer.Option(metavar="cpu|cuda[:N]", help="Where to run: the CPU, or a GPU.")] = "cpu",
    precision: AnyPrecision = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE.npz", help="Save the outputs.")] = None,
    every_row: Annotated[bool, typer.Option("--all", help="Give numbered inputs and outputs a line each.")] = False,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Class names, as lines, JSON or CSV: print the top five.")
    ] = None,
    layout: Annotated[
        str | None,
        typer.Option(metavar="nchw|nhwc", help="If the input's shape does not tell.", rich_help_panel=_PICTURES),
    ] = None,
    mean: Annotated[
        str | None, typer.Option(metavar="R,G,B", help="Subtracted from the pixels.", rich_help_panel=_PICTURES)
    ] = None,
    std: Annotated[
        str | None,
        typer.Option(
            metavar="R,G,B",
            help="Divides the pixels. They lie in 0..1, or in 0..255 if a mean or std is above 1.",
            rich_help_panel=_PICTURES,
        ),
    ] = None,
    bgr: Annotated[bool, typer.Option("--bgr", help="Feed blue first.", rich_help_panel=_PICTURES)] = False,
) -> None:
    """Run a model once, on files, a picture or seeded noise, and summarise its outputs."""
    options = SessionOptions()
    options.intra_op_num_threads = threads
    options.precision, use_tf32 = Precision.as_options(precision)
    providers = _providers(device, precision, use_tf32)
    class_names = read_labels(labels) if labels else None
    file = resolve_model(model)
    recipe = pictures.Recipe(layout, mean, std, bgr)

    def turns_for(specs: Sequence[InputSpec]) -> list[Feed]:
        return _make_turns(specs, shapes or [], inputs or [], axes or [], recipe, usual_shapes(model))

    # Where the file tells its inputs, a mistake in the options is reported before the compile.
    declared = read_inputs(file)
    turns = turns_for(declared) if declared else None
    began = time.perf_counter()
    session = _open(file, options, providers)
    say(f"loaded {model} in {(time.perf_counter() - began) * 1e3:,.0f} ms")
    turns = turns or turns_for(feeds.session_inputs(session.get_inputs()))
    saved: dict[str, Any] = {}
    for turn, feed in enumerate(turns):
        began = time.perf_counter()
        try:
            results = dict(zip([port.name for port in session.get_outputs()], session.run(None, feed)))
        except InputError as error:
            fed = folded_list([(printable(name), f"={shape_text(np.shape(value))}") for name, value in feed.items()])
            raise InputError(
                f"{error}. The inputs were {fed}; choose others with --axis, --shape or --input"
            ) from error
        say(f"ran in {(time.perf_counter() - began) * 1e3:,.2f} ms")
        _print_values("input ", feed, every_row)
        _print_values("output", results, every_row)
        if class_names:
            _print_top_classes(results, class_names)
        saved |= {f"{turn}/{name}" if len(turns) > 1 else name: value for name, value in results.items()}
    if output:
        _save(output, saved)
        say(f"wrote {output}")


def _providers(device: str, precision: Precision | None, use_tf32: bool) -> Providers:
    kind, _, number = device.partition(":")
    Precision.require_suited(precision, on_gpu=kind == "cuda", gpu_option="--device cuda")
    if kind == "cuda" and (number.isdecimal() or device == kind):
        return [(CUDA_PROVIDER, {"device_id": number or 0, "use_tf32": use_tf32})]
    if device != "cpu":
        raise InputError(f"--device must be cpu, cuda, or cuda and a GPU's number as in cuda:1; got {device!r}")
    return None


def _open(file: Path, options: SessionOptions, providers: Providers) -> InferenceSession:
    """A GPU that was asked for is required: a summary of a run on the CPU would mislead."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        try:
            return InferenceSession(file, options, providers)
        except FallbackWarning as warning:
            raise UnsupportedError(f"--device cuda: {warning.args[0]}") from None


def _make_turns(
    specs: Sequence[InputSpec],
    shapes: list[str],
    inputs: list[str],
    axes: list[str],
    recipe: pictures.Recipe,
    usual: list[str],
) -> list[Feed]:
    """As `make_feeds`, but an input may be a picture, which `--shape` or `--axis` then resizes."""
    files = [text for text in inputs if Path(text).suffix.lower() not in pictures.SUFFIXES]
    if files == inputs and recipe != pictures.Recipe():
        raise InputError("--layout, --mean, --std and --bgr apply to a picture; give one with --input")
    loaded: dict[str, list[Array]] = {}
    for text in inputs:
        if text not in files:
            spec, file = _picture_owner(text, specs)
            if axes:
                wanted = [feed[spec.name].shape for feed in feeds.make_feeds(specs, shapes, files, axes, usual=usual)]
            else:
                sizes = map(feeds.parse_shape, shapes or usual)
                wanted = [shape for owner, shape in sizes if owner == spec.name or (not owner and spec.accepts(shape))]
            for shape in wanted or [()]:
                loaded.setdefault(spec.name, []).append(pictures.load_picture(file, spec, shape, recipe))
    return feeds.make_feeds(specs, shapes, files, axes, usual=usual, arrays=loaded)


def _picture_owner(text: str, specs: Sequence[InputSpec]) -> tuple[InputSpec, Path]:
    name, file = feeds.split_input(text, specs)
    owners = [spec for spec in specs if spec.name == name or (not name and len(spec.shape or ()) in (3, 4))]
    owners = owners or list(specs)
    if len(owners) != 1:
        raise InputError(f"--input {text}: say which input it is, as NAME={text}")
    return owners[0], file


def _print_values(side: str, values: dict[str, Any], every_row: bool) -> None:
    """Values that differ only in the numbers of their names share a line."""
    rows = [(name, name if every_row else _kind(value)) for name, value in values.items()]
    listed = list(values.values())
    for name, indexes in fold(rows):
        alike = [listed[index] for index in indexes]
        say(f"  {side}  {name}  {_kind(alike[0])}{_statistics(alike)}")


def _print_top_classes(results: dict[str, Any], labels: Labels) -> None:
    ranking = top_classes([value for value in results.values() if isinstance(value, np.ndarray)], labels)
    if ranking.assumption:
        say("", f"note: {ranking.assumption}")
    for best in ranking.best:
        say("", *(f"  {score:9.4g}  {name}" for name, score in best))


def _kind(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return "none" if value is None else f"{type(value).__name__} of {len(value)}"
    return f"{value.dtype} {shape_text(value.shape)}"


def _statistics(alike: Sequence[Any]) -> str:
    """Summarise values of one type and shape together."""
    first = alike[0]
    if not isinstance(first, np.ndarray) or not first.size or first.dtype.kind not in "biuf":
        return ""
    with np.errstate(all="ignore"):
        least = np.min([value.min() for value in alike])
        mean = np.mean([value.mean(dtype=np.float64) for value in alike])
        most = np.max([value.max() for value in alike])
    return f"  min {least:.4g}  mean {mean:.4g}  max {most:.4g}"


def _save(file: Path, values: dict[str, Any]) -> None:
    """A sequence's items are saved as NAME/0, NAME/1 and so on."""
    arrays: dict[str, Any] = {}
    for name, value in values.items():
        arrays |= {f"{name}/{i}": item for i, item in enumerate(value)} if isinstance(value, list) else {name: value}
    write_arrays(file, {name: array for name, array in arrays.items() if array is not None})
