"""The finder's handle on a worker: a fresh process with one subject loaded.

The requests that it sends are answered by a driver in `cliffless.measure.worker`.
"""

import contextlib
import random
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from cliffless.errors import InputError
from cliffless.formats.package import extract_zip
from cliffless.measure.engines import releases
from cliffless.measure.engines.commands import command_shapes, fill_command
from cliffless.measure.engines.errors import EngineError, RefusedError
from cliffless.measure.engines.process import Process
from cliffless.measure.engines.subject import Subject
from cliffless.measure.inputs.files import read_arrays, scratch_folder, write_arrays
from cliffless.measure.inputs.formats import format_of
from cliffless.measure.inputs.specs import Array, Feed, describe_sizes
from cliffless.measure.records import Phase, Samples
from cliffless.measure.settings import FinderSettings

_SHORT_CALL_MS = 5  # one such call is too little to warm a core up


class Worker:
    """A fresh process that has loaded a subject and has not yet run it. It ends when `stack` closes."""

    def __init__(self, subject: Subject, settings: FinderSettings, profile: bool, stack: contextlib.ExitStack) -> None:
        self.subject = subject
        self.settings = settings
        self.samples = Samples()
        self.is_command = subject.engine.kind == "command"
        self.scratch = scratch_folder(stack)
        model = subject.path  # a missing model is reported before any release is installed
        if not self.is_command and subject.file_inputs is not None:
            subject.settle_feeds()  # and so is a wrong input
        python = sys.executable if self.is_command else releases.interpreter(subject.engine)
        self.process = Process(subject.engine, python, settings)
        stack.callback(self.process.close)
        self.ask = self.process.ask
        if self.is_command:
            self._start_command()
        else:
            self._import_adapter()
            self._load_subject(model, profile)

    def load(self, model: Path, profile: bool = False) -> Any:
        """Load a model in place of any before it, and return the phases of that."""
        return self.ask(
            "load",
            f"loading {self.subject.model}",
            model=model,
            threads=self.settings.threads,
            profile=profile,
            options=self.subject.engine.options,
            scratch=self.scratch,
        )

    def feed(self, feeds: list[Feed]) -> None:
        """Replace the feeds that the worker's calls refer to."""
        file = self.scratch / "feeds.npz"
        names = list(feeds[0])
        write_arrays(file, {f"{i}_{j}": feed[name] for i, feed in enumerate(feeds) for j, name in enumerate(names)})
        self.ask("feed", "reading its inputs", file=file, names=names, count=len(feeds))
        self.shapes = [{name: list(array.shape) for name, array in feed.items()} for feed in feeds]

    def call(self, order: Sequence[int], doing: str = "running") -> list[float]:
        """Run the feeds with these indexes, and return each call's milliseconds."""
        times: list[float] = self.ask("call", doing, order=list(order))
        return times

    def sample(self, passes: int, untimed: int = 0) -> list[list[float]]:
        """Return the times of some passes. The untimed ones before them refill the caches."""
        if self.subject.each_size_alone and not self.is_command:
            return [self._each_size_alone() for _ in range(passes)]
        times: list[list[float]] = self.ask("sample", passes=passes, untimed=untimed)
        return times

    def _each_size_alone(self) -> list[float]:
        """The order is random, or a slow spell of the machine would look like a range of slow sizes."""
        first_ms = self.samples.first_ms
        times = [0.0] * len(first_ms)
        waits = [0.0] * len(first_ms)
        for index in random.sample(range(len(times)), len(times)):
            untimed = 1 if first_ms[index] > _SHORT_CALL_MS else 3
            times[index], waits[index] = self.ask("call_alone", index=index, untimed=untimed)
        self.samples.waits.append(waits)
        return times

    def first_pass(self) -> None:
        """Run each feed for the first time, and record that."""
        shown = describe_sizes(self.shapes)
        doing = f"running its first call on {shown}" if shown else "running"
        try:
            self.samples.first_ms = self.call(range(len(self.shapes)), doing)
        except RefusedError as error:
            if self.is_command or self.subject.inputs:
                raise
            hint = "The inputs were made up; if the model needs others, give --axis, --shape or --input."
            raise RefusedError(f"{error}\n{hint}") from None
        self.samples.phases["first_call"] = self.phase(self.samples.figure("first_call"))

    def settle(self) -> None:
        """Wait until the engine's threads have stopped spinning."""
        if self.settings.threads > 1 and not self.is_command:
            self.ask("settle")

    def phase(self, ms: float | None = None) -> Phase:
        """Return a phase that ends now."""
        return self._with_memory({"ms": ms, **self.ask("memory")})

    def outputs(self) -> list[Array]:
        """Run one more pass, and return its outputs."""
        if self.is_command:
            return []
        file = self.scratch / "outputs.npz"
        self.ask("outputs", file=file)
        return list(read_arrays(file).values())

    def output_names(self) -> list[str]:
        """Return the names of a call's outputs, as the engine or else the model's file tells them."""
        names: list[str] = [] if self.is_command else self.ask("output_names")
        return names or (self.subject.source.outputs if self.subject.source else [])

    def _with_memory(self, figures: dict[str, Any]) -> Phase:
        """Make a phase that has just ended. Where the worker cannot tell its own memory, look from outside."""
        if self.is_command or "resident_mb" in figures:
            return Phase(**figures)
        return Phase(**(self.process.outside_memory() | figures))

    def _import_adapter(self) -> None:
        engine = self.subject.engine
        try:
            phases = self.ask("start", "being imported", adapter=engine.adapter)
        except EngineError as error:
            if engine.package and not engine.release and "ModuleNotFoundError" in str(error):
                other = (
                    "its Python as armnn@PYTHON"
                    if engine.kind == "armnn"
                    else f"a release as {engine.package}==VERSION"
                )
                hint = f"Install {engine.package}, or name {other}"
                raise EngineError(f"{error}. {hint}") from None
            raise
        self.samples.phases["start"] = Phase(**phases["start"])
        self.samples.phases["import"] = self._with_memory(phases["import"])

    def _load_subject(self, model: Path, profile: bool) -> None:
        subject = self.subject
        # These profilers name a layer after its node, so every node needs a name that we know.
        if profile and subject.engine.kind in ("onnxruntime", "openvino") and subject.source:
            model = subject.source.with_named_nodes(self.scratch)
        if subject.engine.kind == "onert" and model.is_file() and format_of(model) == "package":
            extract_zip(model.read_bytes(), self.scratch / "package")
            model = self.scratch / "package"
        phases = self.load(model, profile)
        *earlier, last = phases
        for name in earlier:
            self.samples.phases[name] = Phase(**phases[name])
        self.samples.phases[last] = self._with_memory(phases[last])
        inputs_are_known = subject.specs is not None
        declared = None if inputs_are_known else self.ask("inputs")
        self.feed(subject.settle_feeds(declared))

    def _start_command(self) -> None:
        subject = self.subject
        sizes = command_shapes(subject)
        if "{shape}" not in subject.engine.command:
            self.shapes = [{}]
            commands = [fill_command(subject, self.settings, ())]
        elif sizes:
            self.shapes = [{name or "input": list(shape)} for name, shape in sizes]
            commands = [fill_command(subject, self.settings, shape) for _, shape in sizes]
        else:
            raise InputError(f"{subject.engine.text} uses {{shape}}, so it needs --shape")
        self.ask("start", commands=commands, patterns=subject.engine.patterns)


@contextlib.contextmanager
def fresh_worker(subject: Subject, settings: FinderSettings, profile: bool = False) -> Iterator[Worker]:
    """Start a worker, and end it on the way out whatever happens."""
    with contextlib.ExitStack() as stack:
        yield Worker(subject, settings, profile, stack)
