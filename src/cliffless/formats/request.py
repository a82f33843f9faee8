"""What a caller asks of a format's reader, and what the reader may ask in return."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

from cliffless.graph import sizes
from cliffless.graph.formula import Array
from cliffless.graph.model import Port
from cliffless.graph.sizes import Dim, Shape

NOMINAL_SIDE = 320
NOMINAL_TOKENS = 64
NOMINAL_SAMPLES = 16000  # a second of speech


@dataclass(frozen=True)
class ModelEdits:
    """Changes to an ONNX model, which are made before it is read."""

    named_sizes: Mapping[str, int] = field(default_factory=dict)  # of free axes
    denoted_sizes: Mapping[str, int] = field(default_factory=dict)  # by a denotation in lower case
    initializers: Mapping[str, tuple[int, Array]] = field(default_factory=dict)  # with TensorProto's type numbers
    required: Set[str] = frozenset()  # the initializers that the model must have. Others may be for other models.
    files: Mapping[str, Array] = field(default_factory=dict)  # the bytes of external data, by its location


@dataclass(frozen=True)
class Request:
    path: Path | None = None  # where the bytes came from; external data lies beside it
    extra_outputs: tuple[str, ...] = ()
    shape_hints: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # "" stands for any input
    # A variant: inputs whose values, or whose shapes, are taken as known. They stay inputs of the graph.
    fixed_values: Mapping[str, Array] = field(default_factory=dict)
    fixed_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    subgraph: int = 0  # of a TFLite file, whose signatures may each have their own
    # A looser variant: each free axis is exactly its number here if that is 0 or 1, and otherwise at least that.
    least_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    nominal_length: int = NOMINAL_TOKENS  # of a free axis that is neither the first nor an image's, and has no hint
    overridden: frozenset[str] = frozenset()  # inputs that are fed, though they have a default
    edits: ModelEdits = field(default_factory=ModelEdits)
    data_folder: Path | None = None  # where external data lies, if not beside `path`

    def with_needs(self, error: VariantNeededError) -> tuple[list[str], list[str]]:
        """The inputs whose values, and those whose shapes, a variant must fix: this one's, and the error's."""
        values = list(dict.fromkeys([*self.fixed_values, *error.values]))
        return values, [name for name in dict.fromkeys([*self.fixed_shapes, *error.shapes]) if name not in values]

    def input_shape(self, name: str, declared: Sequence[int | None]) -> Shape:
        """An input's shape, with a symbol of its own for each axis that is not fixed."""
        if name in self.fixed_values:
            return self.fixed_values[name].shape
        if name in self.fixed_shapes:
            return self.fixed_shapes[name]
        hints = self.shape_hints.get(name) or self.shape_hints.get("", ())
        if len(hints) != len(declared):
            hints = (1, *[NOMINAL_SIDE if len(declared) == 4 else self.nominal_length] * len(declared))
        bounds = self.least_shapes.get(name, ())

        def free(axis: int) -> Dim:
            if len(bounds) != len(declared):
                return sizes.symbol(f"{name}[{axis}]", hints[axis])
            least = bounds[axis]
            return least if least < 2 else sizes.symbol(f"{name}[{axis}]", max(hints[axis], least), low=least)

        return tuple(free(axis) if size is None else size for axis, size in enumerate(declared))


class VariantNeededError(Exception):
    """The graph's ranks or axes depend on these inputs: read it again with their values or shapes fixed."""

    def __init__(
        self,
        values: Sequence[str],
        shapes: Sequence[str],
        reason: str,
        inputs: Sequence[Port] = (),
        outputs: Sequence[Port] = (),
        metadata: Mapping[str, object] | None = None,
    ):
        super().__init__(reason)
        self.values = tuple(values)
        self.shapes = tuple(shapes)
        self.reason = reason
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.metadata = dict(metadata or {})
