"""A task: one node's work, on views, for a back end to turn into steps."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, Self, TypeVar

from cliffless.errors import InputError
from cliffless.graph import formula
from cliffless.graph import primitives as p
from cliffless.graph.formula import Array, Formula
from cliffless.graph.sizes import Dim, Shape, nominal
from cliffless.plan.choices import Alternative, exclusive, is_least, worth_keeping
from cliffless.plan.steps import Condition, Step
from cliffless.plan.views import View

T = TypeVar("T", bound="Task")


@dataclass(frozen=True)
class Algorithm(Generic[T]):
    """One way to do the tasks of a primitive.

    Of the ordinary ones, a task takes the cheapest at the nominal shape. A standby, which has `suits`, is compiled
    beside that one if it is clearly cheaper at some other shape. Each run then takes whichever costs least.
    """

    name: str
    primitive: type[p.Primitive]
    cost: Callable[[T], Dim | None]  # in cycles, or None where it does not apply
    emit: Callable[[T], None]
    writes_anywhere: bool  # otherwise its output has evenly spaced, contiguous pixels
    suits: str = ""  # for a standby, the sizes that it is for, in words


@dataclass
class Task(ABC):
    """Compute `primitive` of `inputs`, then `epilogue` of (that, *operands), into `output`.

    A back end's subclass lists its algorithms, and gives them the means to add steps.
    """

    primitive: p.Primitive
    inputs: Sequence[View]
    output: View
    epilogue: Formula
    operands: Sequence[View] = ()
    disabled: frozenset[str] = frozenset()
    steps: list[Step] = field(default_factory=list)
    algorithm: str = ""  # the name of the one that is emitting

    @abstractmethod
    def algorithms(self) -> Sequence[Algorithm[Any]]: ...

    @classmethod
    def of(cls, primitive: p.Primitive, inputs: Sequence[View], output: View, **fields: Any) -> Self:
        """The task for a node's primitive, which may have an epilogue fused into it."""
        return cls(**_unfused(primitive, inputs, output), **fields)

    def subtask(self, primitive: p.Primitive, inputs: Sequence[View], output: View) -> Self:
        """A task for a part of this one's work. It adds to the same steps."""
        return replace(self, **_unfused(primitive, inputs, output))

    def layers(self) -> list[Self]:
        """A chain's nodes as tasks. Nothing is planned for the tensors between them unless a kernel uses those."""
        assert isinstance(self.primitive, p.Chain)
        nodes = self.primitive.nodes
        image = self.inputs[0]
        other_inputs = iter(self.inputs[1:])
        layers = []
        for node in nodes:
            inputs = [image, *itertools.islice(other_inputs, len(node.inputs) - 1)]
            image = self.output if node is nodes[-1] else View.new(node.output.shape, node.output.dtype)
            layers.append(self.subtask(node.primitive, inputs, image))
        return layers

    def perform(self, primitive: p.Primitive, inputs: Sequence[View], output: View) -> View:
        """Adds the steps of another primitive, and returns `output`."""
        self.subtask(primitive, inputs, output).emit()
        return output

    def copy(self, source: View, destination: View | None = None) -> View:
        """A destination of another type gets the elements converted."""
        destination = destination or View.new(source.shape, source.dtype)
        conversion = formula.cast(formula.operand(0, source.dtype), destination.dtype)
        return self.perform(p.Map(conversion), [source], destination)

    def dense(self, view: View) -> View:
        return view if view.is_dense else self.copy(view)

    def reshape(self, view: View, shape: Shape) -> View:
        return view.reshaped(shape) or self.reshape(self.copy(view), shape)

    def rows(self, view: View) -> View:
        """`view` as a matrix with contiguous rows, copied first if need be."""
        return view.as_rows() or self.rows(self.copy(view))

    def channels_last(self, view: View) -> View:
        return view if view.strides[-1] == 1 or view.shape[-1] == 1 else self.copy(view)

    def constant(self, array: Array) -> View:
        return View.of_constant(array)

    def _costs(self) -> list[tuple[Dim, Algorithm[Self]]]:
        """Of the algorithms that can do this task. The cheapest at the nominal shape is first, and ties go by name."""
        offered = [each for each in self.algorithms() if isinstance(self.primitive, each.primitive)]
        costs = [(each.cost(self), each) for each in offered if each.name not in self.disabled]
        applying = [(cost, each) for cost, each in costs if cost is not None]
        return sorted(applying, key=lambda pair: (nominal(pair[0]), pair[1].name))

    def candidates(self) -> list[tuple[int, Algorithm[Self]]]:
        """The algorithms that can do this task, each with its cycles at the nominal shape, the best first."""
        return [(nominal(cost), algorithm) for cost, algorithm in self._costs()]

    def cycles(self, name: str) -> Dim | None:
        """The estimate of the algorithm of this name, if it is enabled and can do this task."""
        offered = (
            each for each in self.algorithms() if each.name == name and isinstance(self.primitive, each.primitive)
        )
        return None if name in self.disabled else next((each.cost(self) for each in offered), None)

    def choose(self, *alternatives: Alternative[Self]) -> None:
        """Adds the steps of each alternative. A run takes the first whose condition holds; the last one's is 1."""
        for alternative, taken in exclusive(alternatives):
            side = replace(self, steps=[])
            alternative.emit(side)
            own = () if taken == 1 else (Condition(alternative.when, taken),)
            self.steps += [replace(step, conditions=own + step.conditions) for step in side.steps]

    def emit(self, algorithm: Algorithm[Self] | None = None) -> None:
        """Adds the steps of this algorithm, or else of each that is the cheapest at some shape."""
        if algorithm is None:
            self.choose(*self._by_cost())
            return
        self.algorithm = algorithm.name
        if algorithm.writes_anywhere or self.output.as_rows():
            algorithm.emit(self)
        else:
            temporary = View.new(self.output.shape, self.output.dtype)
            algorithm.emit(replace(self, output=temporary))
            self.copy(temporary, self.output)

    def _by_cost(self) -> list[Alternative[Self]]:
        offers = self._costs()
        if not offers and self.disabled:
            raise InputError(f"every algorithm for {type(self.primitive).__name__} is disabled; enable one")
        ordinary = next((algorithm for _, algorithm in offers if not algorithm.suits), None)
        offers = [(cost, algorithm) for cost, algorithm in offers if algorithm.suits or algorithm is ordinary]
        costs = [cost for cost, _ in offers]
        counts = [view.count for view in (*self.inputs, self.output)]
        kept = worth_keeping(costs, counts)[::-1]  # so that a tie goes to the nominal shape's choice
        alternatives = []
        for order, position in enumerate(kept):
            algorithm = offers[position][1]
            condition = is_least(costs[position], [costs[later] for later in kept[order + 1 :]])
            when = f"{algorithm.name} is estimated cheapest (for {algorithm.suits or 'usual sizes'})"
            alternatives.append(Alternative(when, condition, partial(type(self).emit, algorithm=algorithm)))
        return alternatives


def _unfused(primitive: p.Primitive, inputs: Sequence[View], output: View) -> dict[str, Any]:
    """The fields of a task that say what it computes."""
    if not isinstance(primitive, p.Fused):
        primitive = p.Fused(primitive, len(inputs), formula.operand(0, output.dtype))
    return {
        "primitive": primitive.head,
        "inputs": inputs[: primitive.arity],
        "output": output,
        "epilogue": primitive.epilogue,
        "operands": inputs[primitive.arity :],
    }
