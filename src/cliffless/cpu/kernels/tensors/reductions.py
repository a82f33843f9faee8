"""Reductions: sums, products, extremes and the positions of extremes, along any axes."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from cliffless.codegen.registers import Register
from cliffless.cpu.kernels.lines.choice import cycles, walk
from cliffless.cpu.kernels.lines.job import PLAIN_WORK, Job, Lines, around, plain_reduction
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim
from cliffless.graph.tensors import replaced
from cliffless.plan.choices import Alternative
from cliffless.plan.views import View, dense_strides

_SEARCH_WORK = 6


def _cost(task: CpuTask) -> Dim:
    assert isinstance(task.primitive, p.Reduce)
    return cycles(task, _SEARCH_WORK if task.primitive.operation.startswith("arg") else PLAIN_WORK)


@algorithm("reduce", p.Reduce, _cost, writes_anywhere=True)
def reduce(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Reduce)
    _reduce_axes(task, task.primitive.axes)


def _reduce_axes(task: CpuTask, axes: tuple[int, ...]) -> None:
    """Only neighbouring axes are reduced together, so a gap between them takes two stages."""
    assert isinstance(task.primitive, p.Reduce)
    operation = task.primitive.operation
    (source,) = task.inputs
    axes = tuple(axis for axis in axes if source.shape[axis] != 1) or axes[:1]
    gap = [axis for axis in range(axes[0], axes[-1]) if axis not in axes and source.shape[axis] != 1]
    if not gap:
        _reduce_neighbours(task, axes)
        return
    early = tuple(axis for axis in axes if axis < gap[0])
    late = axes[len(early) :]

    def in_two_stages(side: CpuTask) -> None:
        between = View.new(_with_unit_axes(source, late).shape, side.output.dtype)
        _reduce_axes(replace(side, output=between), late)
        _reduce_neighbours(replace(side, primitive=p.Reduce(operation, early), inputs=[between]), early)

    def without(idle: tuple[int, ...], others: tuple[int, ...]) -> Alternative[CpuTask]:
        are_units = sizes.equal(sizes.product(source.shape[axis] for axis in idle), 1)
        inputs = [_with_unit_axes(source, idle)]
        words = f"axes {list(idle)} have one element"
        return Alternative(words, are_units, lambda side: _reduce_axes(replace(side, inputs=inputs), others))

    task.choose(without(late, early), without(early, late), Alternative("axes far apart", 1, in_two_stages))


def _with_unit_axes(view: View, axes: tuple[int, ...]) -> View:
    """`view` where those axes turn out to have one element."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(view.shape))
    return replace(view, shape=shape, strides=dense_strides(shape) if view.is_dense else view.strides)


def _reduce_neighbours(task: CpuTask, axes: tuple[int, ...]) -> None:
    assert isinstance(task.primitive, p.Reduce)
    operation = task.primitive.operation
    (source,) = task.inputs
    searches = operation.startswith("arg")
    backwards = searches and _is_reversed(source, axes[0])
    if backwards:
        source = _reversed(source, axes[0])
    outer, count, inner = around(source, axes[0], axes[-1])
    result = task.output if task.output.is_dense else View.new(task.output.shape, task.output.dtype)
    source = _as_bytes(_as_lines(task, source, (outer, count, inner)))
    output = _as_bytes(task.reshape(result, (source.shape[0], 1, source.shape[2])))
    if searches:
        search = partial(_first_extreme, operation.removeprefix("arg"), backwards)
        walk(task, Job(operation, search, source, output, source.dtype, _SEARCH_WORK))
    else:
        walk(task, plain_reduction(operation, source, output, task.primitive.term))
    if result is not task.output:
        task.copy(result, task.output)


def _is_reversed(view: View, axis: int) -> bool:
    return sizes.nominal(view.strides[axis]) < 0


def _reversed(view: View, axis: int) -> View:
    rank = len(view.shape)
    return view.sliced(replaced((0,) * rank, axis, view.shape[axis] - 1), view.shape, replaced((1,) * rank, axis, -1))


def _as_lines(task: CpuTask, source: View, shape: tuple[Dim, Dim, Dim]) -> View:
    """As (outer, count, inner), with neighbouring lines or a line's elements contiguous; copied only if neither are."""
    lines = task.reshape(source, shape)
    if shape[2] == 1 and lines.strides[1] != 1 and lines.strides[0] == 1:
        return lines.transposed((2, 1, 0))
    is_contiguous = lines.strides[1 if shape[2] == 1 else 2] == 1
    return lines if is_contiguous else task.copy(lines)


def _as_bytes(view: View) -> View:
    """Vectors of bools would have to be packed and unpacked at every turn."""
    return replace(view, dtype=np.dtype(np.uint8)) if view.dtype == np.bool_ else view


def _first_extreme(operation: str, backwards: bool, lines: Lines) -> Register:
    """If a line holds a NaN, that is its extreme."""
    wanted = lines.fold(operation)
    return lines.first(lambda x: x.equals(wanted) | ~x.equals(x), backwards=backwards)
