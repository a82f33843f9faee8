"""Elementwise arithmetic as data: what a map computes, and what a kernel does before it stores."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
T = TypeVar("T")

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
# Opaque bits, which `graph.bfloats` converts. NumPy has no such type, and ml_dtypes takes a second to import.
BFLOAT16: DType = np.dtype("V2")

# Each operation's arity, and the NumPy kinds that it takes. Only `cast` computes on float16 and bfloat16.
# Integer `div` and `rem` truncate, and give 0 for a zero divisor. `round` is half to even. `min` and `max`
# propagate NaN. A shift by the type's width or more gives 0, or -1 for `shift_right` of a negative number.
OPERATIONS: dict[str, tuple[int, str]] = {
    name: (arity, kinds)
    for names, arity, kinds in [
        ("sqrt exp log tanh erf sigmoid silu mish gelu floor ceil round", 1, "f"),
        ("sin cos tan asin acos atan sinh cosh asinh acosh atanh log1p expm1", 1, "f"),
        ("neg abs", 1, "fiu"),
        ("not", 1, "biu"),
        ("pow atan2", 2, "f"),
        ("add sub mul div rem", 2, "fiu"),
        ("min max equal less less_equal", 2, "bfiu"),
        ("and or xor", 2, "biu"),
        ("shift_left shift_right", 2, "iu"),
        ("select", 3, "bfiu"),
    ]
    for name in names.split()
}
COMPARISONS = ("equal", "less", "less_equal")


class Formula:
    """One operation on other formulas. Equal formulas are one object, so `is` compares them.

    Besides `OPERATIONS` there are `cast` and `bitcast`, and the leaves: `operand`, whose `number`
    says which, and `literal`, whose `number` is its value.
    """

    __slots__ = ("__weakref__", "arguments", "dtype", "number", "operation")
    _known: ClassVar[WeakValueDictionary[tuple[object, ...], Formula]] = WeakValueDictionary()
    operation: str
    arguments: tuple[Formula, ...]
    dtype: DType
    number: int | float

    def __new__(cls, operation: str, arguments: tuple[Formula, ...], dtype: DType, number: float = 0) -> Formula:
        key = (operation, arguments, dtype, repr(number))  # repr tells -0.0 from 0.0, and matches NaN
        formula = cls._known.get(key)
        if formula is None:
            formula = cls._known[key] = super().__new__(cls)
            formula.operation, formula.arguments, formula.dtype, formula.number = operation, arguments, dtype, number
        return formula

    def terms(self) -> list[Formula]:
        """Every distinct part, each after its arguments."""
        seen: dict[Formula, None] = {}

        def visit(term: Formula) -> None:
            if term not in seen:
                for argument in term.arguments:
                    visit(argument)
                seen[term] = None

        visit(self)
        return list(seen)

    def fold(self, compute: Callable[[Formula, list[T]], T]) -> T:
        """Calls `compute` once on each part, with the results for that part's arguments."""
        results: dict[Formula, T] = {}
        for term in self.terms():
            results[term] = compute(term, [results[argument] for argument in term.arguments])
        return results[self]

    def with_arguments(self, arguments: Sequence[Formula]) -> Formula:
        return Formula(self.operation, tuple(arguments), self.dtype, self.number)

    def substitute(self, operands: Sequence[Formula]) -> Formula:
        def replace(term: Formula, arguments: list[Formula]) -> Formula:
            return operands[int(term.number)] if term.operation == "operand" else term.with_arguments(arguments)

        return self.fold(replace)

    def replaced(self, old: Formula, new: Formula) -> Formula:
        return self.fold(lambda term, arguments: new if term is old else term.with_arguments(arguments))

    def __repr__(self) -> str:
        names: dict[Formula, str] = {}
        lines: list[str] = []
        for term in self.terms():
            if not term.arguments:
                names[term] = f"x{term.number}" if term.operation == "operand" else f"{term.number:g}"
                continue
            names[term] = f"t{len(lines)}"
            operation = type_name(term.dtype) if term.operation == "cast" else term.operation
            lines.append(f"{names[term]}={operation}({', '.join(names[part] for part in term.arguments)})")
        return "; ".join(lines) or names[self]


def type_name(dtype: DType) -> str:
    return "bfloat16" if dtype == BFLOAT16 else dtype.name


def operand(index: int, dtype: DType) -> Formula:
    return Formula("operand", (), dtype, index)


def literal(number: float, dtype: DTypeLike) -> Formula:
    return Formula("literal", (), np.dtype(dtype), np.array(number).astype(dtype).item())


def apply(operation: str, *arguments: Formula) -> Formula:
    return Formula(operation, arguments, BOOL if operation in COMPARISONS else arguments[-1].dtype)


def cast(argument: Formula, dtype: DTypeLike) -> Formula:
    return argument if argument.dtype == dtype else Formula("cast", (argument,), np.dtype(dtype))
