"""Winograd's minimal filters along one axis: outputs = A ((G taps) * (B inputs)).

A stride splits the taps and the inputs into phases, each an ordinary filter with Toom-Cook matrices of its own.
A long phase is the sum of several short ones.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from cliffless.codegen.registers import Register
from cliffless.graph.formula import Array

# The finite points for each number of products. Opposite points share work, and these, all exact in binary,
# give about a third of the error of the usual 0, 1, -1, 2, -2. More than six products would lose too many digits.
_POINTS = {3: (0, 1), 4: (0, 1, -1), 5: (0, 1, -1, 0.5), 6: (0, 0.625, -0.625, 1.5, -1.5)}
_MOST_PRODUCTS = max(_POINTS)
_WHOLE_POINTS = (0, 1, -1, 2, -2)  # for integers, where nothing is rounded
_MOST_TAPS = 16  # since a transform holds all of its pixels at once


@dataclass(frozen=True)
class Filter:
    inputs: Array  # B: products by input pixels
    weights: Array  # G: distinct weights by taps
    weight_of: tuple[int, ...]  # for each product, its row of G
    outputs: Array  # A: output pixels by products
    gain: int = 1  # the outputs come out this many times too large, so that the matrices hold whole numbers


def _toom_cook(outputs: int, taps: int, whole: bool) -> Filter:
    if taps == 1:
        return Filter(np.eye(outputs), np.ones((1, 1)), (0,) * outputs, np.eye(outputs))
    if outputs == 1:
        return Filter(np.eye(taps), np.eye(taps), tuple(range(taps)), np.ones((1, taps)))
    count = outputs + taps - 1
    points = np.array(_WHOLE_POINTS[: count - 1] if whole else _POINTS[count], float)

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    inputs = np.linalg.inv(evaluation(count)).T
    inputs[np.abs(inputs) < 1e-9] = 0
    scales = np.array([[row[np.flatnonzero(row)[-1]]] for row in inputs])
    # The fractions go to the weights, where they are free, or else to the outputs, which have bits to spare.
    weights = evaluation(taps) * (1 if whole else scales)
    results = (evaluation(outputs) * (scales if whole else 1)).T
    return Filter((inputs / scales).round(10), weights, tuple(range(count)), results)


def _pieces(outputs: int, taps: int, stride: int) -> list[Array]:
    """The taps of each phase, in the fewest runs that are short enough."""
    phases = [np.arange(phase, taps, stride) for phase in range(stride)]
    longest = _MOST_PRODUCTS - outputs + 1
    return [piece for phase in phases for piece in np.array_split(phase, -(-len(phase) // longest))]


@cache
def minimal_filter(outputs: int, taps: int, stride: int, whole: bool = False) -> Filter | None:
    """None for a very long filter, or a stride that skips pixels."""
    if taps > _MOST_TAPS or stride > taps:
        return None
    inputs = []
    results = []
    weight_of = []
    weights: list[Array] = []
    for piece in _pieces(outputs, taps, stride):
        part = _toom_cook(outputs, len(piece), whole)
        weight_of += [row + sum(map(len, weights)) for row in part.weight_of]
        pixels = np.eye((outputs - 1) * stride + taps)[piece[0] :: stride]
        inputs.append(part.inputs @ pixels[: outputs + len(piece) - 1])
        weights.append(part.weights @ np.eye(taps)[piece])
        results.append(part.outputs)
    combining = np.hstack(results)
    gain = 1
    if whole:
        gain = math.lcm(*(Fraction(number).limit_denominator().denominator for number in combining.flat))
        combining = (combining * gain).round()
    return Filter(np.vstack(inputs), np.vstack(weights), tuple(weight_of), combining, gain)


def growth(*matrices: Array) -> int:
    """The most by which these transforms, one for each axis, can enlarge a number."""
    return math.ceil(math.prod(np.abs(matrix).sum(1).max() for matrix in matrices))


def noise_gain(part: Filter) -> float:
    """The variance that rounding its transformed operands gives an output, over that of a direct sum's rounding."""
    input_variances = np.square(part.inputs).sum(1)
    weight_variances = np.square(part.weights).sum(1)[list(part.weight_of)]
    taps = part.weights.shape[1]
    return float((np.square(part.outputs) @ (input_variances * weight_variances)).mean() / taps)


def without_gain(scaled: Register, gain: int) -> Register:
    """Divides int32 exactly, even if it has wrapped around, as long as the quotient times `gain & -gain` would not."""
    twos = gain & -gain
    inverse = pow(gain // twos, -1, 2**32)  # of the odd part, modulo the word
    return scaled if gain == 1 else (scaled * inverse) >> (twos.bit_length() - 1)


def _add(total: Register, factor: float, term: Register) -> Register:
    if factor == 1:
        return total + term
    return total - term if factor == -1 else term.multiply_add(factor, total)


def _weighted_sum(factors: Array, terms: Sequence[Register]) -> Register:
    first, *others = sorted(map(int, np.flatnonzero(factors)), key=lambda index: factors[index] != 1)
    total = terms[first] if factors[first] == 1 else terms[first] * float(factors[first])
    for index in others:
        total = _add(total, float(factors[index]), terms[index])
    return total


def _mirrored(first: Array, second: Array) -> bool:
    """Whether the two differ only in some of their signs, as those of opposite points do."""
    signs = first * second
    return bool(np.allclose(np.abs(first), np.abs(second)) and (signs > 0).any() and (signs < 0).any())


def transform_inputs(matrix: Array, pixels: Sequence[Register]) -> list[Register]:
    """Mirrored rows are the sum and the difference of the same two halves."""
    results: list[Register] = []
    while len(results) < len(matrix):
        row, *later = matrix[len(results) :]
        if later and _mirrored(row, later[0]):
            even = np.where(row * later[0] > 0, row, 0)
            odd = np.where(row * later[0] < 0, row, 0)
            scale = float(odd[np.flatnonzero(odd)[-1]])
            halves = _weighted_sum(even, pixels), _weighted_sum(odd / scale, pixels)
            results += [_add(halves[0], sign * scale, halves[1]) for sign in (1, -1)]
        else:
            results.append(_weighted_sum(row, pixels))
    return results


def transform_outputs(matrix: Array, products: Sequence[Register]) -> list[Register]:
    """Mirrored columns are replaced by their sum and their difference, of which each row needs one."""
    matrix = matrix.copy()
    terms = list(products)
    for index in range(len(terms) - 1):
        first, second = matrix[:, index].copy(), matrix[:, index + 1].copy()
        if _mirrored(first, second):
            matrix[:, index], matrix[:, index + 1] = (first + second) / 2, (first - second) / 2
            terms[index : index + 2] = terms[index] + terms[index + 1], terms[index] - terms[index + 1]
    return [_weighted_sum(row, terms) for row in matrix]
