"""Keeps a KV cache of float16 in that type, so that it can grow in place and only the tokens in use are widened."""

from __future__ import annotations

import numpy as np

from cliffless.graph import formula as formulas
from cliffless.graph import primitives as p
from cliffless.graph.formula import FLOAT32
from cliffless.graph.model import Graph, Node, Value
from cliffless.passes.rewriting import Rewriter, rewrite

_FLOAT16 = np.dtype(np.float16)
_WIDEN = p.Map(formulas.cast(formulas.operand(0, _FLOAT16), FLOAT32))
_NARROW = p.Map(formulas.cast(formulas.operand(0, FLOAT32), _FLOAT16))


def _rule(builder: Rewriter, node: Node) -> Value | None:
    widening = builder.producer(node.inputs[0]) if node.inputs else None
    if widening is None or widening.primitive != _WIDEN:
        return None
    (narrow,) = widening.inputs
    if isinstance(node.primitive, p.Append):
        _, fresh, starts = node.inputs
        inputs = [narrow, builder.cast(fresh, _FLOAT16), starts]
    elif not builder.made_by(narrow, p.Append):
        return None
    elif isinstance(node.primitive, p.Slice):
        inputs = [narrow]
    else:
        return narrow if node.primitive == _NARROW else None
    return builder.cast(builder.emit(node.primitive, inputs, node.output.shape, _FLOAT16), FLOAT32)


def keep_caches_narrow(graph: Graph) -> Graph:
    return rewrite(graph, _rule)
