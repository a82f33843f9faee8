"""Turns quantisation and dequantisation into plain arithmetic."""

from __future__ import annotations

import numpy as np

from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node, Value
from cliffless.passes.rewriting import Rewriter, rewrite


def _expand(builder: Rewriter, node: Node) -> Value | None:
    if isinstance(node.primitive, p.Quantize):
        x, scale, zero = node.inputs
        wide, limits = x.dtype if zero.dtype.itemsize < 4 else np.dtype(np.float64), np.iinfo(zero.dtype)
        steps = builder.cast(builder.map("round", builder.divide(x, scale)), wide)
        return builder.cast(
            builder.clip(builder.add(steps, builder.cast(zero, wide)), limits.min, limits.max), zero.dtype
        )
    if isinstance(node.primitive, p.Dequantize):
        x, scale, zero = node.inputs
        whole = np.int32 if x.dtype.itemsize < 4 else np.int64
        steps = builder.subtract(builder.cast(x, whole), builder.cast(zero, whole))
        return builder.multiply(builder.cast(steps, scale.dtype), scale)
    return None


def expand_quantization(graph: Graph) -> Graph:
    return rewrite(graph, _expand)
