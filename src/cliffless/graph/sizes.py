"""Symbolic sizes: integer polynomials over input axes and a few non-linear atoms.

A `Dim` is an `int` or a `Size`. `==` is structural: True proves equality, and False proves nothing.
A condition is a `Dim` that is 0 or 1, so `*` is "and" and `1 - c` is "not".
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from cliffless.graph.polynomials import INT64_MAX as INT64_MAX
from cliffless.graph.polynomials import LARGEST_AXIS as LARGEST_AXIS
from cliffless.graph.polynomials import Atom as Atom
from cliffless.graph.polynomials import Dim as Dim
from cliffless.graph.polynomials import Shape as Shape
from cliffless.graph.polynomials import Size as Size
from cliffless.graph.polynomials import apply_atom, difference_bounds, make_atom, sum_of_products
from cliffless.graph.polynomials import as_atom as as_atom
from cliffless.graph.polynomials import bounds as bounds
from cliffless.graph.polynomials import exact_quotient as exact_quotient
from cliffless.graph.polynomials import floor_divide as floor_divide
from cliffless.graph.polynomials import from_atom as from_atom
from cliffless.graph.polynomials import nominal as nominal
from cliffless.graph.polynomials import terms_of as terms_of


def symbol(name: str, hint: int = 64, *, low: int = 0, high: int = LARGEST_AXIS) -> Size:
    """A new unknown, distinct from every other whatever its name."""
    return from_atom(Atom("symbol", (), low, high, name, hint))


def ceil_divide(dividend: Dim, divisor: Dim) -> Dim:
    """Rounds up, for a positive divisor."""
    return floor_divide(dividend + divisor - 1, divisor)


def round_up(dim: Dim, multiple: Dim) -> Dim:
    return ceil_divide(dim, multiple) * multiple


def _extreme(kind: str, first: Dim, second: Dim) -> Dim:
    low, high = difference_bounds(first, second)
    if low >= 0 or high <= 0:
        return first if (low >= 0) == (kind == "max") else second
    for outer, other in (first, second), (second, first):
        if (atom := as_atom(outer)) and atom.kind in ("min", "max") and other in atom.arguments:
            return outer if atom.kind == kind else other
    pick = max if kind == "max" else min
    (a, b), (c, d) = bounds(first), bounds(second)
    return make_atom(kind, tuple(sorted((first, second), key=_order)), pick(a, c), pick(b, d))


def _order(dim: Dim) -> list[tuple[list[int], int]]:
    return [([atom.serial for atom in monomial], coefficient) for monomial, coefficient in terms_of(dim)]


def minimum(first: Dim, second: Dim) -> Dim:
    return _extreme("min", first, second)


def maximum(first: Dim, second: Dim) -> Dim:
    return _extreme("max", first, second)


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(dim, low), high)


def less(first: Dim, second: Dim) -> Dim:
    low, high = difference_bounds(first, second)
    return 1 if high < 0 else 0 if low >= 0 else make_atom("less", (first, second), 0, 1)


def at_most(first: Dim, second: Dim) -> Dim:
    return 1 - less(second, first)


def equal(first: Dim, second: Dim) -> Dim:
    difference = first - second
    if not isinstance(difference, Size):
        return int(difference == 0)
    low, high = bounds(difference)
    if low > 0 or high < 0 or dict(difference.terms).get((), 0) % math.gcd(*(c for m, c in difference.terms if m)):
        return 0
    return make_atom("equal", tuple(sorted((first, second), key=_order)), 0, 1)


def select(condition: Dim, if_true: Dim, if_false: Dim) -> Dim:
    if not isinstance(condition, Size) or if_true == if_false:
        return if_false if condition == 0 else if_true
    (a, b), (c, d) = bounds(if_true), bounds(if_false)
    return make_atom("select", (condition, if_true, if_false), min(a, c), max(b, d))


def broadcast_members(dim: Dim) -> tuple[Dim, ...]:
    atom = as_atom(dim)
    return atom.arguments if atom and atom.kind == "broadcast" else (dim,)


def broadcast(first: Dim, second: Dim) -> Dim:
    """The size of two axes broadcast together. The caller checks that they can be."""
    if first == second or second == 1 or equal(first, 1) == 0:
        return first
    if first == 1 or equal(second, 1) == 0:
        return second
    members = tuple(sorted({*broadcast_members(first), *broadcast_members(second)}, key=_order))
    spans = [bounds(member) for member in members]
    return make_atom("broadcast", members, min(low for low, _ in spans), max(high for _, high in spans))


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def atoms_of(dim: Dim) -> list[Atom]:
    return [atom for monomial, _ in terms_of(dim) for atom in monomial]


def predates(dim: Dim, mark: Size) -> bool:
    """Whether every symbol that `dim` depends on was made before the symbol `mark`."""
    (marked,) = atoms_of(mark)
    seen: set[Atom] = set()
    pending = atoms_of(dim)
    while pending:
        atom = pending.pop()
        if atom.serial >= marked.serial and atom not in seen:
            if not atom.arguments:
                return False
            seen.add(atom)
            pending += [inner for argument in atom.arguments for inner in atoms_of(argument)]
    return True


class Renaming:
    """Puts atoms in the place of others that have the same bounds and hints, so that no simplification is undone."""

    def __init__(self, atoms: Mapping[Atom, Atom]):
        self._atoms = dict(atoms)
        self._sizes: dict[Size, Dim] = {}

    def __call__(self, dim: Dim) -> Dim:
        if not isinstance(dim, Size):
            return dim
        if dim not in self._sizes:
            self._sizes[dim] = sum_of_products((map(self._atom, atoms), scale) for atoms, scale in dim.terms)
        return self._sizes[dim]

    def _atom(self, atom: Atom) -> Atom:
        if atom not in self._atoms and atom.arguments:
            arguments = list(map(self, atom.arguments))
            if atom.kind in ("min", "max", "equal", "broadcast"):
                arguments.sort(key=_order)
            (self._atoms[atom],) = atoms_of(make_atom(atom.kind, tuple(arguments), atom.low, atom.high))
        return self._atoms.get(atom, atom)


def evaluate(dim: Dim, symbols: Mapping[Size, int]) -> int:
    """The value of `dim` with the given symbols bound, and the others at their hints."""
    known = {as_atom(name): value for name, value in symbols.items()}

    def atom_value(atom: Atom) -> int:
        if atom not in known:
            arguments = [total(argument) for argument in atom.arguments]
            known[atom] = apply_atom(atom.kind, arguments) if arguments else atom.hint
        return known[atom]

    def total(dim: Dim) -> int:
        return sum(coefficient * math.prod(map(atom_value, monomial)) for monomial, coefficient in terms_of(dim))

    return total(dim)
