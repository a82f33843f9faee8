"""Follows sizes through float arithmetic, as in floor(float(height) * 2.0), so that they stay symbolic.

Only steps that float32 takes without rounding are followed, and then one division.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.evaluate import evaluate
from cliffless.graph.folding import MOST_SYMBOLIC_ELEMENTS, elements, truncating_divide
from cliffless.graph.formula import Array
from cliffless.graph.model import Value
from cliffless.graph.sizes import Dim, Size

_SHORT = 1024  # a fraction of smaller numbers multiplies any likely size exactly


@dataclass(frozen=True)
class Ratio:
    numerator: Dim
    denominator: Dim = 1  # positive

    @property
    def is_exact(self) -> bool:
        """Whether a float holds it without rounding."""
        return isinstance(self.denominator, int) and self.denominator.bit_count() == 1


def _reduced(numerator: Dim, denominator: Dim) -> Ratio:
    whole = sizes.exact_quotient(numerator, denominator)
    return Ratio(numerator, denominator) if whole is None else Ratio(whole)


def _from_float(number: float) -> Ratio | None:
    if not math.isfinite(number):
        return None
    numerator, denominator = number.as_integer_ratio()
    is_short = abs(numerator) < (_SHORT if denominator > 1 else 2**24) and denominator <= _SHORT
    return Ratio(numerator, denominator) if is_short else None


class Ratios:
    """For small float tensors that come from sizes: each element as a `Ratio`, or None where it is not known."""

    def __init__(self, is_size: Callable[[Dim], bool]):
        self._is_size = is_size
        self._known: dict[Value, Array] = {}

    def constant_element(self, value: Value, index: int) -> float | None:
        ratio = self._known[value].flat[index] if value in self._known else None
        if ratio is None or not ratio.is_exact or isinstance(ratio.numerator, Size):
            return None
        return float(ratio.numerator / ratio.denominator)

    def follow(self, primitive: p.Primitive, inputs: Sequence[Value], output: Value) -> list[Dim] | None:
        """Notes a float output's elements. Gives those of an integer output, if they are all known."""
        starts = output.dtype.kind == "f" and isinstance(primitive, p.Map) and inputs[0].symbolic is not None
        if not starts and not any(value in self._known for value in inputs):
            return None
        shape = tuple(dim for dim in output.shape if isinstance(dim, int))
        if len(shape) < output.rank or math.prod(shape) > MOST_SYMBOLIC_ELEMENTS:
            return None
        arrays = [array for value in inputs if (array := self._elements(value)) is not None]
        if len(arrays) < len(inputs) or output.dtype == np.float16:
            return None
        match primitive:
            case p.Map(formula) if len(formula.arguments) == len(inputs):
                columns = zip(*(np.broadcast_to(array, shape).flat for array in arrays))
                results = [None if None in column else self._compute(formula.operation, *column) for column in columns]
            case p.Reshape() | p.Concat() | p.Broadcast():
                results = list(evaluate(primitive, arrays, shape, np.dtype(object), sizes.nominal).flat)
            case p.Slice(first, steps) if not any(isinstance(dim, Size) for dim in first + steps):
                results = list(evaluate(primitive, arrays, shape, np.dtype(object), sizes.nominal).flat)
            case _:
                return None
        if output.dtype.kind == "f":
            self._known[output] = np.array(results, object).reshape(shape)
        elif output.dtype.kind == "i" and output.dtype.itemsize >= 4 and None not in results:
            return [truncating_divide(each.numerator, each.denominator, self._is_size) for each in results if each]
        return None

    def _elements(self, value: Value) -> Array | None:
        if value in self._known:
            return self._known[value]
        if (dims := elements(value)) is not None:
            return np.array([Ratio(dim) for dim in dims.flat], object).reshape(dims.shape)
        if value.constant is not None and value.dtype.kind == "f" and value.constant.size <= MOST_SYMBOLIC_ELEMENTS:
            return np.array([_from_float(float(n)) for n in value.constant.flat], object).reshape(value.constant.shape)
        return None

    def _compute(self, operation: str, *arguments: Ratio) -> Ratio | None:
        a, b = arguments[0], arguments[-1]
        match operation:
            case "cast":
                return a
            case "floor":
                return Ratio(a.numerator // a.denominator)
            case "ceil":
                return Ratio(sizes.ceil_divide(a.numerator, a.denominator))
            case _ if not (a.is_exact and b.is_exact):
                return None
            case "add" | "sub":
                second = b.numerator * a.denominator * (1 if operation == "add" else -1)
                return _reduced(a.numerator * b.denominator + second, a.denominator * b.denominator)
            case "mul":
                return _reduced(a.numerator * b.numerator, a.denominator * b.denominator)
            case "div" if b.numerator != 0 and self._is_size(b.numerator):
                return _reduced(a.numerator * b.denominator, a.denominator * b.numerator)
        return None
