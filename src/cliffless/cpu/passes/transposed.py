"""Turns a transposed convolution into an ordinary one that computes every phase of the stride as extra channels."""

from __future__ import annotations

import math

import numpy as np

from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Shape, nominal
from cliffless.graph.tensors import replaced
from cliffless.passes.rewriting import Rewriter, rewrite


def _phase_weights(
    builder: Builder, weights: Value, window: p.Window, groups: int
) -> tuple[Value, list[int], list[int]]:
    """Weights of shape (*taps, channels, groups * phases * outputs per group), their taps, and their dilations."""
    taps = []
    dilations = []
    for axis, (size, stride, dilation) in enumerate(zip(window.size, window.strides, window.dilations)):
        position = 2 * axis  # each axis done so far has become (taps, phases)
        step = dilation if stride == 1 else 1
        count = (size - 1) * dilation // (stride * step) + 1
        # Output phase f takes, from the pixel j steps back, the tap that lies at j * stride + f; `size` picks zeros.
        offsets = np.arange(count)[::-1, None] * stride * step + np.arange(stride)
        index = np.where((offsets % dilation == 0) & (offsets // dilation < size), offsets // dilation, size)
        nothing = (0,) * weights.rank
        with_zeros = builder.pad(weights, nothing, replaced(nothing, position, 1))
        weights = builder.gather(with_zeros, constant(index), position)
        taps.append(count)
        dilations.append(step)
    rank = 2 * len(taps)
    outputs = nominal(weights.shape[-1])
    weights = builder.reshape(weights, (*weights.shape[:-1], groups, outputs // groups))
    weights = builder.transpose(weights, [*range(0, rank, 2), rank, rank + 1, *range(1, rank, 2), rank + 2])
    weights = builder.reshape(weights, (*weights.shape[: len(taps) + 1], outputs * math.prod(window.strides)))
    return weights, taps, dilations


def _for_each_phase(builder: Builder, operand: Value, shape: Shape, head: p.TransposedConvolution) -> Value:
    """An epilogue's operand, with one number for each channel or for all, repeated for each phase."""
    channels = nominal(shape[-1])
    phases = math.prod(head.window.strides)
    row = builder.broadcast(builder.reshape(operand, [-1]), [channels])
    grouped = builder.reshape(row, (head.groups, 1, -1))
    tiled = builder.broadcast(grouped, (head.groups, phases, channels // head.groups))
    return builder.with_rank(builder.reshape(tiled, [-1]), len(shape))


def _interleave(builder: Builder, phases: Value, shape: Shape, head: p.TransposedConvolution) -> Value:
    """Moves the phases from the channels into the spatial axes, and crops or pads the result to `shape`."""
    window = head.window
    batch, *positions, _ = phases.shape
    channels = nominal(shape[-1])
    axes = len(positions)
    result = builder.reshape(phases, (batch, *positions, head.groups, *window.strides, channels // head.groups))
    pairs = [axis for index in range(axes) for axis in (1 + index, axes + 2 + index)]
    result = builder.transpose(result, [0, *pairs, axes + 1, 2 * axes + 2])
    full = [count * stride for count, stride in zip(positions, window.strides)]
    result = builder.reshape(result, (batch, *full, channels))
    after = [wanted + before - size for wanted, before, size in zip(shape[1:-1], window.before, full)]
    result = builder.pad(result, [0, *(-width for width in window.before), 0], [0, *after, 0])
    return builder.assume_shape(result, shape)


def _epilogue_can_stay(node: Node, window: p.Window) -> bool:
    """Whether it can run before the phases are interleaved. A border that no input reaches must go through it too."""
    channels = nominal(node.output.shape[-1])
    has_no_border = all(isinstance(width, int) and width >= 0 for width in (*window.before, *window.after))
    by_channel = all(value.count in (1, channels) and value.shape[-1] == value.count for value in node.inputs[2:])
    return has_no_border and by_channel


def _expand(builder: Rewriter, node: Node) -> Value | None:
    fused = node.primitive if isinstance(node.primitive, p.Fused) else None
    head = fused.head if fused else node.primitive
    if not isinstance(head, p.TransposedConvolution):
        return None
    image, weights, *operands = node.inputs
    shape, dtype = node.output.shape, node.output.dtype
    weights, taps, dilations = _phase_weights(builder, weights, head.window, head.groups)
    reach = tuple((count - 1) * step for count, step in zip(taps, dilations))
    window = p.Window(tuple(taps), (1,) * len(taps), tuple(dilations), reach, reach)
    convolution = p.Convolution(window, head.groups)
    positions = [size + extra for size, extra in zip(image.shape[1:-1], reach)]
    phases_shape = (shape[0], *positions, nominal(shape[-1]) * math.prod(head.window.strides))

    if fused and _epilogue_can_stay(node, head.window):
        rows = [_for_each_phase(builder, operand, shape, head) for operand in operands]
        phases = builder.emit(p.Fused(convolution, 2, fused.epilogue), [image, weights, *rows], phases_shape, dtype)
        return _interleave(builder, phases, shape, head)
    phases = builder.emit(convolution, [image, weights], phases_shape, image.dtype)
    result = _interleave(builder, phases, shape, head)
    return builder.emit(p.Map(fused.epilogue), [result, *operands], shape, dtype) if fused else result


def expand_transposed_convolutions(graph: Graph) -> Graph:
    return rewrite(graph, _expand)
