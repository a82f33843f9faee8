"""A task as the CPU's kernel generators see it, and the registry of those generators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from cliffless.codegen.targets import Target
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph.formula import BFLOAT16
from cliffless.graph.sizes import Dim
from cliffless.plan.steps import Step
from cliffless.plan.task import Algorithm, Task
from cliffless.plan.views import View


@dataclass(kw_only=True)
class CpuTask(Task):
    target: Target

    def algorithms(self) -> Sequence[Algorithm[CpuTask]]:
        return ALGORITHMS

    @property
    def lanes(self) -> int:
        return self.target.lanes(self.inputs[0].dtype)

    def kernel(self, *variant: object) -> Kernel:
        """A new kernel, named by the grammar algorithm_type_variant."""
        dtype = (self.inputs[0] if self.inputs else self.output).dtype
        multiplies_bfloat16 = isinstance(self.primitive, p.Convolution | p.MatMul) and self.inputs[1].dtype == BFLOAT16
        type_name = "bf16" if dtype == BFLOAT16 or multiplies_bfloat16 else f"{dtype.kind}{dtype.itemsize * 8}"
        parts = [self.algorithm, type_name, *map(str, variant)]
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
        """Finishes the kernel, and adds a step that calls it for each of its chunks."""
        routine = kernel.finish()
        if (functions := kernel.library_calls()) and not slow:
            slow = True
            reason += f"; it calls the C library's {' and '.join(functions)}, one element at a time"
        step = Step(routine, kernel.arguments, chunks, kernel.name, reason, self.output, flops, slow, list(in_place))
        self.steps.append(step)


ALGORITHMS: list[Algorithm[CpuTask]] = []
Generator = TypeVar("Generator", bound=Callable[[CpuTask], None])


def algorithm(
    name: str,
    primitive: type[p.Primitive],
    cost: Callable[[CpuTask], Dim | None],
    *,
    writes_anywhere: bool = False,
    suits: str = "",
) -> Callable[[Generator], Generator]:
    """Registers a generator. From then on it is chosen by its cost, tested on every target, and benchmarked."""

    def register(emit: Generator) -> Generator:
        ALGORITHMS.append(Algorithm(name, primitive, cost, emit, writes_anywhere, suits))
        return emit

    return register
