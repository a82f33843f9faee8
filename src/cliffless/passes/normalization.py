"""Finds layer norm and RMS norm where an exporter has spelt them out as means and arithmetic."""

from __future__ import annotations

import math
from itertools import product

from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node, SourceNode, Value
from cliffless.passes.matching import arguments, arguments_of, multiple, number
from cliffless.passes.rewriting import Rewriter, merged, rewrite


def _averaged(builder: Rewriter, mean: Value) -> Value | None:
    """x, if `mean` is its mean along the last axis."""

    def summed(total: Value) -> Value | None:
        made = builder.made_by(total, p.Reduce)
        return made[1].inputs[0] if made and made[0] == p.Reduce("sum", (total.rank - 1,)) else None

    if (scaled := multiple(builder, mean)) and (x := summed(scaled[0])) and isinstance(x.shape[-1], int):
        return x if math.isclose(scaled[1] * x.shape[-1], 1, rel_tol=1e-7) else None
    for total, count in arguments(builder, mean, "div"):
        while (node := builder.producer(count)) and (
            isinstance(node.primitive, p.Reshape | p.Transpose)
            or (count.dtype == mean.dtype and arguments(builder, count, "cast"))
        ):
            count = node.inputs[0]
        if (x := summed(total)) and count.symbolic is not None and list(count.symbolic.flat) == [x.shape[-1]]:
            return x
    return None


def _root_mean_square(builder: Rewriter, root: Value, power: float) -> tuple[Value, float] | None:
    """(x, epsilon) if `root` is (mean(x * x) + epsilon) ** power, for a power of 0.5 or -0.5."""
    bases = [base for base, exponent in arguments(builder, root, "pow") if number(exponent) == power]
    roots = [root] if power > 0 else [below for above, below in arguments(builder, root, "div") if number(above) == 1]
    for base in bases + [base for each in roots for (base,) in arguments(builder, each, "sqrt")]:
        for mean, epsilon in [*((a, number(b)) for a, b in arguments(builder, base, "add")), (base, 0.0)]:
            if epsilon is not None and (squares := _averaged(builder, mean)):
                for x, same in arguments(builder, squares, "mul"):
                    if x is same:
                        return x, epsilon
    return None


def _centered_from(builder: Rewriter, deviation: Value) -> tuple[Value, ...] | None:
    """(x, its mean) if `deviation` is their difference."""
    return next((pair for pair in arguments(builder, deviation, "sub") if _averaged(builder, pair[1]) is pair[0]), None)


def _sources(builder: Rewriter, value: Value, start: Value, depth: int = 12) -> tuple[SourceNode, ...]:
    """The model's nodes on the way from `start` to `value`."""
    node = builder.producer(value)
    if value is start or node is None or not depth or not isinstance(node.primitive, p.Map | p.Reduce):
        return ()
    return merged(*(_sources(builder, part, start, depth - 1) for part in dict.fromkeys(node.inputs)), node.sources)


def _normalized(builder: Rewriter, root: Value, deviation: Value, epsilon: float) -> Value:
    centered = _centered_from(builder, deviation)
    x = centered[0] if centered else deviation
    builder.sources = merged(builder.sources, _sources(builder, root, x))
    return builder.normalize(x, epsilon, centered=bool(centered))


def _as_a_quotient(builder: Rewriter, node: Node) -> Value | None:
    """deviation / root, or deviation * (1 / root), whose second factor may have been scaled first."""
    for operation, power in ("div", 0.5), ("mul", -0.5):
        for deviation, factor in arguments_of(node, operation):
            for root, scale in [(factor, None), *(arguments(builder, factor, "mul") if power < 0 else ())]:
                if (found := _root_mean_square(builder, root, power)) and found[0] is deviation:
                    unit = _normalized(builder, root, *found)
                    return unit if scale is None else builder.multiply(unit, scale)
    return None


def _as_a_sum(builder: Rewriter, node: Node) -> Value | None:
    """TensorFlow's x * factor + (shift - mean * factor), where the factor is a scale over the root."""
    for scaled, offset in arguments_of(node, "add"):
        for (x, factor), (shift, moved) in product(
            arguments(builder, scaled, "mul"), arguments(builder, offset, "sub")
        ):
            for root, scale in arguments(builder, factor, "mul"):
                found = _root_mean_square(builder, root, -0.5)
                centered = _centered_from(builder, found[0]) if found else None
                if (
                    found
                    and centered
                    and centered[0] is x
                    and (centered[1], factor) in arguments(builder, moved, "mul")
                ):
                    return builder.add(builder.multiply(_normalized(builder, root, *found), scale), shift)
    return None


def recognize_normalizations(graph: Graph) -> Graph:
    return rewrite(graph, lambda builder, node: _as_a_quotient(builder, node) or _as_a_sum(builder, node))
