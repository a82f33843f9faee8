"""Rewrites a mask of queries by keys as a formula of vectors, so that attention need not store the square.

A causal mask, for one, compares a row of the keys' positions with a column of the queries'.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from cliffless.graph import formula as formulas
from cliffless.graph import primitives as p
from cliffless.graph.formula import COMPARISONS, Formula
from cliffless.graph.model import Node, Value
from cliffless.graph.sizes import Shape
from cliffless.passes.rewriting import Rewriter

# Every head of every layer computes the formula again, so it must cost little beside a dot product.
_CHEAP = {"operand", "literal", "cast", "select", "add", "sub", "mul", "neg", "abs", "min", "max"}
_CHEAP |= {"and", "or", "xor", "not", *COMPARISONS}
_MOST_TERMS = 40
_DEEPEST_SEARCH = 64


class Mask(NamedTuple):
    """The vectors have the mask's rank, and each has a 1 in at least one of the last two axes."""

    formula: Formula
    vectors: list[Value]


def _is_square(value: Value) -> bool:
    return value.rank > 1 and 1 not in value.shape[-2:]


def _whole(vector: Value) -> Mask:
    return Mask(formulas.operand(0, vector.dtype), [vector])


def _without_ones(shape: Shape) -> Shape:
    return tuple(dim for dim in shape if dim != 1)


class Masks:
    """Remembers what it has found, since all the layers of a model read one mask."""

    def __init__(self, builder: Rewriter):
        self.builder = builder
        self._found: dict[Value, Mask | None] = {}

    def from_vectors(self, value: Value, depth: int = 0) -> Mask | None:
        if not _is_square(value):
            return _whole(value)
        if value not in self._found:
            node = self.builder.producer(value) if depth < _DEEPEST_SEARCH else None
            mask = node and self._made_by(node, depth + 1)
            self._found[value] = mask if mask and not any(map(_is_square, mask.vectors)) else None
        return self._found[value]

    def _made_by(self, node: Node, depth: int) -> Mask | None:
        if not isinstance(node.primitive, (p.Map, p.Broadcast, p.Slice, p.Reshape)):
            return None
        parts = [mask for value in node.inputs if (mask := self.from_vectors(value, depth))]
        if len(parts) < len(node.inputs):
            return None
        if isinstance(node.primitive, p.Map):
            return self._combined(node.primitive.formula, parts)
        view = self._view(node)
        return Mask(parts[0].formula, list(map(view, parts[0].vectors))) if view else None

    def _combined(self, formula: Formula, parts: list[Mask]) -> Mask | None:
        vectors = list(dict.fromkeys(vector for part in parts for vector in part.vectors))

        def renumbered(part: Mask) -> Formula:
            return part.formula.substitute([formulas.operand(vectors.index(x), x.dtype) for x in part.vectors])

        formula = formula.substitute(list(map(renumbered, parts)))
        if any(all(vector.shape[axis] == 1 for vector in vectors) for axis in (-2, -1)):  # it was only stretched
            return _whole(self.builder.broadcasting(p.Map(formula), vectors, formula.dtype))
        terms = formula.terms()
        is_cheap = len(terms) <= _MOST_TERMS and all(term.operation in _CHEAP for term in terms)
        return Mask(formula, vectors) if is_cheap else None

    def _view(self, node: Node) -> Callable[[Value], Value] | None:
        """What does to a vector as the node does to the square."""
        builder = self.builder
        primitive = node.primitive
        before, after = node.inputs[0].shape, node.output.shape

        def sliced(vector: Value) -> Value:
            assert isinstance(primitive, p.Slice)
            for axis, (start, step) in enumerate(zip(primitive.starts, primitive.steps)):
                if vector.shape[axis] != 1:
                    stretched = (*vector.shape[:axis], before[axis], *vector.shape[axis + 1 :])
                    vector = builder.slice(builder.broadcast(vector, stretched), axis, start, after[axis], step)
            return vector

        def reshaped(vector: Value) -> Value:
            kept = iter(dim for dim, full in zip(vector.shape, before) if full != 1)
            return builder.reshape(vector, [1 if full == 1 else next(kept) for full in after])

        if isinstance(primitive, p.Reshape):
            return reshaped if _without_ones(before) == _without_ones(after) else None
        return sliced if isinstance(primitive, p.Slice) else lambda vector: vector
