"""Lets a sum apply the map before it, so that the squares of a norm, say, are never stored."""

from __future__ import annotations

from dataclasses import replace

from cliffless.cpu.kernels.arithmetic import calls_library
from cliffless.graph import formula as formulas
from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node, Value
from cliffless.passes.rewriting import Rewriter, merged, rewrite


def _fuse(builder: Rewriter, node: Node) -> Value | None:
    total = node.primitive
    if not isinstance(total, p.Reduce) or total.operation != "sum" or node.output.dtype.kind != "f":
        return None
    terms = node.inputs[0]
    if not (made := builder.made_by(terms, p.Map, only_here=True)):
        return None
    formula, operands = made[0].formula, made[1].inputs
    if len(set(operands)) != 1 or any(map(calls_library, formula.terms())):
        return None
    source = operands[0]
    if source.shape != terms.shape or not source.dtype == terms.dtype == node.output.dtype:
        return None
    builder.sources = merged(node.sources, made[1].sources)
    term = formula.substitute([formulas.operand(0, source.dtype)] * len(operands))
    return builder.emit(replace(total, term=term), [source], node.output.shape, node.output.dtype)


def fuse_terms_into_sums(graph: Graph) -> Graph:
    return rewrite(graph, _fuse)
