"""The GPU's side of `compiler.backend.Backend`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cliffless.codegen.function import Function, Routine
from cliffless.codegen.objects import ObjectFiles
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.targets import Target
from cliffless.cpu.backend import CpuBackend
from cliffless.cuda import cubins
from cliffless.cuda.kernels.catalogue import GpuTask
from cliffless.cuda.kernels.writer import TritonKernel
from cliffless.cuda.launcher import GpuLauncher
from cliffless.cuda.passes.pipeline import passes_for
from cliffless.cuda.passes.storage import is_half_model
from cliffless.cuda.targets import Architecture, Arithmetic, find_architecture
from cliffless.graph import primitives as p
from cliffless.graph.model import Graph
from cliffless.passes.rewriting import Pass
from cliffless.plan.steps import Code
from cliffless.plan.views import View
from cliffless.runtime.program import Image, Json


def require_compiler(gpu: str) -> None:
    """Raises `NoGpuError` unless this process can compile for that GPU."""
    find_architecture(gpu)
    cubins.require_triton()


@dataclass(frozen=True)
class CudaBackend:
    host: CpuBackend  # which runs the driver, and what has no GPU kernel
    architecture: Architecture
    arithmetic: Arithmetic
    device = "cuda"
    alignment = 128  # the GPU's cache line

    @staticmethod
    def for_model(graph: Graph, host: CpuBackend, gpu: str, precision: str, *, use_tf32: bool) -> CudaBackend:
        architecture = find_architecture(gpu)
        if precision == "float16" or is_half_model(graph):
            arithmetic = Arithmetic.FLOAT16
        else:
            arithmetic = Arithmetic.TF32 if use_tf32 and architecture.has_tf32 else Arithmetic.FLOAT32
        return CudaBackend(host, architecture, arithmetic)

    @property
    def target(self) -> Target:
        return self.host.target

    def passes(self) -> Sequence[Pass]:
        return passes_for(self.arithmetic)

    def local(self) -> CpuBackend:
        return self.host.local()

    def task(self, primitive: p.Primitive, inputs: Sequence[View], output: View) -> GpuTask:
        return GpuTask.of(
            primitive, inputs, output, architecture=self.architecture, arithmetic=self.arithmetic, host=self.host
        )

    def launcher(self, driver: Function, registers: Pointer) -> GpuLauncher:
        return GpuLauncher(driver, registers, overlaps=self.architecture.overlaps_launches)

    def build(
        self,
        driver: Routine,
        kernels: Sequence[Code],
        objects: ObjectFiles,
        progress: Callable[[int, int], None] | None,
    ) -> Image:
        sources = [kernel for kernel in kernels if isinstance(kernel, TritonKernel)]
        return cubins.with_cubins(self.host.build(driver, kernels, objects, None), sources, self.architecture, progress)

    def pool(self, objects: ObjectFiles) -> Image:
        return self.host.pool(objects)

    def describe(self) -> Json:
        return {
            "name": f"cuda:{self.architecture.name}",
            "cpu": self.target.cpu,
            "features": [self.arithmetic.value],
            "capability": self.architecture.capability,
            "host": self.host.describe(),
        }
