"""Facts about a product's operands and zero points, and arithmetic on them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cliffless.cpu.kernels.task import CpuTask
from cliffless.graph import bfloats, formula
from cliffless.graph import primitives as p
from cliffless.graph.evaluate import evaluate_formula
from cliffless.graph.formula import Array, DType, Formula
from cliffless.plan.views import View

INT16: DType = np.dtype(np.int16)


def is_plain(task: CpuTask) -> bool:
    """Whether the product has no zero points."""
    return len(task.inputs) == 2


def has_fixed_weights(task: CpuTask) -> bool:
    """Whether an 8-bit product's weights are one constant matrix or filter, with constant zero points."""
    is_batched = isinstance(task.primitive, p.MatMul) and len(task.inputs[1].shape) > 2
    return not is_batched and task.inputs[1].is_known and task.inputs[3].is_known


def weight_range(task: CpuTask) -> tuple[int, int]:
    """Bounds on the weights less their zero points. They are tight only for fixed weights."""
    weights, zeros = task.inputs[1].array, task.inputs[3].array
    if weights is None or zeros is None or not has_fixed_weights(task):
        return -255, 255
    if not weights.size:
        return 0, 0
    depth_axes = tuple(range(weights.ndim - 1))
    least = weights.min(depth_axes).astype(INT16) - zeros
    most = weights.max(depth_axes).astype(INT16) - zeros
    return int(least.min()), int(most.max())


def centered_weights(task: CpuTask) -> Array:
    """The constant weights, less their zero points if they have any, in a type that NumPy computes on."""
    weights, *zeros = (view.array for view in task.inputs[1::2])
    assert weights is not None
    if weights.dtype == formula.BFLOAT16:
        return bfloats.widened(weights)
    return weights.astype(INT16) - zeros[0] if zeros else weights


def padding_pixel(task: CpuTask, channels: int) -> View:
    """What a convolution reads outside its image: zeros, or the zero point."""
    if is_plain(task):
        return task.constant(np.zeros(channels, task.inputs[0].dtype))
    spread = task.inputs[2].with_unit_axis(0).broadcast((channels,))
    return task.dense(spread) if spread.array is None else task.constant(spread.array.copy())


def with_rank(view: View, rank: int) -> View:
    return view if len(view.shape) == rank else with_rank(view.with_unit_axis(0), rank)


def mapped(task: CpuTask, term: Formula, views: Sequence[View]) -> View:
    """A formula of broadcast views, in the first one's shape: at compile time if they are constant, else by a step."""
    arrays = [array for view in views if (array := view.array) is not None]
    if len(arrays) == len(views):
        return task.constant(np.ascontiguousarray(evaluate_formula(term, arrays)))
    shape = views[0].shape
    return task.perform(p.Map(term), [with_rank(view, len(shape)) for view in views], View.new(shape, term.dtype))


def as_type(task: CpuTask, view: View, dtype: DType) -> View:
    return view if view.dtype == dtype else mapped(task, formula.cast(formula.operand(0, view.dtype), dtype), [view])


def difference(stored: DType, dtype: DType) -> Formula:
    """The first operand less the second, computed in `dtype`."""
    return formula.apply("sub", *(formula.cast(formula.operand(index, stored), dtype) for index in (0, 1)))
