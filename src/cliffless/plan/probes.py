"""Evaluates sizes at many shapes at once, to learn whether an algorithm can ever win."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import numpy as np

from cliffless.graph import sizes
from cliffless.graph.formula import Array
from cliffless.graph.sizes import Atom, Dim

# Each free axis takes each of these. Few values, so that two axes are often equal.
_LENGTHS = np.array([1.0, 2, 5, 16, 64, 512, 16_384])
_MOST_SHAPES = len(_LENGTHS) ** 4
_MOST_ELEMENTS = 2**31  # of a tensor that someone may really bring

_OPERATIONS: dict[str, Callable[..., Array]] = {
    "floordiv": lambda a, b: np.floor(a / np.where(b == 0, np.inf, b)),
    "multiply": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "less": lambda a, b: (a < b) * 1.0,
    "equal": lambda a, b: (a == b) * 1.0,
    "select": np.where,
    "broadcast": lambda *members: reduce(lambda a, b: np.where(a == 1, b, a), members),
}


class Probes:
    """Combinations of lengths for the symbols in `dims` and `counts`: all of them, or a fixed sample."""

    def __init__(self, dims: Sequence[Dim], counts: Sequence[Dim]):
        symbols = _symbols_in([*dims, *counts])
        picks = _picks(len(symbols))
        self._known: dict[Atom, Array] = {
            atom: _LENGTHS[row].clip(atom.low, atom.high) for atom, row in zip(symbols, picks)
        }
        self.possible = np.ones(picks.shape[1], bool)  # where every tensor has a sensible count
        for elements in map(self.evaluate, counts):
            self.possible &= (elements > 0) & (elements <= _MOST_ELEMENTS)

    def evaluate(self, dim: Dim) -> Array:
        """Its value at each shape, as floats, which do not overflow."""
        total: Array = np.zeros(len(self.possible))
        for monomial, coefficient in sizes.terms_of(dim):
            term = np.full(len(total), float(coefficient))
            for atom in monomial:
                term *= self._atom(atom)
            total += term
        return total

    def _atom(self, atom: Atom) -> Array:
        if atom not in self._known:
            self._known[atom] = _OPERATIONS[atom.kind](*map(self.evaluate, atom.arguments))
        return self._known[atom]


def _symbols_in(dims: Iterable[Dim]) -> list[Atom]:
    seen: set[Atom] = set()
    pending = [atom for dim in dims for atom in sizes.atoms_of(dim)]
    while pending:
        if (atom := pending.pop()) not in seen:
            seen.add(atom)
            pending += [inner for argument in atom.arguments for inner in sizes.atoms_of(argument)]
    return sorted((atom for atom in seen if not atom.arguments), key=lambda atom: atom.serial)


def _picks(symbols: int) -> Array:
    """For each symbol and each shape, a position in `_LENGTHS`."""
    if len(_LENGTHS) ** symbols <= _MOST_SHAPES:
        return np.indices((len(_LENGTHS),) * symbols).reshape(symbols, len(_LENGTHS) ** symbols)
    return np.random.RandomState(0).randint(len(_LENGTHS), size=(symbols, _MOST_SHAPES))  # whose stream never changes
