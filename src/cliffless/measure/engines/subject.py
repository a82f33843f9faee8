"""An engine with a model and its inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from cliffless.measure.engines.engine import Engine
from cliffless.measure.inputs import formats
from cliffless.measure.inputs.feeds import make_feeds, parse_shape, session_inputs, split_input
from cliffless.measure.inputs.files import read_arrays
from cliffless.measure.inputs.graph import ModelGraph
from cliffless.measure.inputs.models import resolve_model, usual_shapes
from cliffless.measure.inputs.specs import Feed, InputSpec
from cliffless.measure.records import Side


@dataclass
class Subject:
    """What one side of a measurement runs. `model`, `shapes`, `inputs` and `axes` are as the user typed them."""

    engine: Engine
    model: str
    shapes: Sequence[str] = ()
    inputs: Sequence[str] = ()
    file: Path | None = None
    """The model's file, if it is one that we wrote."""
    feeds: list[Feed] | None = None
    specs: list[InputSpec] | None = None
    axes: Sequence[str] = ()
    other_side: "Subject | None" = None
    """One whose feeds serve this subject too, if it has made them and takes the same inputs."""
    each_size_alone: bool = False
    """Time a size only after calls at that same size, so that a change of size costs nothing."""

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

    @cached_property
    def file_inputs(self) -> list[InputSpec] | None:
        """The inputs that the model's file declares, if it is in a format that we can read."""
        return formats.read_inputs(self.path)

    def settle_feeds(self, declared: Sequence[Sequence[Any]] | None = None) -> list[Feed]:
        """Make the feeds on first use. `declared` is what a worker says that the inputs are."""
        if self.specs is None:
            self.specs = self._find_specs(declared)
        if self.feeds is None and self.other_side and self.other_side.specs == self.specs:
            self.feeds = self.other_side.feeds  # the same tokens, even if only one file shows their range
        if self.feeds is None:
            self.feeds = make_feeds(self.specs, self.shapes, self.inputs, self.axes, usual=usual_shapes(self.model))
        return self.feeds

    def side(self) -> Side:
        """Return an empty record for this subject."""
        return Side(self.engine.text, self.model)

    def _find_specs(self, declared: Sequence[Sequence[Any]] | None) -> list[InputSpec]:
        if self.file_inputs is not None:
            return self.file_inputs
        if declared is None:
            return self._specs_from_options()
        return session_inputs(SimpleNamespace(name=name, type=kind, shape=shape) for name, kind, shape in declared)

    def _specs_from_options(self) -> list[InputSpec]:
        """Where neither the file nor the engine tells the inputs, the command line does."""
        types = {parse_shape(text)[0] or "input": "float32" for text in self.shapes}
        for text in self.inputs:
            name, file = split_input(text)
            types |= {name or key or "input": each.dtype.name for key, each in read_arrays(file).items()}
        return [InputSpec(name, dtype, None) for name, dtype in types.items()]
