"""Formulas as vector instructions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from cliffless.codegen import bfloats, doubles, halves, integers, mathematics, trigonometry
from cliffless.codegen.function import Function, Variable
from cliffless.codegen.registers import Register
from cliffless.graph.formula import BFLOAT16, DType, Formula, literal

# Each function of the C library that has a vector form for float32, with about how many instructions that takes.
_VECTORISED: dict[str, tuple[Callable[..., Register], int]] = {
    "exp": (mathematics.exp, 12),
    "expm1": (mathematics.expm1, 18),
    "log": (mathematics.log, 20),
    "log1p": (mathematics.log1p, 30),
    "pow": (mathematics.power, 80),
    "erf": (mathematics.erf, 18),
    "sinh": (mathematics.sinh, 45),
    "cosh": (mathematics.cosh, 20),
    "tanh": (mathematics.tanh, 18),
    "asinh": (mathematics.asinh, 50),
    "acosh": (mathematics.acosh, 45),
    "atanh": (mathematics.atanh, 40),
    "sin": (trigonometry.sin, 32),
    "cos": (trigonometry.cos, 32),
    "tan": (trigonometry.tan, 64),
    "asin": (trigonometry.asin, 40),
    "acos": (trigonometry.acos, 40),
    "atan": (trigonometry.atan, 25),
    "atan2": (trigonometry.atan2, 30),
}
_VECTORISED_DOUBLES = {"sin": doubles.sin, "cos": doubles.cos, "tanh": doubles.tanh}
_ACTIVATIONS = {"sigmoid": 12, "silu": 12, "mish": 16, "gelu": 16}
_LONG = {name: cost for name, (_, cost) in _VECTORISED.items()} | _ACTIVATIONS | {"div": 4, "sqrt": 6}


def calls_library(term: Formula) -> bool:
    """Whether this one operation is a call to the C library for each element."""
    if term.operation == "rem":
        return term.dtype.kind == "f"
    is_function = term.operation in _VECTORISED or term.operation in _ACTIVATIONS
    return term.dtype == np.float64 and is_function and term.operation not in _VECTORISED_DOUBLES


def lane_bytes(term: Formula) -> int:
    """How wide a lane this one operation works in. Narrow integers are divided as floats."""
    needs_floats = term.dtype.kind == "f" or term.dtype == BFLOAT16 or term.operation in ("div", "rem")
    return max(term.dtype.itemsize, 4 if needs_floats else 1)


def instructions(formula: Formula) -> int:
    """About how many vector instructions the formula takes."""
    terms = [term for term in formula.terms() if term.arguments]
    return sum(100 if calls_library(term) else _LONG.get(term.operation, 1) for term in terms)


def _function(name: str, x: Register, *others: Register) -> Register:
    if x.dtype == np.float32:
        return _VECTORISED[name][0](x, *others)
    return _VECTORISED_DOUBLES[name](x) if name in _VECTORISED_DOUBLES else mathematics.library(name, x, *others)


def convert(x: Register, dtype: DType) -> Register:
    if x.dtype == dtype:
        return x
    if x.dtype == np.float16:
        x = halves.widen(x)
    elif x.dtype == BFLOAT16:
        x = bfloats.widen(x)
    if dtype == BFLOAT16:
        return bfloats.narrow(x.to(np.float32))
    return halves.narrow(x.to(np.float32)) if dtype == np.float16 else x.to(dtype)


def _divide(a: Register, b: Register) -> Register:
    if a.dtype.kind == "f":
        return a / b
    traps = b.equals(0) | b.equals(-1) if a.dtype.kind == "i" else b.equals(0)
    divisor = traps.select(1, b)
    if a.lanes == 1 or a.dtype.itemsize == 8:
        return traps.select(a * b, a / divisor)
    # Only floats divide in vectors. With this many spare bits, rounding never carries a quotient to the next integer.
    real = np.float32 if a.dtype.itemsize <= 2 else np.float64
    return traps.select(a * b, (a.to(real) / divisor.to(real)).to(a.dtype))


def _power(x: Register, y: Register) -> Register:
    """Squares and cubes are products, even where the exponent is fed."""
    is_square = y.equals(2)
    is_other = ~(is_square | y.equals(3))
    result = Variable(is_square.select(x * x, x * x * x))
    with x.function.when(is_other.any()):
        result.value = is_other.select(_function("pow", x, y), result.value)
    return result.value


def _remainder(a: Register, b: Register) -> Register:
    return mathematics.library("fmod", a, b) if a.dtype.kind == "f" else b.equals(0).select(0, a - _divide(a, b) * b)


def _shift(move: Callable[[Register, Register], Register], a: Register, b: Register) -> Register:
    bits = a.dtype.itemsize * 8
    fits = b.within(bits)
    return fits.select(move(a, b & bits - 1), move(move(a, a.like(bits - 1)), a.like(1)))


def extreme(name: str, a: Register, b: Register) -> Register:
    """`min` or `max`, which is NaN if either side is."""
    result = a.at_most(b) if name == "min" else a.at_least(b)
    return b.equals(b).select(result, b) if a.dtype.kind == "f" else result


_OPERATIONS: dict[str, Callable[..., Register]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "xor")},
    **{name: partial(_function, name) for name in _VECTORISED},
    **{name: operator.methodcaller("intrinsic", name) for name in ("sqrt", "floor", "ceil")},
    **{name: partial(extreme, name) for name in ("min", "max")},
    "round": lambda x: x.intrinsic("roundeven"),
    "abs": lambda x: x.intrinsic("fabs") if x.dtype.kind == "f" else (x < 0).select(-x, x),
    "sigmoid": lambda x: 1 / mathematics.one_plus_exp_of_minus(x),
    "silu": lambda x: x / mathematics.one_plus_exp_of_minus(x),
    "mish": lambda x: x * mathematics.tanh_of_softplus(x),
    "gelu": mathematics.gelu,
    "pow": _power,
    "div": _divide,
    "rem": _remainder,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shift_left": partial(_shift, operator.lshift),
    "shift_right": partial(_shift, operator.rshift),
    "equal": Register.equals,
    "less": operator.lt,
    "less_equal": operator.le,
    "select": Register.select,
}


def _cannot_add_nan(term: Formula, beside: Formula) -> bool:
    """Whether `term` is NaN only where `beside` is, so that a bare min or max instruction will do."""
    if term.operation == "literal":
        return not math.isnan(term.number)
    factors = [part for part in term.arguments if part is not beside]
    scaled = term.operation == "mul" and len(factors) == 1 and factors[0].operation == "literal"
    return scaled and 0 < abs(factors[0].number) < math.inf


def _saturation(cast: Formula) -> tuple[Formula, int] | None:
    """(steps, zero point), if this is a cast to bytes of steps + zero point, clamped to their range."""
    if cast.dtype.kind not in "iu" or cast.dtype.itemsize != 1:
        return None
    term, limits, numbers = cast.arguments[0], np.iinfo(cast.dtype), []
    for operation in ("min", "max", "add"):
        if term.operation != operation or term.arguments[1].operation != "literal":
            return None
        numbers.append(term.arguments[1].number)
        term = term.arguments[0]
    high, low, zero = numbers
    return (term, int(zero)) if (low, high) == (limits.min, limits.max) and low <= zero <= high else None


def _clamped_steps(difference: Formula) -> tuple[Formula, int, int] | None:
    """(steps, low, high), if this takes the zero point off bytes that were just saturated, as a dequantisation does."""
    widened, zero = difference.arguments
    if widened.operation != "cast" or widened.dtype != np.int32 or widened.arguments[0].operation != "cast":
        return None
    found = _saturation(widened.arguments[0])
    if not found or found[0].dtype != np.int32 or zero is not literal(found[1], np.int32):
        return None
    limits = np.iinfo(widened.arguments[0].dtype)
    return found[0], limits.min - found[1], limits.max - found[1]


def compute(code: Function, formula: Formula, operands: Sequence[Register], lanes: int) -> Register:
    known: dict[Formula, Register] = {}  # some terms skip their arguments, which LLVM then drops

    def emit(term: Formula, arguments: list[Register]) -> Register:
        known.update(zip(term.arguments, arguments))
        match term.operation:
            case "operand":
                return operands[int(term.number)]
            case "literal":
                return code.constant(term.number, term.dtype, lanes)
            case "cast" if term.dtype == np.int32 and term.arguments[0].operation == "round":
                return integers.nearest_int32(known[term.arguments[0].arguments[0]])
            case "cast" if (found := _saturation(term)) and integers.packs_to_bytes(known[found[0]]):
                return integers.saturated_bytes(known[found[0]], found[1], term.dtype)
            case "cast":
                return convert(arguments[0], term.dtype)
            case "sub" if clamped := _clamped_steps(term):
                steps, low, high = clamped
                return known[steps].at_least(low).at_most(high)
            case "bitcast":
                return arguments[0].bitcast(term.dtype)
            case "min" | "max":
                for x, bound in (0, 1), (1, 0):
                    if _cannot_add_nan(term.arguments[bound], term.arguments[x]):
                        limit = arguments[x].at_most if term.operation == "min" else arguments[x].at_least
                        return limit(arguments[bound])
        return _OPERATIONS[term.operation](*arguments)

    return formula.fold(emit)
