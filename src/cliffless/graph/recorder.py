"""The bottom layer of `Builder`: records nodes, folds them, and keeps the conditions on sizes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cliffless.errors import ModelError
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.folding import MOST_SYMBOLIC_ELEMENTS, elements, fold_constants, fold_sizes, nominal_elements
from cliffless.graph.formula import INT64, DType
from cliffless.graph.model import Graph, Node, SourceNode, Value
from cliffless.graph.ratios import Ratios
from cliffless.graph.sizes import Dim, Shape, Size

MOST_AXES = 32
FOLDING_BYTES = 2**30  # past this, work on constants is left to `passes.constants`
_EFFECTS = (p.Require, p.ReadSizes)


def constant(data: ArrayLike, dtype: DTypeLike | None = None) -> Value:
    array = np.asarray(data, dtype)
    return Value(array.dtype, array.shape, constant=array)


def live_nodes(nodes: Sequence[Node], outputs: Iterable[Value]) -> tuple[Node, ...]:
    """The nodes that the outputs depend on, and those that check or bind sizes."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        match node.primitive:
            case p.If() | p.Loop():
                has_effect = True
            case p.Host(binds=binds):
                has_effect = bool(binds)
            case primitive:
                has_effect = isinstance(primitive, _EFFECTS)
        if has_effect or not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return tuple(reversed(kept))


class Recorder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.sources: tuple[SourceNode, ...] = ()  # the model's nodes that new nodes come from
        self.folding_allowance = FOLDING_BYTES  # a reader adds to it in proportion to a model's weights
        # What is known at this point of the graph, in the order learnt, so that leaving a scope can forget it.
        self._required: dict[Dim, None] = {}
        self._axes: dict[Dim, None] = {}
        self._sizes_read: dict[Value, Shape] = {}
        self._ratios = Ratios(self.is_size)

    def fail(self, message: str) -> NoReturn:
        raise ModelError(f"{self.sources[0]}: {message}" if self.sources else message)

    def record(self, primitive: p.Primitive, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        self.nodes.append(Node(primitive, tuple(inputs), tuple(outputs), self.sources))

    def emit(self, primitive: p.Primitive, inputs: Sequence[Value], shape: Iterable[Dim], dtype: DType) -> Value:
        """Adds a node with one output, unless that output can be computed now."""
        shape = tuple(dim if isinstance(dim, Size) else int(dim) for dim in shape)
        if len(shape) > MOST_AXES:
            self.fail(f"a tensor of {len(shape)} axes is past the limit of {MOST_AXES}")
        if any(isinstance(dim, int) and dim > sizes.LARGEST_AXIS for dim in shape):
            self.fail(f"shape {list(shape)} has an axis past the limit of 2^48")
        if (folded := fold_constants(primitive, inputs, shape, dtype, self.folding_allowance)) is not None:
            if not isinstance(primitive, p.VIEWS) or not np.may_share_memory(folded, inputs[0].constant):
                self.folding_allowance -= max([folded.size, *(sizes.nominal(v.count) for v in inputs)]) * dtype.itemsize
            return constant(folded)
        if (dims := fold_sizes(primitive, inputs, shape, dtype, self.is_size)) is not None:
            return self.size_tensor(list(dims.flat), dims.shape, dtype)
        output = Value(dtype, shape)
        if (whole := self._ratios.follow(primitive, inputs, output)) is not None:
            return self.size_tensor(whole, tuple(map(sizes.nominal, shape)), dtype)
        self._axes.update(dict.fromkeys(shape))
        self.record(primitive, inputs, [output])
        return output

    def is_size(self, dim: Dim) -> bool:
        """Whether a number is known not to be negative, if only because some tensor has an axis of that size."""
        if not isinstance(dim, Size):
            return dim >= 0
        return dim in self._axes or sizes.bounds(dim)[0] >= 0 or sizes.at_most(0, dim) in self._required

    def at_least_zero(self, dim: Dim) -> Dim:
        return dim if self.is_size(dim) else sizes.maximum(dim, 0)

    def size_tensor(self, dims: Sequence[Dim], shape: tuple[int, ...] | None = None, dtype: DType = INT64) -> Value:
        """A tensor of sizes: a vector, unless `shape` says otherwise."""
        shape = (len(dims),) if shape is None else shape
        if not any(isinstance(dim, Size) for dim in dims):
            wrapped = [(sizes.nominal(dim) + 2**63) % 2**64 - 2**63 for dim in dims]
            return constant(np.array(wrapped, np.int64).astype(dtype).reshape(shape))
        output = Value(dtype, shape, symbolic=np.array(dims, object).reshape(shape))
        self.record(p.SizeTensor(tuple(dims)), [], [output])
        return output

    def read_sizes(self, value: Value, hint: int = 64) -> Shape:
        """The elements of a small int64 tensor as sizes. Those that come from data are new symbols, of any sign."""
        if (known := elements(value)) is not None:
            return tuple(known.flat)
        count = value.count
        if value.dtype != INT64 or isinstance(count, Size) or count > MOST_SYMBOLIC_ELEMENTS:
            self.fail(f"expected a short int64 tensor of known length, got {value}")
        if value not in self._sizes_read:
            name, limit = value.name or "data", sizes.INT64_MAX
            hints = nominal_elements(value, self.nodes) or [hint] * count
            symbols = tuple(sizes.symbol(f"{name}[{i}]", hints[i], low=-limit - 1, high=limit) for i in range(count))
            self.record(p.ReadSizes(symbols), [value], [])
            self._sizes_read[value] = symbols
        return self._sizes_read[value]

    def require(self, condition: Dim, message: str, *values: Dim | Shape) -> None:
        """Fails now if the condition is false, or in the run where it is. Each {} shows one of `values`."""
        if condition == 1 or condition in self._required:
            return
        holes = [f"[{', '.join(['{}'] * len(value))}]" if isinstance(value, tuple) else "{}" for value in values]
        flat = tuple(dim for value in values for dim in (value if isinstance(value, tuple) else [value]))
        template = message.format(*holes)
        if condition == 0:
            self.fail(template.format(*flat))
        self._required[condition] = None
        self.record(p.Require(condition, template, flat), [], [])

    def same(self, first: Dim, second: Dim, message: str, *values: Dim | Shape) -> Dim:
        """Requires two sizes to be equal, and returns the better known one."""
        self.require(sizes.equal(first, second), message, *values)
        return first if isinstance(second, Size) else second

    @contextmanager
    def scope(self) -> Iterator[list[Node]]:
        """Collects the nodes of a subgraph apart. What is required in there is not known to hold outside."""
        outer, self.nodes = (self.nodes, self.sources), []
        marks = [(facts, len(facts)) for facts in (self._required, self._axes, self._sizes_read)]
        try:
            yield self.nodes
        finally:
            self.nodes, self.sources = outer
            for facts, count in marks:
                while len(facts) > count:
                    facts.popitem()

    def finish(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
        return Graph(tuple(inputs), live_nodes(self.nodes, outputs), tuple(outputs))
