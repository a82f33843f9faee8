"""A task as the GPU's kernel generators see it, and the registry of those generators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from cliffless.cpu.backend import CpuBackend
from cliffless.cuda.fallback import run_on_cpu
from cliffless.cuda.kernels import formulas
from cliffless.cuda.kernels.writer import Kernel, Span, mask_of
from cliffless.cuda.targets import Architecture, Arithmetic
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import BOOL, DType
from cliffless.graph.sizes import Dim
from cliffless.plan.steps import Step
from cliffless.plan.task import Algorithm, Task
from cliffless.plan.views import View


@dataclass(kw_only=True)
class GpuTask(Task):
    """A float32 tensor may be stored as float16, whatever the primitive and its formulas say."""

    architecture: Architecture
    arithmetic: Arithmetic
    host: CpuBackend

    def algorithms(self) -> Sequence[Algorithm[GpuTask]]:
        offered = [each for each in ALGORITHMS if isinstance(self.primitive, each.primitive)]
        return [each for each in offered if each.cost(self) is not None] or [_ON_CPU]

    def kernel(self, *variant: object) -> Kernel:
        """A new kernel, named by the grammar algorithm_type_variant."""
        dtype = (self.inputs[0] if self.inputs else self.output).dtype
        parts = [self.algorithm, f"{dtype.kind}{dtype.itemsize * 8}", *map(str, variant)]
        return Kernel("_".join(parts), self.architecture)

    def each_element(self, kernel: Kernel, per_block: int) -> tuple[Span, Dim]:
        """Gives each block a run of the output's elements. Returns their span, and how many blocks that takes."""
        kernel.write(f"""
            element = block * {per_block} + tl.arange(0, {per_block})
            inside = element < {kernel.aligned_size("count", self.output.count)}
        """)
        return Span("element", "inside", range(len(self.output.shape))), sizes.ceil_divide(self.output.count, per_block)

    def store(self, kernel: Kernel, result: str, dtype: DType, *spans: Span) -> None:
        """Applies the epilogue to `result`, and stores that. The spans cover the output's axes."""
        operands = [
            (kernel.load(f"operand{number}", view.broadcast(self.output.shape), *spans), view.dtype)
            for number, view in enumerate(self.operands, 1)
        ]
        value = formulas.compute(kernel, self.epilogue, [(result, dtype), *operands])
        store(kernel, self.output, value, self.epilogue.dtype, *spans)

    def add(
        self,
        kernel: Kernel,
        blocks: Dim,
        reason: str,
        *,
        flops: Dim = 0,
        warps: int = 4,
        stages: int = 1,
    ) -> None:
        """Finishes the kernel, and adds a step that launches it."""
        source = kernel.finish(warps, stages)
        step = Step(source, kernel.arguments, blocks, kernel.name, reason, self.output, flops)
        self.steps.append(step)


def store(kernel: Kernel, view: View, value: str, dtype: DType, *spans: Span) -> None:
    value = formulas.converted(value, dtype, view.dtype) + (".to(tl.uint8)" if view.dtype == BOOL else "")
    kernel.write(f"tl.store({kernel.address('output', view, *spans)}, {value}, {mask_of(*spans)})")


def _run_on_cpu(task: GpuTask) -> None:
    run_on_cpu(task, task.host)


ALGORITHMS: list[Algorithm[GpuTask]] = []
Generator = TypeVar("Generator", bound=Callable[[GpuTask], None])
_ON_CPU = Algorithm[GpuTask]("cpu", p.Primitive, lambda task: task.output.count, _run_on_cpu, writes_anywhere=True)


def algorithm(
    name: str, primitive: type[p.Primitive], applies: Callable[[GpuTask], bool] = lambda _: True
) -> Callable[[Generator], Generator]:
    """Registers a generator. No two apply to one task, so their cost is only the count of elements that they write."""

    def cost(task: GpuTask) -> Dim | None:
        return task.output.count if applies(task) else None

    def register(emit: Generator) -> Generator:
        ALGORITHMS.append(Algorithm(name, primitive, cost, emit, writes_anywhere=True))
        return emit

    return register
