"""Moves maps to where they save a pass over memory."""

from __future__ import annotations

from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node, Value
from cliffless.passes.layout import reshape_groups
from cliffless.passes.rewriting import Rewriter, merged, rewrite


def _absorb(builder: Rewriter, node: Node) -> Value | None:
    if not isinstance(node.primitive, p.Map):
        return None
    shape = node.output.shape
    for value in node.inputs:
        made = builder.made_by(value, p.Reshape, only_here=True) if value.shape == shape else None
        if not made or not any(builder.made_by(made[1].inputs[0], kind) for kind in (p.Broadcast, p.Transpose)):
            continue
        (fine,) = made[1].inputs
        # The other operands only need their axes split, which strides can always express.
        if any(sum(shape[axis] != 1 for axis in new) > 1 for _, new in reshape_groups(fine.shape, shape)):
            continue

        def refined(x: Value, fine: Value = fine) -> Value:
            whole, result = Value(x.dtype, shape), Value(x.dtype, fine.shape)
            builder.record(p.Broadcast(), [x], [whole])  # recorded, since folding would store every element
            builder.record(p.Reshape(), [whole], [result])
            return result

        builder.sources = merged(node.sources, made[1].sources)
        inputs = [fine if x is value else refined(x) for x in node.inputs]
        return builder.emit(
            p.Reshape(), [builder.emit(node.primitive, inputs, fine.shape, node.output.dtype)], shape, node.output.dtype
        )
    return None


def absorb_reshapes(graph: Graph) -> Graph:
    """A map reads through a reshape that would otherwise have to copy, as that of nearest upsampling does."""
    return rewrite(graph, _absorb)
