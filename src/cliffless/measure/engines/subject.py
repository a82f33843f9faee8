"""An engine with a model and its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from cliffless.measure.engines.engine import Engine
from cliffless.measure.inputs import formats
from cliffless.measure.inputs.feeds import Feed, InputSpec, make_feeds, parse_shape, session_inputs, split_input
from cliffless.measure.inputs.files import read_arrays
from cliffless.measure.inputs.graph import ModelGraph
from cliffless.measure.inputs.models import resolve_model, usual_shapes
from cliffless.measure.records import Side


@dataclass
class Subject:
    """What one side of a measurement runs. `model`, `shapes` and `inputs` are as the user typed them."""

    engine: Engine
    model: str
    shapes: Sequence[str] = ()
    inputs: Sequence[str] = ()
    file: Path | None = None
    """The model's file, if it is one that we wrote."""
    feeds: list[Feed] | None = None
    specs: list[InputSpec] | None = None

    @cached_property
    def path(self) -> Path:
        if self.file:
            return self.file
        if self.engine.kind == "command" and not self.model.startswith(("zoo:", "conv:")):
            # The program may run on another device, or need no model at all.
            path = Path(self.model)
            return path.absolute() if self.model and path.exists() else path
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
