"""Constant weights in bfloat16, two to a word. The left operand is rounded to match, and the sums are float32."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from cliffless.codegen import bfloats
from cliffless.codegen.registers import Register
from cliffless.cpu.kernels.products.packing import pack_array
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.weights.plain import Plain
from cliffless.graph.formula import BFLOAT16, FLOAT32, INT32, Array, DType
from cliffless.graph.sizes import Dim
from cliffless.plan.views import View


class BfloatPairs(Plain):
    def __init__(self, left: DType):
        super().__init__(BFLOAT16, left)
        self.word = INT32
        self.sums = FLOAT32

    @staticmethod
    def update(total: Register, left: Register, right: Register) -> Register:
        return bfloats.add_pairs(total, left, right)

    def ends_in_half_word(self, run: Dim) -> bool:
        """What follows a run of odd length may be a NaN, which a weight of zero would not cancel."""
        return run % 2 == 1

    def _panels(self, task: CpuTask, matrices: View, runs: int, width: int) -> View:
        array = matrices.array
        assert array is not None, "only constant weights are given this type"
        *batch, depth, columns = array.shape
        words = runs * math.ceil(depth // runs / 2)
        shape = (*batch, math.ceil(columns / width), words, width)
        return View.of_recipe(shape, self.word, partial(_write_panels, array, runs))


def _write_panels(matrices: Array, runs: int, panels: Array) -> None:
    *batch, words, width = panels.shape
    halves = panels.view(np.uint16).reshape(*batch, runs, words // runs, width, 2)
    weights = pack_array(matrices.view(np.uint16), width).reshape(*batch, runs, matrices.shape[-2] // runs, width)
    pairs = weights.shape[-2] // 2
    halves[..., 0] = weights[..., 0::2, :]
    halves[..., :pairs, :, 1] = weights[..., 1::2, :]
    halves[..., pairs:, :, 1] = 0
