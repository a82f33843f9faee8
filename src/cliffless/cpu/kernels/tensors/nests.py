"""A map's views, and the order in which it walks their axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cliffless.cpu.kernels import arithmetic
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim, Shape, nominal
from cliffless.plan.views import View

AMPLE_PLANE = 256  # elements, which outweigh the cost of finding where they start
_LONGEST_REPEAT = 8


class Axis(NamedTuple):
    size: Dim
    strides: Shape  # of the output, then of each operand


class Mapping:
    """What every kernel for a map starts from."""

    def __init__(self, task: CpuTask):
        assert isinstance(task.primitive, p.Map)
        self.formula = task.primitive.formula
        self.views = [task.output, *(view.broadcast(task.output.shape) for view in task.inputs)]
        self.axes = _merged_axes(self.views) or [Axis(1, (1,) * len(self.views))]  # the outermost first
        self.work = arithmetic.instructions(self.formula)
        self.is_copy = self.formula.operation == "operand" and len(task.inputs) == 1
        terms = self.formula.terms()
        self.calls_library = any(map(arithmetic.calls_library, terms))
        self.narrowest = min(view.dtype.itemsize for view in self.views)
        self.lanes = 1 if self.calls_library else task.target.vector_bytes // max(map(arithmetic.lane_bytes, terms))

    def cycles(self, count: Dim, accesses: int) -> Dim:
        """For `count` elements, if each vector of each view takes as long as `accesses` instructions."""
        return count * (self.work + len(self.views) * accesses) // (2 * self.lanes)

    def add_step(self, task: CpuTask, kernel: Kernel, chunks: Dim) -> None:
        reason = f"elementwise: {self.formula}" if self.work else "a copy that no neighbour could absorb"
        if self.calls_library:
            reason += " (the C library, one element at a time)"
        flops = task.output.count * self.work
        task.add(kernel, chunks, reason, flops=flops, slow=self.calls_library, in_place=self.views[1:])


class Nest(NamedTuple):
    """Loops, from the outermost to the vectorised one."""

    outer: list[Axis]
    rows: Axis
    within: list[Axis]  # short axes, such as upsampling's, that are walked for each row
    inner: Axis


def is_flat(stride: Dim) -> bool:
    """Whether a stride is always 0 or 1."""
    low, high = sizes.bounds(stride)
    return low >= 0 and high <= 1


def loop_nest(axes: Sequence[Axis]) -> Nest:
    *others, inner = axes
    if not others:
        return Nest([], Axis(1, inner.strides), [], inner)
    ample = [axis for axis in others if nominal(axis.size) * nominal(inner.size) >= AMPLE_PLANE]
    rows = ample[-1] if ample else max(others, key=lambda axis: nominal(axis.size))
    others = [axis for axis in others if axis is not rows]
    within = [axis for axis in others if _lies_within(axis, rows)]
    outer = [axis for axis in others if not _lies_within(axis, rows)]
    return Nest(outer, rows, within, inner)


def _merged_axes(views: Sequence[View]) -> list[Axis]:
    """The axes in the output's memory order, with neighbours merged where every view allows it."""
    axes = [Axis(size, tuple(view.strides[i] for view in views)) for i, size in enumerate(views[0].shape) if size != 1]
    merged: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: -abs(nominal(axis.strides[0]))):
        if merged and merged[-1].strides == tuple(stride * axis.size for stride in axis.strides):
            merged[-1] = Axis(merged[-1].size * axis.size, axis.strides)
        else:
            merged.append(axis)
    return merged


def _lies_within(axis: Axis, rows: Axis) -> bool:
    """Whether walking a short axis within each row writes the output in one pass."""
    is_short = isinstance(axis.size, int) and axis.size <= _LONGEST_REPEAT
    return is_short and abs(nominal(axis.strides[0])) < abs(nominal(rows.strides[0]))
