"""The two products for a single query, which cannot pay for packing the keys and the values."""

from __future__ import annotations

from functools import reduce

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Register
from cliffless.cpu.kernels.attention.scores import INTERLEAVED, pieces
from cliffless.cpu.kernels.transposing import transposed
from cliffless.cpu.kernels.writer import Kernel
from cliffless.plan.views import View


def score_one(kernel: Kernel, layout: View, query: Pointer, key: Pointer, scores: Pointer) -> None:
    """One query's dot products with the keys where they lie, a vector of them at a time."""
    stride = kernel.size(layout.strides[-1])
    depth, keys = map(kernel.size, layout.shape[-2:])
    lanes = kernel.target.lanes(layout.dtype)
    with kernel.loop(0, keys, lanes) as first:
        lines = [key + (first + lane).at_most(keys - 1) * stride for lane in range(lanes)]
        sums = [Variable(kernel.constant(0, layout.dtype, lanes)) for _ in lines]
        for column, _, count in pieces(kernel, depth, lanes):
            factor = (query + column).load(lanes, count)
            for total, line in zip(sums, lines):
                total.value = factor.multiply_add((line + column).load(lanes, count), total.value)
        (scores + first).store(reduce(Register.__add__, transposed([total.value for total in sums])))


def mix_one(kernel: Kernel, layout: View, weights: Pointer, value: Pointer, result: Pointer) -> None:
    """One query's weighted sum of the values where they lie."""
    stride = kernel.size(layout.strides[-2])
    keys, columns = map(kernel.size, layout.shape[-2:])
    lanes = kernel.target.lanes(layout.dtype)
    for column, wide, count in pieces(kernel, columns, 2 * INTERLEAVED * lanes, INTERLEAVED * lanes, lanes):
        total = Variable(kernel.constant(0, layout.dtype, wide))
        with kernel.loop(0, keys) as row:
            total.value = (value + (row * stride + column)).load(wide, count).multiply_add(weights[row], total.value)
        (result + column).store(total.value, count)
