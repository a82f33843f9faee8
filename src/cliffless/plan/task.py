"""A task: one node's work, on views, for a back end to turn into steps."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar

from cliffless.errors import InputError
from cliffless.graph import formula
from cliffless.graph import primitives as p
from cliffless.graph.formula import Array, Formula
from cliffless.graph.sizes import Shape
from cliffless.plan.steps import Step
from cliffless.plan.views import View

T = TypeVar("T", bound="Task")


@dataclass(frozen=True)
class Algorithm(Generic[T]):
    """One way to do the tasks of a primitive."""

    name: str
    primitive: type[p.Primitive]
    cost: Callable[[T], float | None]  # cycles at the nominal shape, or None where it does not apply
    emit: Callable[[T], None]
    writes_anywhere: bool  # otherwise its output has evenly spaced, contiguous pixels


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
        destination = destination or View.new(source.shape, source.dtype)
        return self.perform(p.Map(formula.operand(0, source.dtype)), [source], destination)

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

    def candidates(self) -> list[tuple[float, Algorithm[Self]]]:
        """The algorithms that can do this task, each with its estimated cycles. The best is first; ties go by name."""
        offered = [each for each in self.algorithms() if isinstance(self.primitive, each.primitive)]
        costs = [(each.cost(self), each) for each in offered if each.name not in self.disabled]
        applying = [(cost, each) for cost, each in costs if cost is not None]
        return sorted(applying, key=lambda pair: (pair[0], pair[1].name))

    def emit(self, algorithm: Algorithm[Self] | None = None) -> None:
        """Adds the steps of this algorithm, or else of the cheapest."""
        if algorithm is None:
            if not (candidates := self.candidates()) and self.disabled:
                raise InputError(f"every algorithm for {type(self.primitive).__name__} is disabled; enable one")
            algorithm = candidates[0][1]
        self.algorithm = algorithm.name
        if algorithm.writes_anywhere or self.output.as_rows():
            algorithm.emit(self)
        else:
            temporary = View.new(self.output.shape, self.output.dtype)
            algorithm.emit(replace(self, output=temporary))
            self.copy(temporary, self.output)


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
