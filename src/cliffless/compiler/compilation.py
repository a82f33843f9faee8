"""A compiled program, with what the compiler knew of it. `explain` and the listings read that."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from cliffless.codegen.function import Routine
from cliffless.compiler.unfinished import Unfinished
from cliffless.graph import sizes
from cliffless.graph.model import Graph
from cliffless.graph.sizes import Dim, Size
from cliffless.plan import arena
from cliffless.plan.steps import THREADS, Code
from cliffless.runtime.program import Program

Shapes = Mapping[str, Sequence[int]] | Sequence[Sequence[int]]


@dataclass(frozen=True)
class Compilation:
    unfinished: Unfinished
    graph: Graph
    driver: Routine
    kernels: list[Code]  # each distinct one, in the order of the steps
    arenas: list[list[arena.Slot]]
    conditions: list[Dim]  # whether each of the program's steps runs

    @cached_property
    def program(self) -> Program:
        return self.unfinished.finish()

    def _evaluator(self, shapes: Shapes, threads: int) -> Callable[[Dim], int]:
        """Inputs are given in order or by name. Those left out, and sizes that come from data, are nominal."""
        if isinstance(shapes, Mapping):
            shapes = [shapes.get(port["name"], port["nominal"]) for port in self.program.inputs]
        pairs = [pair for value, shape in zip(self.graph.inputs, shapes) for pair in zip(value.shape, shape)]
        symbols = {THREADS: threads} | {dim: size for dim, size in pairs if isinstance(dim, Size)}
        return lambda dim: max(sizes.evaluate(dim, symbols), 0)

    def steps_taken(self, shapes: Shapes) -> list[int]:
        """The numbers of the steps that are not alternatives for other shapes."""
        value = self._evaluator(shapes, threads=1)
        return [number for number, condition in enumerate(self.conditions) if value(condition)]

    def arena_bytes(self, shapes: Shapes, threads: int) -> int:
        return sum(arena.height(slots, self._evaluator(shapes, threads)) for slots in self.arenas)

    def peak_live_bytes(self, shapes: Shapes, threads: int) -> int:
        return sum(arena.peak_live(slots, self._evaluator(shapes, threads)) for slots in self.arenas)
