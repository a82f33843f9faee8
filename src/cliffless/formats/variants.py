"""Finds the model inputs on which a rank or an axis depends, so that the model can be read for each variant."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from cliffless.errors import UnsupportedError
from cliffless.formats.request import VariantNeededError
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.formula import Array
from cliffless.graph.model import Node, Value
from cliffless.graph.sizes import Atom, Dim, Size, atoms_of

MOST_FIXED_ELEMENTS = 64  # an input that a variant fixes is a setting, not data


class VariantBuilder(Builder):
    """Where a `Builder` would refuse a size that is not static, this one asks for a variant."""

    def __init__(self) -> None:
        super().__init__()
        self.model_inputs: dict[Value, str] = {}
        self._history: list[Node] = []  # of every scope

    def record(self, primitive: p.Primitive, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        super().record(primitive, inputs, outputs)
        self._history.append(self.nodes[-1])

    def unsupported(self, message: str) -> NoReturn:
        raise UnsupportedError(f"{self.sources[0]}: {message}")

    def static(self, dim: Dim, what: str) -> int:
        if isinstance(dim, Size):
            self.ask_for_variant(dim, what)
        return dim

    def known(self, value: Value, what: str) -> Array:
        """The elements of a value that has to be a constant."""
        if value.constant is None:
            self.ask_for_variant(value, what)
        return value.constant

    def uniform_element(self, value: Value) -> float | None:
        """The one element of a value that only repeats a constant."""
        for node in reversed(self._history):
            if value.constant is not None:
                break
            if value in node.outputs:
                if not isinstance(node.primitive, p.VIEWS):
                    return None
                value = node.inputs[0]
        array = value.constant
        return array.item(0) if array is not None and array.size and (array == array.item(0)).all() else None

    def ask_for_variant(self, unknown: Value | Size, what: str) -> NoReturn:
        origins: dict[Value | Atom, Node] = {}
        for node in self._history:
            origins.update(dict.fromkeys(node.outputs, node))
            if isinstance(node.primitive, p.ReadSizes):
                origins.update({atom: node for symbol in node.primitive.symbols for atom in atoms_of(symbol)})
        axes = {
            atom: name for value, name in self.model_inputs.items() for dim in value.shape for atom in atoms_of(dim)
        }
        reached: dict[Value | Atom, None] = {}
        pending: list[Value | Atom] = [unknown] if isinstance(unknown, Value) else [*atoms_of(unknown)]
        possible = True
        while pending:
            item = pending.pop()
            if item in reached or (isinstance(item, Value) and item.constant is not None):
                continue
            reached[item] = None
            dims = item.arguments if isinstance(item, Atom) else item.shape
            if item in origins:
                primitive = origins[item].primitive
                possible &= not isinstance(primitive, p.Host | p.Loop)  # these never fold
                pending += origins[item].inputs
                dims += primitive.elements if isinstance(primitive, p.SizeTensor) else ()
                dims += (*primitive.starts, *primitive.steps) if isinstance(primitive, p.Slice) else ()
            elif isinstance(item, Value):
                possible &= item in self.model_inputs and sizes.nominal(item.count) <= MOST_FIXED_ELEMENTS
            elif not dims and item not in axes:  # a size that a branch, a loop or a host step settles
                possible = False
            pending += [atom for dim in dims for atom in atoms_of(dim)]
        values = [name for value, name in self.model_inputs.items() if value in reached]
        shapes = list(dict.fromkeys(name for atom, name in axes.items() if atom in reached and name not in values))
        where = f"{self.sources[0]}: " if self.sources else ""
        if not possible or not values + shapes:
            raise UnsupportedError(f"{where}{what} must be known before the model runs, but is computed from data")
        raise VariantNeededError(values, shapes, f"{where}{what} depends on input {', '.join(values + shapes)}")
