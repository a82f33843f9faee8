"""Chooses the format of a product's weights."""

from __future__ import annotations

from cliffless.codegen import integers
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.weights import outliers
from cliffless.cpu.kernels.weights.bfloat import BfloatPairs
from cliffless.cpu.kernels.weights.format import WeightFormat
from cliffless.cpu.kernels.weights.operands import has_fixed_weights, is_plain, weight_range
from cliffless.cpu.kernels.weights.plain import Plain
from cliffless.cpu.kernels.weights.quads import ClippedQuads, Quads, UncenteredQuads
from cliffless.cpu.kernels.weights.widened import BytePairs, Pairs, Singles
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import BFLOAT16

_FEW_ROWS = 8  # with no more, the time goes into reading the weights
_MOST_EXTRA_SHARE = 0.2  # of steps for outliers, from which `Pairs` are as fast


def choose_format(task: CpuTask) -> WeightFormat:
    """The fastest format that gives the exact sums."""
    left, right = task.inputs[:2]
    if is_plain(task):
        if right.dtype == BFLOAT16:
            return BfloatPairs(left.dtype)
        return Plain(right.dtype, left.dtype, is_constant=right.is_known)
    zero = task.inputs[2]
    depth = right.shape[-2]
    low, high = weight_range(task)
    fits_bytes = low >= -128 and high <= 127
    if (byte := integers.quad_type(task.target)) is not None:
        if fits_bytes:
            return Quads(zero, byte, depth)
        is_product = not isinstance(task.primitive, p.Convolution) or task.primitive.is_pointwise
        if is_product and has_fixed_weights(task):
            return UncenteredQuads(zero, byte, depth)
    if task.target.is_arm:
        return Singles(zero)
    weights, zeros = task.inputs[1].array, task.inputs[3].array
    if weights is not None and zeros is not None and weights.size and has_fixed_weights(task):
        share = outliers.extra_share(weights, zeros)
        if share <= _MOST_EXTRA_SHARE:
            return ClippedQuads(zero, depth, share)
    rows = sizes.nominal(sizes.product(task.output.shape[:-1]))
    return BytePairs(zero) if fits_bytes and rows <= _FEW_ROWS else Pairs(zero)
