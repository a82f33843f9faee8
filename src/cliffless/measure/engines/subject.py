"""An engine with a model and its inputs, and the fresh workers that run them."""

import contextlib
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from cliffless.errors import InputError
from cliffless.measure.engines import releases
from cliffless.measure.engines.engine import Engine
from cliffless.measure.engines.process import EngineError, Process, RefusedError, scratch_folder
from cliffless.measure.inputs import formats
from cliffless.measure.inputs.feeds import Array, Feed, InputSpec, make_feeds, parse_shape, session_inputs, split_input
from cliffless.measure.inputs.files import read_arrays, write_arrays
from cliffless.measure.inputs.graph import ModelGraph
from cliffless.measure.inputs.models import resolve_model, usual_shapes
from cliffless.measure.records import Phase, Samples, Side
from cliffless.measure.settings import Settings


@dataclass
class Subject:
    """What one side of a measurement runs. `model` is the user's text, and `file` overrides where it lies."""

    engine: Engine
    model: str
    shapes: Sequence[str] = ()
    inputs: Sequence[str] = ()
    file: Path | None = None
    feeds: list[Feed] | None = None
    specs: list[InputSpec] | None = None

    @cached_property
    def path(self) -> Path:
        if self.file:
            return self.file
        if self.engine.kind == "command" and not self.model.startswith(("zoo:", "conv:")):
            # The program may run on another device, or need no model at all.
            return Path(self.model).absolute() if self.model and Path(self.model).exists() else Path(self.model)
        return resolve_model(self.model)

    @cached_property
    def source(self) -> ModelGraph | None:
        """The model's graph, if it is in a format that we can read."""
        return formats.read_graph(self.path)

    def settle_feeds(self, declared: Sequence[Sequence[Any]] | None = None) -> list[Feed]:
        """Make the feeds on first use. `declared` is what a worker says that the inputs are."""
        if self.specs is None:
            if self.source:
                self.specs = self.source.inputs
            elif declared is not None:
                arguments = (SimpleNamespace(name=name, type=kind, shape=shape) for name, kind, shape in declared)
                self.specs = session_inputs(arguments)
            else:
                self.specs = self._specs_from_options()
        if self.feeds is None:
            shapes = self.shapes or ([] if self.inputs else usual_shapes(self.model))
            self.feeds = make_feeds(self.specs, shapes, self.inputs)
        return self.feeds

    def side(self) -> Side:
        """Return an empty record for this subject."""
        return Side(self.engine.text, self.model)

    def _specs_from_options(self) -> list[InputSpec]:
        """Where neither the file nor the engine tells the inputs, the command line does."""
        types = {parse_shape(text)[0] or "input": "float32" for text in self.shapes}
        for text in self.inputs:
            name, file = split_input(text)
            types |= {name or key or "input": each.dtype.name for key, each in read_arrays(file).items()}
        return [InputSpec(name, dtype, None) for name, dtype in types.items()]


