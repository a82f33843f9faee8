"""Moves padding into the convolution that reads it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node, Value
from cliffless.passes.rewriting import Rewriter, merged, rewrite


def _absorb(builder: Rewriter, node: Node) -> Value | None:
    if not isinstance(node.primitive, p.Convolution) or not (made := builder.made_by(node.inputs[0], p.Pad)):
        return None
    pad, (image, fill) = made[0], made[1].inputs
    own_fill = node.inputs[2].constant if len(node.inputs) > 2 else np.zeros(())
    if fill.constant is None or own_fill is None or fill.constant != own_fill:
        return None
    if {pad.before[0], pad.before[-1], pad.after[0], pad.after[-1]} != {0}:
        return None
    window = node.primitive.window
    before = tuple(a + b for a, b in zip(window.before, pad.before[1:]))
    after = tuple(a + b for a, b in zip(window.after, pad.after[1:]))
    builder.sources = merged(node.sources, made[1].sources)
    primitive = replace(node.primitive, window=replace(window, before=before, after=after))
    return builder.emit(primitive, [image, *node.inputs[1:]], node.output.shape, node.output.dtype)


def absorb_padding(graph: Graph) -> Graph:
    """A border of zeros before a convolution becomes that convolution's padding."""
    return rewrite(graph, _absorb)
