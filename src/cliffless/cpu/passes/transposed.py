"""Turns a transposed convolution into an ordinary one that computes every phase of the stride as extra channels."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Dim, Shape, nominal
from cliffless.graph.tensors import replaced
from cliffless.passes.rewriting import Rewriter, rewrite

_NOWHERE = -(2**60)


@dataclass(frozen=True)
class _Axis:
    """Taps `period` apart land a whole number of strides apart, so they form one phase.

    Position m of phase r is the output's pixel m * stride + r * dilation.
    """

    size: int
    stride: int
    dilation: int

    @property
    def period(self) -> int:
        return self.stride // math.gcd(self.stride, self.dilation)

    @property
    def phases(self) -> int:
        return min(self.period, self.size)

    @property
    def taps(self) -> int:
        """Of a phase."""
        return math.ceil(self.size / self.period)

    @property
    def step(self) -> int:
        """Between the pixels that those read."""
        return self.period * self.dilation // self.stride

    @property
    def is_in_order(self) -> bool:
        """Whether the phases of each position in turn are the output's pixels."""
        return self.phases == self.stride and 1 in (self.stride, self.dilation)


def _axes(window: p.Window) -> list[_Axis]:
    return list(map(_Axis, window.size, window.strides, window.dilations))


def _phase_count(window: p.Window) -> int:
    return math.prod(axis.phases for axis in _axes(window))


def _phase_weights(builder: Builder, weights: Value, window: p.Window, groups: int) -> Value:
    """Weights of shape (*taps, channels, groups * phases * outputs per group)."""
    axes = _axes(window)
    for number, axis in enumerate(axes):
        position = 2 * number  # each axis done so far has become (taps, phases)
        # Phase r takes, from the pixel j steps back, tap j * period + r; `size` picks zeros.
        index = np.arange(axis.taps)[::-1, None] * axis.period + np.arange(axis.phases)
        nothing = (0,) * weights.rank
        with_zeros = builder.pad(weights, nothing, replaced(nothing, position, 1))
        weights = builder.gather(with_zeros, constant(index.clip(max=axis.size)), position)
    rank = 2 * len(axes)
    outputs = nominal(weights.shape[-1])
    weights = builder.reshape(weights, (*weights.shape[:-1], groups, outputs // groups))
    weights = builder.transpose(weights, [*range(0, rank, 2), rank, rank + 1, *range(1, rank, 2), rank + 2])
    return builder.reshape(weights, (*weights.shape[: len(axes) + 1], outputs * _phase_count(window)))


def _put_in_order(builder: Builder, x: Value, position: int, axis: _Axis, first: Dim, pixels: Dim) -> Value:
    """Some pixels of the output along one axis, picked from the phases. Those that no phase reaches get zeros."""
    length = x.shape[position]
    shifts, landings = np.divmod(np.arange(axis.phases) * axis.dilation, axis.stride)
    # For each pixel of the first stride, its place in `x` once that has a zero at each end.
    firsts = np.full(axis.stride, _NOWHERE)
    firsts[landings] = 1 + np.arange(axis.phases) - shifts * axis.phases
    count = length // axis.phases + int(shifts[-1])
    strides = builder.reshape(builder.iota(count), (count, 1))
    places = builder.add(builder.multiply(strides, axis.phases), constant(firsts))
    places = builder.clip(places, 0, builder.scalar(length + 1))
    places = builder.pad(builder.reshape(places, [places.count]), [-first], [first + pixels - places.count])
    ends = replaced((0,) * x.rank, position, 1)
    return builder.gather(builder.pad(x, ends, ends), places, position)


def _for_each_phase(builder: Builder, operand: Value, shape: Shape, head: p.TransposedConvolution) -> Value:
    """An epilogue's operand, with one number for each channel or for all, repeated for each phase."""
    channels = nominal(shape[-1])
    phases = _phase_count(head.window)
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
    counts = [axis.phases for axis in _axes(window)]
    result = builder.reshape(phases, (batch, *positions, head.groups, *counts, channels // head.groups))
    pairs = [axis for index in range(axes) for axis in (1 + index, axes + 2 + index)]
    result = builder.transpose(result, [0, *pairs, axes + 1, 2 * axes + 2])
    result = builder.reshape(result, (batch, *(length * count for length, count in zip(positions, counts)), channels))
    cropped = list(window.before)
    for number, axis in enumerate(_axes(window)):
        if not axis.is_in_order:
            result = _put_in_order(builder, result, number + 1, axis, cropped[number], shape[number + 1])
            cropped[number] = 0
    after = [wanted + before - size for wanted, before, size in zip(shape[1:-1], cropped, result.shape[1:-1])]
    result = builder.pad(result, [0, *(-width for width in cropped), 0], [0, *after, 0])
    return builder.assume_shape(result, shape)


def _epilogue_can_stay(node: Node, window: p.Window) -> bool:
    """Whether it can run before the phases are interleaved. Pixels that no input reaches must go through it too."""
    channels = nominal(node.output.shape[-1])
    has_no_border = all(isinstance(width, int) and width >= 0 for width in (*window.before, *window.after))
    by_channel = all(value.count in (1, channels) and value.shape[-1] == value.count for value in node.inputs[2:])
    return has_no_border and by_channel and all(axis.is_in_order for axis in _axes(window))


def _expand(builder: Rewriter, node: Node) -> Value | None:
    fused = node.primitive if isinstance(node.primitive, p.Fused) else None
    head = fused.head if fused else node.primitive
    if not isinstance(head, p.TransposedConvolution):
        return None
    image, weights, *operands = node.inputs
    shape, dtype = node.output.shape, node.output.dtype
    weights = _phase_weights(builder, weights, head.window, head.groups)
    axes = _axes(head.window)
    taps = tuple(axis.taps for axis in axes)
    reach = tuple((axis.taps - 1) * axis.step for axis in axes)
    window = p.Window(taps, (1,) * len(axes), tuple(axis.step for axis in axes), reach, reach)
    convolution = p.Convolution(window, head.groups)
    positions = [size + extra for size, extra in zip(image.shape[1:-1], reach)]
    phases_shape = (shape[0], *positions, nominal(shape[-1]) * _phase_count(head.window))

    if fused and _epilogue_can_stay(node, head.window):
        rows = [_for_each_phase(builder, operand, shape, head) for operand in operands]
        phases = builder.emit(p.Fused(convolution, 2, fused.epilogue), [image, weights, *rows], phases_shape, dtype)
        return _interleave(builder, phases, shape, head)
    phases = builder.emit(convolution, [image, weights], phases_shape, image.dtype)
    result = _interleave(builder, phases, shape, head)
    return builder.emit(p.Map(fused.epilogue), [result, *operands], shape, dtype) if fused else result


def expand_transposed_convolutions(graph: Graph) -> Graph:
    return rewrite(graph, _expand)
