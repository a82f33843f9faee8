"""When each size becomes known. Stage 0 begins on entry, and another after each node that binds symbols."""

from __future__ import annotations

from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.model import Graph, Node
from cliffless.graph.sizes import Atom, Dim


def bound_symbols(node: Node) -> list[Dim]:
    match node.primitive:
        case p.ReadSizes(symbols) | p.Host(binds=symbols):
            return list(symbols)
        case p.If(if_true, if_false):
            sides = zip(node.outputs, if_true.outputs, if_false.outputs)
            return [dim for out, a, b in sides for dim, m, n in zip(out.shape, a.shape, b.shape) if not dim == m == n]
        case p.Loop(body, _, varying, trips):
            return [*varying, trips, *(symbol for inner in body.nodes for symbol in bound_symbols(inner))]
    return []


class Stages:
    def __init__(self, graph: Graph):
        self.of_node: dict[Node, int] = {}
        self._of_atom: dict[Atom | None, int] = {}
        self.last = 0
        for node in graph.nodes:
            self.of_node[node] = self.last
            if symbols := bound_symbols(node):
                self.last += 1
                self._of_atom.update(dict.fromkeys(map(sizes.as_atom, symbols), self.last))

    def known_in(self, *dims: Dim) -> int:
        """The first stage in which all of these can be computed."""
        if not self.last:
            return 0
        atoms = [atom for dim in dims for monomial, _ in sizes.terms_of(dim) for atom in monomial]
        for atom in atoms:
            if atom not in self._of_atom:
                self._of_atom[atom] = self.known_in(*atom.arguments)
        return max((self._of_atom[atom] for atom in atoms), default=0)
