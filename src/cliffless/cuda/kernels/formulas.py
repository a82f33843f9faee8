"""Formulas as Triton statements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from cliffless.cuda.kernels.writer import Kernel
from cliffless.graph.formula import BOOL, FLOAT32, INT32, INT64, DType, Formula

FLOAT16: DType = np.dtype(np.float16)
_FROM_LIBDEVICE = (
    "exp expm1 log log1p pow erf floor ceil sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh atan2"
)
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^"}
_COMPARISONS = {"equal": "==", "less": "<", "less_equal": "<="}

_ANY = {
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in (_SYMBOLS | _COMPARISONS).items()},
    "select": "tl.where({0}, {1}, {2})",
    "abs": "tl.abs({0})",
}
_DOUBLES = _ANY | {
    **{name: f"libdevice.{name}({{all}})" for name in _FROM_LIBDEVICE.split()},
    "min": "tl.minimum({all}, propagate_nan=tl.PropagateNan.ALL)",
    "max": "tl.maximum({all}, propagate_nan=tl.PropagateNan.ALL)",
    "neg": "{0} * -1.0",  # Triton's own subtracts from zero, which loses the sign of a zero
    "div": "{0} / {1}",
    "rem": "libdevice.fmod({all})",
    "sqrt": "tl.sqrt({0})",
    "round": "libdevice.rint({0})",
    "sigmoid": "1 / (1 + tl.exp(-{0}))",
    "silu": "{0} / (1 + tl.exp(-{0}))",
    "mish": "{0} * libdevice.tanh(tl.where({0} > 40, {0}, libdevice.log1p(tl.exp({0}))))",
    "gelu": "tl.where({0} < -40, -0.0, {0} * libdevice.erfc({0} * -0.7071067811865476) * 0.5)",
}
# The plain forms of the first two are approximate, and a resize takes the floor of a quotient.
_FLOATS = _DOUBLES | {
    "div": "tl.div_rn({all})",
    "sqrt": "tl.sqrt_rn({0})",
    # With e = exp(x), tanh(softplus(x)) is n / (n + 2), where n = e (e + 2).
    "mish": "{0} * tl.where({0} > 20, 1.0, tl.exp({0}) * (tl.exp({0}) + 2) / (tl.exp({0}) * (tl.exp({0}) + 2) + 2))",
}
_UNSIGNED = _ANY | {
    "min": "tl.minimum({all})",
    "max": "tl.maximum({all})",
    "neg": "-{0}",
    "not": "-{0} - 1",
    "div": "tl.where({1} == 0, 0, {0} // tl.where({1} == 0, 1, {1}))",
    "rem": "{0} % tl.where({1} == 0, 1, {1})",
    "shift_left": "tl.where({1}.to(tl.uint64) < {bits}, {0} << ({1} & {bits} - 1), 0)",
    "shift_right": "tl.where({1}.to(tl.uint64) < {bits}, {0} >> ({1} & {bits} - 1), 0)",
}
_SIGNED = _UNSIGNED | {  # dividing the least number by -1 is undefined too
    "div": "tl.where(({1} == 0) | ({1} == -1), {0} * {1}, {0} // tl.where(({1} == 0) | ({1} == -1), 1, {1}))",
    "rem": "{0} % tl.where(({1} == 0) | ({1} == -1), 1, {1})",
    "shift_right": "{0} >> tl.where({1}.to(tl.uint64) < {bits}, {1}, {bits} - 1)",
}
_BOOLS = _ANY | {
    "min": "{0} & {1}",
    "max": "{0} | {1}",
    "not": "{0} == 0",
    "less": "({0} == 0) & {1}",
    "less_equal": "({0} == 0) | {1}",
}


def type_of(dtype: DType) -> str:
    return "tl.int1" if dtype == BOOL else f"tl.{dtype.name}"


def computed_as(dtype: DType) -> DType:
    """Halves are only stored."""
    return FLOAT32 if dtype == FLOAT16 else dtype


def literal(number: float, dtype: DType, shape: str = "(1,)") -> str:
    if dtype == BOOL:
        return f"(tl.full({shape}, {int(number)}, tl.int8) != 0)"
    if dtype.kind == "f" and (number == 0 or not math.isfinite(number)):  # by its bits, to keep a zero's sign
        bits = np.array(number, dtype).view(f"i{dtype.itemsize}")
        return f"{literal(bits.item(), bits.dtype, shape)}.to({type_of(dtype)}, bitcast=True)"
    return f"tl.full({shape}, {number if dtype.kind == 'f' else int(number)!r}, {type_of(dtype)})"


def converted(value: str, source: DType, dtype: DType) -> str:
    """Converts as the CPU's kernels do."""
    if source == dtype:
        return value
    if dtype == BOOL:
        return f"({value} != 0)"
    if FLOAT16 in (source, dtype) and FLOAT32 not in (source, dtype):
        return converted(converted(value, source, FLOAT32), FLOAT32, dtype)
    if source.kind == "f" and dtype.kind != "f" and dtype not in (INT32, INT64, np.uint64):
        through = INT32 if np.can_cast(dtype, INT32) else INT64
        return converted(converted(value, source, through), through, dtype)
    return f"{value}.to({type_of(dtype)})"


def spelling(operation: str, dtype: DType) -> str:
    """A template for the operation on arguments of this type."""
    floats = _FLOATS if dtype == FLOAT32 else _DOUBLES
    return {"f": floats, "i": _SIGNED, "u": _UNSIGNED, "b": _BOOLS}[dtype.kind][operation]


def applied(operation: str, dtype: DType, *arguments: str) -> str:
    return spelling(operation, dtype).format(*arguments, all=", ".join(arguments), bits=8 * dtype.itemsize)


def compute(kernel: Kernel, formula: Formula, operands: Sequence[tuple[str, DType]]) -> str:
    """Writes the formula's statements, and returns its result's name. An operand is an expression and its type."""
    names = (f"t{number}" for number in itertools.count())

    def expression(term: Formula, arguments: list[str]) -> str:
        match term.operation:
            case "operand":
                return converted(*operands[int(term.number)], term.dtype)
            case "literal" if term.dtype == FLOAT32 and not float(term.number).is_integer():
                bits = np.array(term.number, FLOAT32).view(INT32).item()  # an argument, so that layers share kernels
                return f"{kernel.size('number', bits)}.to(tl.float32, bitcast=True)"
            case "literal":
                return literal(term.number, term.dtype)
            case "cast":
                return converted(arguments[0], term.arguments[0].dtype, term.dtype)
            case "bitcast":
                return f"{arguments[0]}.to({type_of(term.dtype)}, bitcast=True)"
        return applied(term.operation, term.arguments[-1].dtype, *arguments)

    def assign(term: Formula, arguments: list[str]) -> str:
        name = next(names)
        kernel.write(f"{name} = {expression(term, arguments)}")
        return name

    return formula.fold(assign)
