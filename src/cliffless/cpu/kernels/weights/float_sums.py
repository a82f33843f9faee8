"""Runs an 8-bit convolution with a short window on float32 sums, which stay exact."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.weights.operands import difference, mapped
from cliffless.graph import formula, sizes
from cliffless.graph.formula import FLOAT32, INT32, Formula

_EXACT_IN_FLOAT32 = 2**24


def fits_float_sums(task: CpuTask) -> bool:
    """Whether every sum of this 8-bit convolution is a whole number that float32 holds exactly."""
    return _largest_sum(task) <= _EXACT_IN_FLOAT32


def _largest_sum(task: CpuTask) -> int:
    return sizes.nominal(sizes.product(task.inputs[1].shape[:-1])) * 255 * 255


def with_float_sums(task: CpuTask) -> CpuTask:
    """An 8-bit convolution for a kernel that sums in float32, where one FMA does a multiplication and an addition.

    Its weights become floats, less their zero points, and its epilogue takes float sums.
    """
    image, weights, zero, zeros = task.inputs
    sums = formula.operand(0, INT32)
    operands = list(task.operands)
    floats = {sums: formula.operand(0, FLOAT32)}  # the terms that can be computed in float32, and how
    for index, view in enumerate(task.operands, 1):
        biased = formula.apply("add", sums, formula.operand(index, INT32))
        bias = view.array
        if bias is None or biased not in task.epilogue.terms():
            continue
        if np.abs(bias.astype(np.int64)).max(initial=0) + _largest_sum(task) <= _EXACT_IN_FLOAT32:
            operands.append(task.constant(bias.astype(FLOAT32)))
            floats[biased] = formula.apply("add", floats[sums], formula.operand(len(operands), FLOAT32))

    def convert(term: Formula, arguments: list[Formula]) -> Formula:
        if term.operation == "cast" and term.dtype == FLOAT32 and term.arguments[0] in floats:
            return floats[term.arguments[0]]
        return formula.cast(floats[term], INT32) if term in floats else term.with_arguments(arguments)

    filters = mapped(task, difference(weights.dtype, FLOAT32), [weights, zeros])
    return replace(task, inputs=[image, filters, zero], epilogue=task.epilogue.fold(convert), operands=operands)
