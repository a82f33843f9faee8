"""Long lines are cut into parts that threads can share. Each pass is then a step, and another combines its parts."""

from __future__ import annotations

from typing import NamedTuple

from cliffless.codegen.registers import Register
from cliffless.cpu.kernels.lines.job import Job, Term, itself, plain_reduction
from cliffless.cpu.kernels.lines.layouts import Layout, Parts, Visit, whole_lines
from cliffless.cpu.kernels.task import CpuTask
from cliffless.graph import sizes
from cliffless.graph.formula import DType
from cliffless.plan.views import View

_PART = 16_384  # elements, of all the lines of a slab
_FEWEST_ROWS = 64  # of a part, so that the parts' totals are few beside the elements


class _Pass(NamedTuple):
    operation: str
    dtype: DType


class _OnePass:
    """`Lines` that make one pass of a recipe. Earlier ones are read back from their totals, and later ones left out."""

    def __init__(self, visit: Visit, earlier: list[View]):
        self._walker, self._place = visit
        self._earlier = earlier
        self.passes: list[_Pass] = []
        self.totals: Register | None = None  # of the pass that was made, unless it wrote the results

    def _comes_next(self) -> bool:
        return len(self.passes) == len(self._earlier)

    def _totals_of(self, asked: _Pass) -> Register:
        number = len(self.passes)
        self.passes.append(asked)
        if self.totals is not None:
            return self.totals.to(asked.dtype)  # for a later pass any value will do, since nothing of it is stored
        return self._walker.load_totals(self._place(self._earlier[number]), asked.operation)

    def count(self) -> Register:
        return self._walker.count()

    def fold(self, operation: str, term: Term = itself, *, keep: bool = False) -> Register:
        if self._comes_next():
            self.totals = self._walker.fold(operation, term, keep=keep)
        elif keep:
            self._walker.source = self._walker.results
        return self._totals_of(_Pass(operation, self._walker.job.dtype))

    def first(self, matches: Term, *, backwards: bool = False) -> Register:
        if self._comes_next():
            self.totals = self._walker.first(matches, backwards=backwards)
        return self._totals_of(_Pass("min", self._walker.job.position_type))

    def write(self, term: Term) -> None:
        if self._comes_next():
            self._walker.write(term)


def in_parts(task: CpuTask, job: Job, layout: Layout) -> None:
    """The parts depend on sizes alone, and so the order of every sum does."""
    outer, count, inner = job.source.shape
    length = sizes.maximum(_PART // sizes.maximum(inner, 1), _FEWEST_ROWS)
    parts = Parts(length, sizes.ceil_divide(count, length))
    shape = (outer, parts.count, inner)
    earlier: list[View] = []
    while True:
        for visit in layout(task, job, parts):
            lines = _OnePass(visit, earlier)
            reduces = job.recipe(lines) is not None
            if lines.totals is not None:
                partial_totals = View.new(shape, lines.totals.dtype)
                visit.walker.store_totals(visit.place(partial_totals), lines.totals)
        if lines.totals is None:
            return
        operation, dtype = lines.passes[len(earlier)]
        is_last = reduces and len(lines.passes) == len(earlier) + 1
        totals = job.output if is_last else View.new((outer, 1, inner), dtype)
        whole_lines(task, plain_reduction(operation, partial_totals, totals), layout)
        if is_last:
            return
        earlier.append(totals.broadcast(shape))
