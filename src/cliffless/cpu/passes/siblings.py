"""Joins narrow convolutions of one image, such as a detector's heads, so that together they fill their vectors."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from cliffless.graph import primitives as p
from cliffless.graph.formula import Array
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.recorder import constant
from cliffless.passes.affine import per_channel
from cliffless.passes.rewriting import Rewriter, merged, rewrite

_LANES = 8  # of a typical target; wider vectors only gain more
_WIDEST = 32
_COST_OF_A_CHANNEL = 4  # in vector multiply-adds: it is now read with a stride, and its activation is a step


class _Layer(NamedTuple):
    convolution: Node
    last: Node  # the addition of its bias, if it has one
    weights: Array
    bias: Array


def _narrow_layer(node: Node, readers: Sequence[Node | None]) -> _Layer | None:
    if not isinstance(node.primitive, p.Convolution) or node.primitive.groups > 1 or len(node.inputs) > 2:
        return None
    weights = node.inputs[1].constant
    if weights is None or not 0 < weights.shape[-1] <= _WIDEST:
        return None
    if len(readers) == 1 and readers[0] and (found := per_channel(readers[0])) and found[0] == "add":
        return _Layer(node, readers[0], weights, np.broadcast_to(found[2], weights.shape[-1]))
    return _Layer(node, node, weights, np.zeros(weights.shape[-1], weights.dtype))


def _pays(layers: Sequence[_Layer]) -> bool:
    widths = [len(layer.bias) for layer in layers]
    saved = sum(math.ceil(width / _LANES) for width in widths) - math.ceil(sum(widths) / _LANES)
    return saved * math.prod(layers[0].weights.shape[:-1]) > _COST_OF_A_CHANNEL * sum(widths)


def join_narrow_convolutions(graph: Graph) -> Graph:
    readers = graph.readers()
    families: dict[Hashable, list[_Layer]] = {}
    for node in graph.nodes:
        if len(node.outputs) == 1 and (layer := _narrow_layer(node, readers.get(node.output, []))):
            families.setdefault((node.primitive, node.inputs[0]), []).append(layer)
    eldest = {layers[0].convolution.output: layers for layers in families.values() if _pays(layers)}
    parts: dict[Value, Value] = {}

    def join(builder: Rewriter, node: Node) -> Value | None:
        if layers := eldest.get(node.output):
            builder.sources = merged(*(each.sources for layer in layers for each in (layer.convolution, layer.last)))
            weights = np.concatenate([layer.weights for layer in layers], -1)
            shape = (*node.output.shape[:-1], weights.shape[-1])
            sums = builder.emit(node.primitive, [node.inputs[0], constant(weights)], shape, node.output.dtype)
            whole = builder.add(sums, constant(np.concatenate([layer.bias for layer in layers])))
            start = 0
            for layer in layers:
                parts[layer.last.output] = builder.slice(whole, len(shape) - 1, start, len(layer.bias))
                start += len(layer.bias)
        return parts.get(node.output)

    return rewrite(graph, join) if eldest else graph
