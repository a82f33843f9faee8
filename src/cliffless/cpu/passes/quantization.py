"""Turns quantisation and dequantisation into plain arithmetic."""

from __future__ import annotations

import numpy as np

from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.graph.formula import INT32
from cliffless.graph.model import Graph, Node, Value
from cliffless.passes.rewriting import Rewriter, rewrite

_FAR = 2**20  # steps: past the range of 16 bits from any zero point, and well within int32


def whole_steps(builder: Builder, steps: Value, *, fits_int32: bool = False) -> Value:
    """Rounds half to even, to int32. Far values come out nearer, but still saturate a narrow type."""
    return builder.cast(builder.map("round", steps if fits_int32 else builder.clip(steps, -_FAR, _FAR)), INT32)


def saturated(builder: Builder, steps: Value, zero: Value) -> Value:
    """int32 steps from the zero point, in its type of 8 or 16 bits. Kernels match this shape of formula."""
    limits = np.iinfo(zero.dtype)
    return builder.cast(builder.clip(builder.add(steps, builder.cast(zero, INT32)), limits.min, limits.max), zero.dtype)


def _expand(builder: Rewriter, node: Node) -> Value | None:
    if isinstance(node.primitive, p.Quantize):
        x, scale, zero = node.inputs
        steps = builder.divide(x, scale)
        limits = np.iinfo(zero.dtype)
        if zero.dtype.itemsize < 4:
            return saturated(builder, whole_steps(builder, steps), zero)
        moved = builder.add(builder.cast(builder.map("round", steps), np.float64), builder.cast(zero, np.float64))
        return builder.cast(builder.clip(moved, limits.min, limits.max), zero.dtype)
    if isinstance(node.primitive, p.Dequantize):
        x, scale, zero = node.inputs
        if zero.constant is None or zero.constant.any() or zero.count != 1:
            whole = np.int32 if x.dtype.itemsize < 4 else np.int64
            x = builder.subtract(builder.cast(x, whole), builder.cast(zero, whole))
        return builder.multiply(builder.cast(x, scale.dtype), scale)
    return None


def expand_quantization(graph: Graph) -> Graph:
    return rewrite(graph, _expand)
