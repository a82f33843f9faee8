"""Stores the activations that products read in the precision that products multiply in.

Everything else stays float32: coordinates, masks, attention's scores, and the model's own inputs and outputs.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cliffless.cuda.kernels.formulas import FLOAT16
from cliffless.cuda.kernels.tiles import TF32_HALF_STEP, TF32_MASK
from cliffless.graph import formula as formulas
from cliffless.graph import primitives as p
from cliffless.graph.formula import FLOAT32, INT32, Array, Formula
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.recorder import constant
from cliffless.passes.storage import downstream, head_of, sharing_groups, with_last_step

_MOVES = (*p.VIEWS, p.Concat)
_ON_ANY_TYPE = (p.Map, p.Gather, p.GatherElements, p.Resample)
_ON_FLOAT32 = (p.Convolution, p.MatMul, p.Pool, p.Softmax, p.Normalize)


def _factors(node: Node) -> tuple[Value, ...]:
    is_product = isinstance(head_of(node), p.Convolution | p.MatMul) and node.inputs[0].dtype == FLOAT32
    return node.inputs[:2] if is_product else ()


def _converts(node: Node | None) -> bool:
    """Whether it has a GPU kernel. Those load and store any type that they are given."""
    if node is None:
        return False
    head = head_of(node)
    if isinstance(head, p.Reduce):
        return head.operation != "prod"
    return isinstance(head, _ON_ANY_TYPE) or (isinstance(head, _ON_FLOAT32) and node.inputs[0].dtype == FLOAT32)


def _is_half(array: Array) -> bool:
    with np.errstate(over="ignore"):
        return bool((array.astype(FLOAT16) == array).all())


def _activations(graph: Graph, *, with_results: bool) -> Iterator[Value]:
    """The values that a product reads, and if asked those that a convolution writes, where rounding them is safe."""
    producers, readers = graph.producers(), graph.readers()
    inexact = downstream(graph, lambda node: bool(_factors(node)))

    def is_move(node: Node | None) -> bool:
        return node is not None and isinstance(node.primitive, _MOVES)

    for group in sharing_groups(graph, is_move):
        makers = [producers.get(value) for value in group]
        uses = [(node, value) for value in group for node in readers.get(value, ()) if not is_move(node)]
        moved = [x.constant for node in makers if node and is_move(node) for x in node.inputs if x.constant is not None]
        writers = [node for node in makers if not is_move(node)]
        if not all(map(_converts, [*writers, *(node for node, _ in uses)])) or not all(map(_is_half, moved)):
            continue
        as_factor = [node is not None and value in _factors(node) for node, value in uses]
        is_result = with_results and any(node and isinstance(head_of(node), p.Convolution) for node in writers)
        if writers and (any(as_factor) or is_result) and (all(as_factor) or not inexact.isdisjoint(group)):
            yield from group


def round_to_tf32(graph: Graph) -> Graph:
    """Tensor cores cut off a float32's low bits, which would shrink every layer's result a little."""
    x = formulas.operand(0, FLOAT32)
    bits = formulas.apply("add", Formula("bitcast", (x,), INT32), formulas.literal(TF32_HALF_STEP, INT32))
    nearest = Formula("bitcast", (formulas.apply("and", bits, formulas.literal(TF32_MASK, INT32)),), FLOAT32)
    rounding = formulas.apply("select", formulas.apply("equal", x, x), nearest, x)  # a NaN's bits could carry over
    rounded = set(_activations(graph, with_results=False))

    def round_output(node: Node) -> Node:
        if rounded.isdisjoint(node.outputs) or isinstance(node.primitive, _MOVES):
            return node
        return replace(node, primitive=with_last_step(node.primitive, len(node.inputs), rounding))

    return replace(graph, nodes=tuple(map(round_output, graph.nodes)))


def store_halves(graph: Graph) -> Graph:
    halves = {value: Value(FLOAT16, value.shape, value.name) for value in _activations(graph, with_results=True)}

    def retyped(node: Node) -> Node:
        inputs = [halves.get(value, value) for value in node.inputs]
        if isinstance(node.primitive, _MOVES) and node.output in halves:
            inputs = [value if value.constant is None else constant(value.constant, FLOAT16) for value in inputs]
        return replace(node, inputs=tuple(inputs), outputs=tuple(halves.get(value, value) for value in node.outputs))

    return replace(graph, nodes=tuple(map(retyped, graph.nodes)))


def is_half_model(graph: Graph) -> bool:
    """Whether the model was written in float16, which its graph computes in float32.

    The signs are that it converts to or from that type, and that its products' weights all fit in it.
    """
    values = [value for node in graph.nodes for value in (*node.inputs, *node.outputs)]
    if all(value.dtype != FLOAT16 for value in values if value.constant is None):
        return False
    weights = [value.constant for node in graph.nodes for value in _factors(node) if value.constant is not None]
    has_narrow_weights = any(isinstance(node.primitive, p.Widen) for node in graph.nodes)
    return (bool(weights) or has_narrow_weights) and all(map(_is_half, weights))