class Worker:
    """A fresh process that has loaded a subject and has not yet run it."""

    def __init__(self, subject: Subject, settings: Settings, profile: bool, stack: contextlib.ExitStack) -> None:
        self.subject, self.settings, self.samples = subject, settings, Samples()
        self.is_command = subject.engine.kind == "command"
        self.scratch = scratch_folder(stack)
        model = subject.path
        python = sys.executable if self.is_command else releases.interpreter(subject.engine)
        self.process = Process(subject.engine, python, settings.threads, settings.timeout)
        stack.callback(self.process.close)
        self.ask = self.process.ask
        if self.is_command:
            self._start_command()
        else:
            self._start_adapter(model, profile)

    def load(self, model: Path, profile: bool = False) -> Any:
        """Load a model in place of any before it, and return the phases of that."""
        arguments = {"threads": self.settings.threads, "profile": profile, "options": self.subject.engine.options}
        return self.ask("load", f"loading {self.subject.model}", model=model, scratch=self.scratch, **arguments)

    def feed(self, each: list[Feed]) -> None:
        """Replace the feeds that the worker's calls refer to."""
        file, names = self.scratch / "feeds.npz", list(each[0])
        write_arrays(file, {f"{i}_{j}": feed[name] for i, feed in enumerate(each) for j, name in enumerate(names)})
        self.ask("feed", "reading its inputs", file=file, names=names, count=len(each))
        self.shapes = [{name: list(array.shape) for name, array in feed.items()} for feed in each]

    def first_pass(self) -> None:
        shown = "; ".join(describe_shapes(shapes) for shapes in self.shapes[:5])
        doing = f"running its first call on {shown}" if shown else "running"
        try:
            self.samples.first_ms = self.ask("call", doing, order=list(range(len(self.shapes))))
        except RefusedError as error:
            if self.is_command or self.subject.inputs:
                raise
            hint = "The inputs were made up; if the model needs others, give --shape or --input."
            raise RefusedError(f"{error}\n{hint}") from None
        self.samples.phases["first_call"] = self.phase(self.samples.figure("first_call"))

    def settle(self) -> None:
        if self.settings.threads > 1 and not self.is_command:
            self.ask("settle")

    def phase(self, ms: float | None = None) -> Phase:
        """Return a phase that ends now."""
        return self._completed({"ms": ms, **self.ask("memory")})

    def outputs(self) -> list[Array]:
        """Run one more pass, and return its outputs."""
        if self.is_command:
            return []
        self.ask("outputs", file=self.scratch / "outputs.npz")
        return list(read_arrays(self.scratch / "outputs.npz").values())

    def _completed(self, figures: dict[str, Any]) -> Phase:
        known = self.is_command or "resident_mb" in figures
        return Phase(**figures) if known else Phase(**self.process.outside_memory() | figures)

    def _start_adapter(self, model: Path, profile: bool) -> None:
        subject, engine = self.subject, self.subject.engine
        try:
            phases = self.ask("start", "being imported", adapter=engine.adapter)
        except EngineError as error:
            if engine.package and not engine.release and "ModuleNotFoundError" in str(error):
                hint = f"Install {engine.package}, or name a release as {engine.package}==VERSION"
                raise EngineError(f"{error}. {hint}") from None
            raise
        self.samples.phases = {"start": Phase(**phases["start"]), "import": self._completed(phases["import"])}
        if profile and engine.kind in ("onnxruntime", "openvino") and subject.source:
            model = subject.source.with_named_nodes(self.scratch)
        phases = self.load(model, profile)
        last = list(phases)[-1]
        for name, figures in phases.items():
            self.samples.phases[name] = self._completed(figures) if name == last else Phase(**figures)
        self.feed(subject.settle_feeds(self.ask("inputs") if subject.specs is None and not subject.source else None))

    def _start_command(self) -> None:
        subject = self.subject
        parsed = [parse_shape(text) for text in subject.shapes or usual_shapes(subject.model)]
        if "{shape}" not in subject.engine.command:
            parsed = []
        elif not parsed:
            raise InputError(f"{subject.engine.text} uses {{shape}}, so it needs --shape")
        self.shapes = [{name or "input": list(shape)} for name, shape in parsed] or [{}]
        commands = [fill_command(subject, self.settings, shape) for _, shape in parsed or [(None, ())]]
        self.ask("start", commands=commands, patterns=subject.engine.patterns)


@contextlib.contextmanager
def fresh_worker(subject: Subject, settings: Settings, profile: bool = False) -> Iterator[Worker]:
    """Start a worker, and end it on the way out whatever happens."""
    with contextlib.ExitStack() as stack:
        yield Worker(subject, settings, profile, stack)


def fill_command(subject: Subject, settings: Settings, shape: Sequence[int]) -> str:
    """Return a `cmd:` engine's command with its placeholders filled. Other braces are left for the shell."""
    values = {
        "model": subject.path,
        "descriptor": subject.model.removeprefix("conv:"),
        "shape": ",".join(map(str, shape)),
        "input": split_input(subject.inputs[0])[1].absolute() if subject.inputs else "",
        "threads": settings.threads,
        "runs": settings.runs or 10,
        "warmup": 3 if settings.warmup is None else settings.warmup,
    }
    pattern = r"(?<!\$)\{(" + "|".join(values) + r")\}"
    return re.sub(pattern, lambda match: quoted(str(values[match[1]])), subject.engine.command)


def quoted(text: str) -> str:
    """Quote one word for this platform's shell."""
    return subprocess.list2cmdline([text]) if sys.platform == "win32" else shlex.quote(text)


def describe_shapes(shapes: dict[str, list[int]]) -> str:
    sizes = {name: "x".join(map(str, shape)) or "scalar" for name, shape in shapes.items()}
    return " ".join(sizes.values() if len(sizes) == 1 else (f"{name}={size}" for name, size in sizes.items()))
