"""The CPU's side of `compiler.backend.Backend`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from cliffless.codegen.function import Function, Routine, with_callees
from cliffless.codegen.linker import link
from cliffless.codegen.objects import ObjectFiles
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.targets import Target
from cliffless.cpu.kernels.catalogue import ALGORITHMS
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.writer import CACHE_LINE
from cliffless.cpu.passes.bfloat16 import use_bfloat16
from cliffless.cpu.passes.chaining import form_chains
from cliffless.cpu.passes.pipeline import PASSES
from cliffless.cpu.targets import baseline_of, host_target
from cliffless.cpu.workers import Team, worker
from cliffless.errors import InputError
from cliffless.graph import primitives as p
from cliffless.graph.model import Graph
from cliffless.passes.rewriting import Pass
from cliffless.plan.steps import Code
from cliffless.plan.views import View
from cliffless.runtime.program import Image, Json
from cliffless.runtime.systems import system

_FORMER_NAMES = {"swapped": "dots"}  # of algorithms, which programs may still disable by those


@dataclass(frozen=True)
class CpuBackend:
    target: Target
    disabled: frozenset[str] = frozenset()  # names of algorithms, or of families such as "winograd"
    bfloat16: bool = False  # a target without the instructions then emulates them, which only tests want
    device = "cpu"
    alignment = CACHE_LINE

    def __post_init__(self) -> None:
        known = {name for each in ALGORITHMS for name in (each.name, each.name.rstrip("0123456789"))}
        if unknown := sorted(self.disabled - known - set(_FORMER_NAMES)):
            raise InputError(f"there is no algorithm {unknown[0]!r} to disable. There are {', '.join(sorted(known))}")

    def passes(self) -> Sequence[Pass]:
        narrowing = [self.use_bfloat16] if self.bfloat16 else []
        return [*PASSES, *narrowing, self.chain_layers]

    def local(self) -> CpuBackend:
        return CpuBackend(baseline_of(host_target()))

    def use_bfloat16(self, graph: Graph) -> Graph:
        return use_bfloat16(graph, self.task)

    def chain_layers(self, graph: Graph) -> Graph:
        return form_chains(graph, self.task)

    def task(self, primitive: p.Primitive, inputs: Sequence[View], output: View) -> CpuTask:
        disabled = frozenset(_FORMER_NAMES.get(name, name) for name in self.disabled)
        return CpuTask.of(primitive, inputs, output, target=self.target, disabled=disabled)

    def launcher(self, driver: Function, registers: Pointer) -> Team:
        return Team(driver, registers)

    def build(
        self,
        driver: Routine,
        kernels: Sequence[Code],
        objects: ObjectFiles,
        progress: Callable[[int, int], None] | None,
    ) -> Image:
        routines = [kernel for kernel in kernels if isinstance(kernel, Routine)]
        return build_image([driver, *routines], self.target, objects, progress)

    def pool(self, objects: ObjectFiles | None = None) -> Image:
        return build_image([worker(self.target)], self.target, objects)

    def describe(self) -> Json:
        return {"name": self.target.name, "cpu": self.target.cpu, "features": list(self.target.features)}


def build_image(
    routines: Iterable[Routine],
    target: Target,
    objects: ObjectFiles | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Image:
    """Compiles each distinct routine once, and links them. `objects` may have begun on them."""
    texts = [routine.text for routine in with_callees(routines)]
    files = []
    with nullcontext(objects) if objects else ObjectFiles(target, system.usable_cores()) as compiler:
        for code in compiler.finish(texts):
            files.append(code)
            if progress:
                progress(len(files), len(texts))
    return Image(*link(files, arm=target.is_arm))
