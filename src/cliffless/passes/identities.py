"""Cheaper forms of common formulas, which agree with the originals to within rounding."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

from cliffless.graph.formula import Formula, apply, literal


def _is(term: Formula, number: float) -> bool:
    return term.operation == "literal" and term.number == number


def _orders(term: Formula) -> list[tuple[Formula, ...]]:
    return [term.arguments, term.arguments[::-1]]


def _is_softplus(term: Formula, x: Formula) -> bool:
    power, one, zero = apply("exp", x), literal(1, x.dtype), literal(0, x.dtype)
    naive = [apply("log", apply("add", *pair)) for pair in ((power, one), (one, power))] + [apply("log1p", power)]
    small = apply("exp", apply("neg", apply("abs", x)))
    tails = [apply("log1p", small), *(apply("log", apply("add", *pair)) for pair in ((small, one), (one, small)))]
    stable = [
        apply("add", *pair) for tail in tails for pair in ((apply("max", x, zero), tail), (tail, apply("max", x, zero)))
    ]
    return term in naive or term in stable


def _scaled(term: Formula, factor: float) -> Formula | None:
    """x, if the term is x times about `factor`. Exporters round such constants in several ways."""
    if term.operation == "div":
        pairs, factor = [term.arguments], 1 / factor
    else:
        pairs = _orders(term) if term.operation == "mul" else []
    return next(
        (x for x, c in pairs if c.operation == "literal" and math.isclose(c.number, factor, rel_tol=2e-7)), None
    )


def _gelu(term: Formula) -> Formula | None:
    """x * (1 + erf(x / sqrt(2))) / 2, with its three factors in any order."""
    for product, last in _orders(term):
        if product.operation != "mul":
            continue
        for x, gate, half in itertools.permutations((*product.arguments, last)):
            if _is(half, 0.5) and gate.operation == "add":
                for one, curve in _orders(gate):
                    if _is(one, 1) and curve.operation == "erf" and _scaled(curve.arguments[0], math.sqrt(0.5)) is x:
                        return apply("gelu", x)
    return None


def _gates(term: Formula) -> Formula:
    """x * sigmoid(x) and x * tanh(softplus(x)) need one exponential and one division, and GELU needs no erf."""
    if found := _gelu(term):
        return found
    for x, gate in _orders(term):
        if gate is apply("sigmoid", x):
            return apply("silu", x)
        if gate.operation == "tanh" and _is_softplus(gate.arguments[0], x):
            return apply("mish", x)
    return next((x for x, factor in _orders(term) if _is(factor, 1)), term)


def _leaky(term: Formula) -> Formula:
    """x if x > 0, else x * slope, is the greater of the two where 0 < slope <= 1."""
    test, if_true, if_false = term.arguments
    if test.operation not in ("less", "less_equal"):
        return term
    low, high = test.arguments
    x, below, above = (low, if_true, if_false) if _is(high, 0) else (high, if_false, if_true)
    if above is x and (_is(high, 0) or _is(low, 0)) and below.operation == "mul":
        for scaled, slope in _orders(below):
            if scaled is x and slope.operation == "literal" and 0 < slope.number <= 1:
                return apply("max", x, below)
    return term


def _reciprocal(term: Formula) -> Formula:
    x, divisor = term.arguments
    exact = divisor.operation == "literal" and abs(math.frexp(divisor.number)[0]) == 0.5
    return (
        apply("mul", x, literal(1 / divisor.number, x.dtype)) if exact and 1e-30 < abs(divisor.number) < 1e30 else term
    )


def _small_power(term: Formula) -> Formula:
    x, exponent = term.arguments
    square = apply("mul", x, x)
    forms = {1: x, 2: square, 3: apply("mul", square, x), 4: apply("mul", square, square)}
    return next((form for number, form in forms.items() if _is(exponent, number)), term)


_RULES: dict[str, Callable[[Formula], Formula]] = {
    "mul": _gates,
    "select": _leaky,
    "div": _reciprocal,
    "pow": _small_power,
}


def cheapen(formula: Formula) -> Formula:
    def visit(term: Formula, arguments: list[Formula]) -> Formula:
        term = term.with_arguments(arguments)
        if term.dtype.kind != "f" or term.operation not in _RULES:
            return term
        result = _RULES[term.operation](term)
        return _gates(result) if term.operation == "div" and result.operation == "mul" else result

    return formula.fold(visit)
