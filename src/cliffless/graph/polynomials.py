"""How a symbolic size is held: its canonical form, its arithmetic and its bounds. Others use it through `sizes`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable
from operator import attrgetter
from typing import TypeAlias
from weakref import WeakValueDictionary

from cliffless.errors import ModelError

LARGEST_AXIS = 2**48
INT64_MAX = 2**63 - 1
_MOST_TERMS = 64  # larger products stay unexpanded, which keeps simplification cheap
_MOST_FACTORS = 64
MOST_DEPTH = 160  # of operations within operations, which those who read sizes follow by recursion
_serials = itertools.count()


class Atom:
    """A symbol, or an operation that polynomials cannot express. Equal atoms are one object."""

    __slots__ = ("__weakref__", "arguments", "depth", "high", "hint", "kind", "low", "name", "serial")

    def __init__(self, kind: str, arguments: tuple[Dim, ...], low: int, high: int, name: str = "", hint: int = 0):
        self.kind, self.arguments, self.low, self.high, self.name = kind, arguments, low, high, name
        self.hint = hint  # a typical value, at which the compiler makes its size-dependent choices
        self.serial = next(_serials)
        inner = [atom.depth for argument in arguments for monomial, _ in terms_of(argument) for atom in monomial]
        self.depth: int = 1 + max(inner, default=0)
        if self.depth > MOST_DEPTH:
            raise ModelError(f"the formula for a size is nested past the limit of {MOST_DEPTH} levels")

    def describe(self, depth: int) -> str:
        if self.kind == "symbol":
            return self.name
        if depth == 0:
            return "..."
        parts = [part.describe(depth - 1) if isinstance(part, Size) else str(part) for part in self.arguments]
        if self.kind == "floordiv":
            return "//".join(part if part.isidentifier() or part.isdigit() else f"({part})" for part in parts)
        return f"{self.kind}({', '.join(parts)})"


Monomial: TypeAlias = tuple[Atom, ...]


class Size:
    """A sum of terms, each an integer times a product of atoms. Never a plain constant."""

    __slots__ = ("_bounds", "_factors", "_hash", "terms")

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]):
        self.terms, self._hash = terms, hash(terms)
        self._factors: tuple[Dim, tuple[Size, ...]] | None = None  # of a product: a single term, and sums
        self._bounds: tuple[int, int] | None = None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        if isinstance(other, Size):
            return _collect(self.terms + other.terms)
        monomial, constant = self.terms[-1]  # a constant term is the last
        if monomial:
            return Size(self.terms + terms_of(other))
        return Size(self.terms[:-1] + terms_of(constant + int(other)))

    def __mul__(self, other: Dim) -> Dim:
        """The form of a product depends only on its factors, not on their order, so strides compare equal."""
        if other == 1:
            return self
        if isinstance(other, Size) and len(self.terms[0][0]) + len(other.terms[0][0]) > _MOST_FACTORS:
            return _unexpanded(self, other)
        (first, ours), (second, theirs) = _factors(self), _factors(other)
        scale = _expand(first, second)
        sums = ours + theirs
        if len(sums) > 1 and math.prod(len(each.terms) for each in sums) > _MOST_TERMS:
            result = functools.reduce(_expand, [_unexpanded(each, 1) for each in sums], scale)
        else:
            result = _expand(self, other) if sums else scale
        if sums and isinstance(result, Size):
            result._factors = scale, sums
        return result

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + other * -1

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __bool__(self) -> bool:
        raise TypeError(f"the truth of {self} is known only at run time")

    def describe(self, depth: int) -> str:
        text = ""
        for monomial, coefficient in self.terms:
            factors = [atom.describe(depth) for atom in monomial]
            if len(factors) + (abs(coefficient) != 1) > 1:
                factors = [f"({factor})" if "//" in factor else factor for factor in factors]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, str(abs(coefficient)))
            text += ("-" if coefficient < 0 else "+") + "*".join(factors)
        return text.removeprefix("+")

    def __repr__(self) -> str:
        return self.describe(depth=4)


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]
_atoms: WeakValueDictionary[tuple[str, tuple[Dim, ...]], Atom] = WeakValueDictionary()
_serial = attrgetter("serial")


def _rank(term: tuple[Monomial, int]) -> tuple[int, ...]:
    """Terms of a higher degree come first, and then those of older atoms."""
    return -len(term[0]), *map(_serial, term[0])


def terms_of(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(dim, Size):
        return dim.terms
    return (((), int(dim)),) if dim else ()


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = [term for term in sums.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=_rank)
    return Size(tuple(kept)) if kept and kept[0][0] else sums.get((), 0)


def sum_of_products(terms: Iterable[tuple[Iterable[Atom], int]]) -> Dim:
    return _collect((tuple(sorted(atoms, key=_serial)), coefficient) for atoms, coefficient in terms)


def _expand(first: Dim, second: Dim) -> Dim:
    if isinstance(first, Size) and not isinstance(second, Size) and second:  # the terms keep their order
        return Size(tuple([(monomial, coefficient * int(second)) for monomial, coefficient in first.terms]))
    theirs = terms_of(second)
    return sum_of_products(
        (atoms + their_atoms, coefficient * their_coefficient)
        for atoms, coefficient in terms_of(first)
        for their_atoms, their_coefficient in theirs
    )


def _unexpanded(first: Dim, second: Dim) -> Dim:
    return make_atom("multiply", (first, second), *_multiply_bounds(bounds(first), bounds(second)))


def _factors(dim: Dim) -> tuple[Dim, tuple[Size, ...]]:
    if not isinstance(dim, Size):
        return dim, ()
    return dim._factors or ((dim, ()) if len(dim.terms) == 1 else (1, (dim,)))


def from_atom(atom: Atom) -> Size:
    return Size((((atom,), 1),))


def make_atom(kind: str, arguments: tuple[Dim, ...], low: int, high: int) -> Dim:
    if low == high:
        return low
    atom = _atoms.get((kind, arguments))
    if atom is None:
        hint = max(-INT64_MAX, min(apply_atom(kind, [nominal(argument) for argument in arguments]), INT64_MAX))
        atom = _atoms[kind, arguments] = Atom(kind, arguments, max(low, -INT64_MAX - 1), min(high, INT64_MAX), "", hint)
    return from_atom(atom)


def as_atom(dim: Dim) -> Atom | None:
    """The atom that `dim` consists of, if it is nothing more."""
    match terms_of(dim):
        case (((atom,), 1),):
            return atom
    return None


def _multiply_bounds(first: tuple[int, int], second: tuple[int, int]) -> tuple[int, int]:
    (a, b), (c, d) = first, second
    corners = a * c, a * d, b * c, b * d
    return min(corners), max(corners)


def bounds(dim: Dim) -> tuple[int, int]:
    """Numbers that `dim` lies between."""
    if not isinstance(dim, Size):
        return int(dim), int(dim)
    if dim._bounds is None:
        dim._bounds = _find_bounds(dim, effort=3)
    return dim._bounds


@functools.lru_cache(maxsize=4096, typed=True)  # a network's layers compare the same few sizes again and again
def difference_bounds(first: Dim, second: Dim) -> tuple[int, int]:
    return bounds(first - second)


def _find_bounds(dim: Dim, effort: int) -> tuple[int, int]:
    """`effort` is how many divisions to look into."""
    low = high = 0
    for monomial, coefficient in terms_of(dim):
        span = coefficient, coefficient
        for atom in monomial:
            span = _multiply_bounds(span, (atom.low, atom.high))
        low, high = low + span[0], high + span[1]
    terms = terms_of(dim)
    for monomial, coefficient in reversed(terms if 1 < len(terms) <= 4 and effort else ()):
        # With a//d as (a - remainder) / d, terms may cancel: this bounds h % 7, and shows that h//2 <= h.
        if len(monomial) == 1 and monomial[0].kind == "floordiv" and isinstance(monomial[0].arguments[1], int):
            dividend, divisor = monomial[0].arguments[0], monomial[0].arguments[1]
            rest = [(m, c * divisor) for m, c in terms if m != monomial]
            scaled = _collect(rest + [(m, c * coefficient) for m, c in terms_of(dividend)])
            least, most = _find_bounds(scaled, effort - 1)
            slack = -coefficient * (divisor - 1)
            return max(low, -(-(least + min(slack, 0)) // divisor)), min(high, (most + max(slack, 0)) // divisor)
    return low, high


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """`dividend / divisor` where the division visibly leaves no remainder."""
    if divisor == 0:
        return None
    if dividend == divisor:
        return 1
    if len(terms_of(divisor)) != 1:
        return None
    ((factors, scale),) = terms_of(divisor)
    quotient = []
    for monomial, coefficient in terms_of(dividend):
        rest = list(monomial)
        for atom in factors:
            if atom not in rest:
                return None
            rest.remove(atom)
        if coefficient % scale:
            return None
        quotient.append((tuple(rest), coefficient // scale))
    return _collect(quotient)


def floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    """Rounds down. Division by zero gives zero, here and at run time, unless the divisor has cancelled out."""
    if divisor == 0:
        return 0
    if not isinstance(dividend, Size) and not isinstance(divisor, Size):
        return int(dividend) // int(divisor)
    if (quotient := exact_quotient(dividend, divisor)) is not None:
        return quotient
    if isinstance(divisor, Size):
        low, high = bounds(dividend)
        reach = max(-low, high)
        return make_atom("floordiv", (dividend, divisor), 0 if min(low, bounds(divisor)[0]) >= 0 else -reach, reach)
    assert isinstance(dividend, Size)
    if divisor < 0:
        return floor_divide(-dividend, -divisor)
    whole = _collect((m, c // divisor) for m, c in dividend.terms if not m or c % divisor == 0)
    rest = dividend - whole * divisor
    if not isinstance(rest, Size):
        return whole
    if (common := math.gcd(divisor, *(c for m, c in rest.terms if m))) > 1:
        return whole + floor_divide(_collect((m, c // common) for m, c in rest.terms), divisor // common)
    offset = dict(rest.terms).get((), 0)
    inner = as_atom(rest - offset)
    first = inner.arguments[1] if inner and inner.kind == "floordiv" else None
    if inner and isinstance(first, int) and first * divisor <= LARGEST_AXIS:  # successive strides become one division
        return whole + floor_divide(inner.arguments[0] + offset * first, first * divisor)
    low, high = bounds(rest)
    return whole + make_atom("floordiv", (rest, divisor), low // divisor, high // divisor)


def apply_atom(kind: str, values: list[int]) -> int:
    match kind, *values:
        case "floordiv", int(dividend), int(divisor):
            return dividend // divisor if divisor else 0
        case "select", int(condition), int(if_true), int(if_false):
            return if_true if condition else if_false
        case "broadcast", *_:
            return next((value for value in values if value != 1), 1)
    first, second = values
    results = {"min": min(values), "max": max(values), "less": first < second, "equal": first == second}
    return int(results.get(kind, first * second))


def nominal(dim: Dim) -> int:
    """The value of `dim` with every symbol at its hint."""
    if not isinstance(dim, Size):
        return int(dim)
    return sum(coefficient * math.prod(atom.hint for atom in monomial) for monomial, coefficient in dim.terms)
