"""A node as a kernel generator sees it, and the registry of generators."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from cliffless.codegen.targets import Target
from cliffless.errors import InputError
from cliffless.graph import formula
from cliffless.graph import primitives as p
from cliffless.graph.formula import Array, Formula
from cliffless.graph.sizes import Dim, Shape
from cliffless.kernels.views import View
from cliffless.kernels.writer import Kernel, Step


@dataclass
class Task:
    """Compute `primitive` of `inputs`, then `epilogue` of (that, *operands), into `output`."""

    primitive: p.Primitive
    inputs: Sequence[View]
    output: View
    target: Target
    epilogue: Formula
    operands: Sequence[View] = ()
    disabled: frozenset[str] = frozenset()
    steps: list[Step] = field(default_factory=list)
    algorithm: str = ""

    @staticmethod
    def of(primitive: p.Primitive, inputs: Sequence[View], output: View, target: Target) -> Task:
        if isinstance(primitive, p.Fused):
            arity = primitive.arity
            return Task(primitive.head, inputs[:arity], output, target, primitive.epilogue, inputs[arity:])
        return Task(primitive, inputs, output, target, formula.operand(0, output.dtype))

    @property
    def lanes(self) -> int:
        return self.target.lanes(self.inputs[0].dtype)

    def stages(self) -> list[Task]:
        """A chain's nodes as tasks. Nothing is planned for the tensors between them unless a kernel uses those."""
        assert isinstance(self.primitive, p.Chain)
        stages, image, rest = [], self.inputs[0], iter(self.inputs[1:])
        for node in self.primitive.nodes:
            inputs = [image, *itertools.islice(rest, len(node.inputs) - 1)]
            image = self.output if node is self.primitive.nodes[-1] else View.new(node.output.shape, node.output.dtype)
            stage = Task.of(node.primitive, inputs, image, self.target)
            stages.append(replace(stage, disabled=self.disabled, steps=self.steps, algorithm=self.algorithm))
        return stages

    def kernel(self, *variant: object) -> Kernel:
        """A new kernel, named by the grammar algorithm_type_variant."""
        dtype = (self.inputs[0] if self.inputs else self.output).dtype
        parts = [self.algorithm, f"{dtype.kind}{dtype.itemsize * 8}", *map(str, variant)]
        return Kernel("_".join(parts), self.target)

    def add(
        self,
        kernel: Kernel,
        chunks: Dim,
        reason: str,
        *,
        flops: Dim = 0,
        slow: bool = False,
        in_place: Sequence[View] = (),
    ) -> None:
        routine = kernel.finish()
        step = Step(routine, kernel.arguments, chunks, kernel.name, reason, self.output, flops, slow, list(in_place))
        self.steps.append(step)

    def perform(self, primitive: p.Primitive, inputs: Sequence[View], output: View) -> View:
        """Adds the steps of another primitive, and returns `output`."""
        replace(Task.of(primitive, inputs, output, self.target), disabled=self.disabled, steps=self.steps).emit()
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

    def candidates(self) -> list[tuple[float, Algorithm]]:
        """The algorithms that can do this task, each with its estimated cycles, the best first."""
        offered = [a for a in ALGORITHMS if isinstance(self.primitive, a.primitive) and a.name not in self.disabled]
        costs = [(cost, algorithm) for algorithm in offered if (cost := algorithm.cost(self)) is not None]
        return sorted(costs, key=lambda pair: pair[0])

    def emit(self, algorithm: Algorithm | None = None) -> None:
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


@dataclass(frozen=True)
class Algorithm:
    name: str
    primitive: type[p.Primitive]
    cost: Callable[[Task], float | None]  # cycles at the nominal shape, or None where it does not apply
    emit: Callable[[Task], None]
    writes_anywhere: bool  # otherwise its output has evenly spaced, contiguous pixels


ALGORITHMS: list[Algorithm] = []
Generator = TypeVar("Generator", bound=Callable[[Task], None])


def algorithm(
    name: str,
    primitive: type[p.Primitive],
    cost: Callable[[Task], float | None] = lambda _: 0,
    *,
    writes_anywhere: bool = False,
) -> Callable[[Generator], Generator]:
    """Registers a generator. From then on it is chosen by its cost, tested on every target, and benchmarked."""

    def register(emit: Generator) -> Generator:
        ALGORITHMS.append(Algorithm(name, primitive, cost, emit, writes_anywhere))
        return emit

    return register


@algorithm("unchained", p.Chain, lambda _: math.inf, writes_anywhere=True)
def unchained(task: Task) -> None:
    """A chain is formed before its views are known. Where they turn out not to suit it, its layers run one by one."""
    for stage in task.stages():
        stage.emit()
