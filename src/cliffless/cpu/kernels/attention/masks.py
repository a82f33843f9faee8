"""Finds the keys that a mask hides from a whole block of queries, so that they can be skipped.

It reads the mask itself, so causal masks, sliding windows and padding all count, however a model spells them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cliffless.codegen.function import Variable
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels import arithmetic
from cliffless.cpu.kernels.attention.pieces import halved
from cliffless.cpu.kernels.epilogue import Matrix
from cliffless.cpu.kernels.tensors.elementwise import load_operand
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import formula as formulas
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import BOOL, Formula
from cliffless.plan.views import View

# A score below the first has a weight of exactly 0, if its row has any score above the second.
HIDDEN_BELOW, SEEN_ABOVE = -1e9 * 0.99, -1e8
_NEVER = formulas.literal(False, BOOL)


def _numbers(formula: Formula) -> set[int]:
    return {int(term.number) for term in formula.terms() if term.operation == "operand"}


class Operands(NamedTuple):
    """The operands of an attention's formulas, each at a block's first row."""

    kernel: Kernel
    placed: Sequence[tuple[View, Matrix]]

    def apply(self, formula: Formula, x: Register, row: Register, column: Register, count: Index | None) -> Register:
        kernel = self.kernel
        vectors = [x]
        used = _numbers(formula)
        for number, (view, matrix) in enumerate(self.placed, 1):
            place = matrix.moved(row, 0).pointer + column * kernel.size(view.strides[-1])
            vectors.append(load_operand(kernel, place, view.strides[-1], x.lanes, count) if number in used else x)
        return arithmetic.compute(kernel, formula, vectors, x.lanes)


def hiding_rule(attention: p.Attention) -> Formula | None:
    """A formula of the operands alone that holds where a key gets no weight, if there is one."""
    rule = _hidden(attention.scores)
    return rule if _numbers(rule) and _keeps_zero(attention.weights) else None


def _hidden(score: Formula) -> Formula:
    if score.operation == "literal":
        return formulas.literal(score.number < HIDDEN_BELOW, BOOL)
    if 0 not in _numbers(score):
        return formulas.apply("less", score, formulas.literal(HIDDEN_BELOW, score.dtype))
    match score.operation, score.arguments:
        case "add", (first, second):
            return _either(_hidden(first), _hidden(second))
        case "max", (inner, floor) if floor.operation == "literal" and floor.number < HIDDEN_BELOW:
            return _hidden(inner)
        case "select", (condition, if_true, if_false) if 0 not in _numbers(condition):
            sides = _hidden(if_true), _hidden(if_false)
            return sides[0] if sides[0] is sides[1] else formulas.apply("select", condition, *sides)
    return _NEVER


def _either(first: Formula, second: Formula) -> Formula:
    return second if first is _NEVER else first if second is _NEVER else formulas.apply("or", first, second)


def _keeps_zero(weight: Formula) -> bool:
    """Whether what follows the softmax leaves a weight of 0 as it is."""
    match weight.operation:
        case "operand" | "literal":
            return weight.number == 0
        case "mul" | "cast":
            return any(map(_keeps_zero, weight.arguments))
        case "select":
            return all(map(_keeps_zero, weight.arguments[1:]))
    return False


class Search:
    """Looks inwards from both ends of a block's keys for those that some row sees."""

    def __init__(self, operands: Operands, rule: Formula, rows: Register, keys: Index, lanes: int):
        self._kernel = kernel = operands.kernel
        self._operands = operands
        self._rule = rule
        self._keys = keys
        self._lanes = lanes
        row_strides = [operands.placed[number - 1][0].strides[-2] for number in sorted(_numbers(rule))]
        rows_are_alike = sizes.product(sizes.equal(stride, 0) for stride in row_strides)
        self._rows = (kernel.index(kernel.size(rows_are_alike)) > 0).select(1, rows)

    def end(self) -> Register:
        """The position after the last key that is seen, or 0."""
        kernel = self._kernel
        column = Variable(kernel.index((self._keys + (self._lanes - 1)) // self._lanes * self._lanes))
        end = Variable(kernel.index(0))
        with kernel.forever():
            kernel.leave_if((end.value > 0) | column.value.equals(0))
            column.value -= self._lanes
            seen = Variable(kernel.index(0))
            rest = self._keys - column.value
            for is_whole in kernel.either(rest >= self._lanes):
                seen.value = self._last_seen(column.value, None if is_whole else rest)
            end.value = (seen.value > 0).select(column.value + seen.value, 0)
        return end.value

    def start(self, end: Register, multiple: int) -> Register:
        """The last multiple before which no key is seen."""
        kernel = self._kernel
        column = Variable(kernel.index(0))
        with kernel.forever():
            kernel.leave_if(column.value + self._lanes >= end)
            kernel.leave_if(self._last_seen(column.value, None) > 0)
            column.value += self._lanes
        return column.value // multiple * multiple

    def _last_seen(self, column: Register, count: Index | None) -> Register:
        """Of one vector of keys, the number of the last that any row sees, counted from 1, or 0."""
        kernel = self._kernel
        numbers = kernel.vector(range(1, self._lanes + 1), np.int32)
        seen = Variable(numbers.like(0))
        with kernel.loop(0, self._rows) as row:
            seen.value = self._operands.apply(self._rule, numbers, row, column, count).select(seen.value, numbers)
        real = seen.value if count is None else (numbers <= kernel.index(count).to(np.int32)).select(seen.value, 0)
        return halved(real, Register.at_least).to(np.int64)
