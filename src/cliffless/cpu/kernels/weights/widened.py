"""8-bit operands multiplied as int16, less their zero points. Every CPU can do that for any weights."""

from __future__ import annotations

import numpy as np

from cliffless.codegen import integers
from cliffless.codegen.registers import Register
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.weights.format import Stager
from cliffless.cpu.kernels.weights.integer import IntegerFormat
from cliffless.cpu.kernels.weights.operands import INT16, difference
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph.formula import INT32, Formula


class _Widened(IntegerFormat):
    element = INT16
    stored = INT16

    def conversion(self) -> Formula:
        return difference(self.zero.dtype, INT16)

    def stager(self, kernel: Kernel) -> Stager:
        zero = kernel.pointer(self.zero).load().to(INT16)
        return Stager(kernel, lambda vector: vector.to(INT16) - zero, kernel.constant(0, INT16))


class Singles(_Widened):
    """One int16 to a word, for Arm's widening multiply-add."""

    word = INT16

    @staticmethod
    def update(total: Register, left: Register, right: Register) -> Register:
        return integers.add_widened(total, left, right)


class Pairs(_Widened):
    """Two int16 to a word, for x86's `pmaddwd`."""

    word = INT32
    slowdown = 1.4
    holds_products = True

    @staticmethod
    def update(total: Register, left: Register, right: Register) -> Register:
        return integers.add_pairs(total, left, right)


class FusedPairs(Pairs):
    """`Pairs` for VNNI, whose `vpdpwssd` multiplies and adds at once."""

    slowdown = 1
    holds_products = False


class BytePairs(Pairs):
    """`Pairs` that are stored as bytes and widened as they are loaded, for when the time goes into reading them."""

    stored = np.dtype(np.int8)


def widened(task: CpuTask) -> IntegerFormat:
    if integers.fuses_pairs(task.target):
        return FusedPairs(task.inputs[2])
    return (Singles if task.target.is_arm else Pairs)(task.inputs[2])
