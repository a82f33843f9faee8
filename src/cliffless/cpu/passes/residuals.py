"""Makes the addition of two quantised tensors cheap, without changing a byte of its result."""

from __future__ import annotations

import itertools

import numpy as np

from cliffless.cpu.passes.dequantization import Stored, number, step_size
from cliffless.graph import formula as formulas
from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.graph.formula import FLOAT32, INT32, Array, Formula
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.recorder import constant
from cliffless.passes.rewriting import Rewriter, rewrite

_NUDGES = (0, 1, -1, 2, -2, 3, -3)  # of a factor, in units of its last place
_LARGEST_FACTOR = 8
_NEAR_TIE = 1 / 128  # in steps. Sums with such factors stay under 4096, where no way of rounding errs by as much.


def _steps_from_zero(part: Stored) -> Array:
    limits = np.iinfo(part.data.dtype)
    return np.asarray(np.arange(limits.min, limits.max + 1) - (number(part.zero) or 0), FLOAT32)


def _nudged(factor: float) -> Array:
    bits: Array = np.float32(factor).view(INT32) + np.array(_NUDGES, INT32)
    return bits.view(FLOAT32)


def _exact_factors(first: Stored, second: Stored, scale: float, zero: Value) -> tuple[float, float] | None:
    """A and B such that a A + b B rounds as (a sa + b sb) / scale does, for every pair of bytes."""
    first_scale, second_scale = step_size(first.scale), step_size(second.scale)
    if first_scale is None or second_scale is None or max(first_scale, second_scale) > _LARGEST_FACTOR * scale:
        return None
    a, b = _steps_from_zero(first), _steps_from_zero(second)
    steps = np.add.outer(a * np.float32(first_scale), b * np.float32(second_scale)) / np.float32(scale)
    rows, columns = np.nonzero(np.abs(steps - np.rint(steps)) > 0.5 - _NEAR_TIE)
    limits = np.iinfo(zero.dtype)
    origin = number(zero) or 0

    def rounded(near_ties: Array) -> Array:
        return np.asarray(np.rint(near_ties).clip(limits.min - origin, limits.max - origin))

    wanted = rounded(steps[rows, columns])
    a, b = a[rows], b[columns]
    for first_factor, second_factor in itertools.product(_nudged(first_scale / scale), _nudged(second_scale / scale)):
        if np.array_equal(rounded(a * first_factor + b * second_factor), wanted):
            return float(first_factor), float(second_factor)
    return None


def steps_of_sum(builder: Builder, first: Stored, second: Stored, scale: float, zero: Value) -> Value | None:
    """The sum of two dequantised tensors of bytes in steps of `scale`, if it can do without the division."""
    parts = first, second
    if not all(part.is_bytes and part.scale.dtype == FLOAT32 and number(part.zero) is not None for part in parts):
        return None
    factors = _exact_factors(first, second, scale, zero)
    if factors is None:
        return None
    scales = [constant(factor, FLOAT32) for factor in factors]
    return builder.add(*(builder.dequantize(part.data, size, part.zero) for part, size in zip(parts, scales)))


def _operand_numbers(formula: Formula) -> list[int]:
    return sorted(int(term.number) for term in formula.terms() if term.operation == "operand")


def _map_of(builder: Builder, formula: Formula, inputs: list[Value], like: Value) -> Value:
    """A map that takes only those of the inputs that its formula reads."""
    used = _operand_numbers(formula)
    renumbered = [formulas.operand(used.index(i) if i in used else 0, value.dtype) for i, value in enumerate(inputs)]
    return builder.emit(p.Map(formula.substitute(renumbered)), [inputs[i] for i in used], like.shape, formula.dtype)


def _is_sums(builder: Rewriter, value: Value) -> bool:
    node = builder.producer(value)
    is_product = node is not None and isinstance(node.primitive, p.MatMul | p.Convolution)
    return is_product and value.dtype == INT32 and builder.reads[value] == 1


def _requantization(formula: Formula, inputs: list[Value], sums: Value) -> Formula | None:
    """The first term that makes bytes of these sums and of constants alone."""
    for term in formula.terms():
        if term.dtype not in (np.int8, np.uint8):
            continue
        if [inputs[i] for i in _operand_numbers(term) if inputs[i].constant is None] == [sums]:
            return term
    return None


def requantize_shortcuts(graph: Graph) -> Graph:
    """Where a map joins two integer products, the earlier one stores its bytes rather than its int32 sums."""
    order = {value: position for position, node in enumerate(graph.nodes) for value in node.outputs}

    def split(builder: Rewriter, node: Node) -> Value | None:
        if not isinstance(node.primitive, p.Map):
            return None
        inputs = list(node.inputs)
        products = [value for value in inputs if value.shape == node.output.shape and _is_sums(builder, value)]
        formula = node.primitive.formula
        for sums in sorted(products, key=order.__getitem__)[:-1]:
            if (term := _requantization(formula, inputs, sums)) is not None:
                inputs.append(_map_of(builder, term, inputs, sums))
                formula = formula.replaced(term, formulas.operand(len(inputs) - 1, term.dtype))
        if formula is node.primitive.formula:
            return None
        return _map_of(builder, formula, inputs, node.output)

    return rewrite(graph, split)
