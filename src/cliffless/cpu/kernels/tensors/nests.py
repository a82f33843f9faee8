"""The order in which an elementwise map walks its axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cliffless.graph import sizes
from cliffless.graph.sizes import Dim, Shape, nominal
from cliffless.plan.views import View

_SHORTEST_VECTORISED = 4
_AMPLE_PLANE = 256  # elements, which outweigh the cost of finding where they start
_LONGEST_REPEAT = 8


class Axis(NamedTuple):
    size: Dim
    strides: Shape  # of the output, then of each operand


class Nest(NamedTuple):
    """Loops, from the outermost to the vectorised one."""

    outer: list[Axis]
    rows: Axis
    within: list[Axis]  # short axes, such as upsampling's, that are walked for each row
    inner: Axis

    @property
    def transposes(self) -> bool:
        """Whether some view is contiguous from row to row, rather than along a row."""
        return any(across == 1 and not is_flat(along) for across, along in zip(self.rows.strides, self.inner.strides))


def is_flat(stride: Dim) -> bool:
    """Whether a stride is always 0 or 1."""
    low, high = sizes.bounds(stride)
    return low >= 0 and high <= 1


def loop_nest(views: Sequence[View], lanes: int) -> Nest:
    """The nest for views of one shape, the first of which is the output."""
    unit = Axis(1, (1,) * len(views))
    axes = _merged_axes(views) or [unit]
    is_short = isinstance(axes[-1].size, int) and axes[-1].size < _SHORTEST_VECTORISED
    inner = axes.pop(-2 if is_short and len(axes) > 1 and nominal(axes[-2].size) >= lanes else -1)
    rows = _row_axis(axes, inner) if axes else unit
    others = [axis for axis in axes if axis is not rows]
    nest = Nest(others, rows, [], inner)
    if nest.transposes:
        return nest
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


def _row_axis(axes: Sequence[Axis], inner: Axis) -> Axis:
    """By preference an axis that reuses a strided view's cache lines, then one that makes an ample plane."""
    strided = [index for index, stride in enumerate(inner.strides) if not is_flat(stride)]
    reusing = [axis for axis in axes if any(axis.strides[index] == 1 for index in strided)]
    ample = [axis for axis in axes if nominal(axis.size * inner.size) >= _AMPLE_PLANE]
    longest = max(axes, key=lambda axis: nominal(axis.size))
    return (reusing or ample or [longest])[-1]


def _lies_within(axis: Axis, rows: Axis) -> bool:
    """Whether walking a short axis within each row writes the output in one pass."""
    is_short = isinstance(axis.size, int) and axis.size <= _LONGEST_REPEAT
    return is_short and abs(nominal(axis.strides[0])) < abs(nominal(rows.strides[0]))
