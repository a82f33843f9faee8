"""Turns a transposed convolution into an ordinary one that computes every phase of the stride as extra channels."""

from __future__ import annotations

import math

import numpy as np

from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import nominal
from cliffless.graph.tensors import replaced
from cliffless.passes.rewriting import Rewriter, rewrite


def _phase_weights(
    builder: Builder, weights: Value, window: p.Window, groups: int
) -> tuple[Value, list[int], list[int]]:
    """Weights of shape (*taps, channels, groups * phases * outputs per group), their taps, and their dilations."""
    taps, dilations = [], []
    for axis, (size, stride, dilation) in enumerate(zip(window.size, window.strides, window.dilations)):
        position = 2 * axis  # each axis done so far has become (taps, phases)
        step = dilation if stride == 1 else 1
        count = (size - 1) * dilation // (stride * step) + 1
        # Output phase f takes, from the pixel j steps back, the tap that lies at j * stride + f; `size` picks zeros.
        offsets = np.arange(count)[::-1, None] * stride * step + np.arange(stride)
        index = np.where((offsets % dilation == 0) & (offsets // dilation < size), offsets // dilation, size)
        nothing = (0,) * weights.rank
        weights = builder.gather(
            builder.pad(weights, nothing, replaced(nothing, position, 1)), constant(index), position
        )
        taps.append(count)
        dilations.append(step)
    rank, outputs = 2 * len(taps), nominal(weights.shape[-1])
    weights = builder.reshape(weights, (*weights.shape[:-1], groups, outputs // groups))
    weights = builder.transpose(weights, [*range(0, rank, 2), rank, rank + 1, *range(1, rank, 2), rank + 2])
    return (
        builder.reshape(weights, (*weights.shape[: len(taps) + 1], outputs * math.prod(window.strides))),
        taps,
        dilations,
    )


def _expand(builder: Rewriter, node: Node) -> Value | None:
    fused = node.primitive if isinstance(node.primitive, p.Fused) else None
    head = fused.head if fused else node.primitive
    if not isinstance(head, p.TransposedConvolution):
        return None
    (image, weights, *operands), window, groups, shape = node.inputs, head.window, head.groups, node.output.shape
    weights, taps, dilations = _phase_weights(builder, weights, window, groups)
    reach, axes = tuple((count - 1) * step for count, step in zip(taps, dilations)), len(taps)
    primitive: p.Primitive = p.Convolution(p.Window(tuple(taps), (1,) * axes, tuple(dilations), reach, reach), groups)
    positions = [size + extra for size, extra in zip(image.shape[1:-1], reach)]
    channels, phases = nominal(shape[-1]), math.prod(window.strides)

    # A border that no input reaches must go through the epilogue too, so that then comes last.
    inside = all(isinstance(width, int) and width >= 0 for width in (*window.before, *window.after))
    early = (
        fused is not None
        and inside
        and all(value.count in (1, channels) and value.shape[-1] == value.count for value in operands)
    )
    inputs, dtype = [image, weights], image.dtype
    if fused and early:
        for value in operands:
            grouped = builder.reshape(builder.broadcast(builder.reshape(value, [-1]), [channels]), (groups, 1, -1))
            tiled = builder.broadcast(grouped, (groups, phases, channels // groups))
            inputs.append(builder.with_rank(builder.reshape(tiled, [-1]), len(shape)))
        primitive, dtype = p.Fused(primitive, 2, fused.epilogue), node.output.dtype
    result = builder.emit(primitive, inputs, (shape[0], *positions, channels * phases), dtype)

    result = builder.reshape(result, (shape[0], *positions, groups, *window.strides, channels // groups))
    pairs = [axis for index in range(axes) for axis in (1 + index, axes + 2 + index)]
    full = [count * stride for count, stride in zip(positions, window.strides)]
    result = builder.reshape(
        builder.transpose(result, [0, *pairs, axes + 1, 2 * axes + 2]), (shape[0], *full, channels)
    )
    after = [wanted + before - size for wanted, before, size in zip(shape[1:-1], window.before, full)]
    result = builder.assume_shape(
        builder.pad(result, [0, *(-width for width in window.before), 0], [0, *after, 0]), shape
    )
    if fused and not early:
        return builder.emit(p.Map(fused.epilogue), [result, *operands], shape, node.output.dtype)
    return result


def expand_transposed_convolutions(graph: Graph) -> Graph:
    return rewrite(graph, _expand)
