"""Puts off each dequantisation until arithmetic needs it, so that data moves as bytes and meets integer kernels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cliffless.cpu.passes.quantization import saturated
from cliffless.graph import primitives as p
from cliffless.graph.formula import INT32, Array
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Shape, nominal
from cliffless.passes.rewriting import Rewriter, rewrite


class Stored(NamedTuple):
    """The integers that a real value is dequantised from. All three have its rank."""

    data: Value
    scale: Value
    zero: Value

    @property
    def is_uniform(self) -> bool:
        return self.scale.count == 1 and self.zero.count == 1

    @property
    def is_bytes(self) -> bool:
        return self.data.dtype.itemsize == 1


def stored(builder: Rewriter, value: Value) -> Stored | None:
    made = builder.made_by(value, p.Dequantize)
    return Stored(*made[1].inputs) if made and made[1].inputs[0].shape == value.shape else None


def number(value: Value) -> float | None:
    """The value of a constant of one element."""
    return value.constant.item() if value.constant is not None and value.constant.size == 1 else None


def step_size(scale: Value) -> float | None:
    """A single scale that keeps the order of values, and is far from overflow and underflow."""
    size = number(scale)
    return size if size is not None and 1e-30 < size < 1e30 else None


def _reshaped(parameter: Array, before: Shape, after: Shape) -> Value:
    """A broadcast parameter for a reshaped tensor, of size 1 along each axis where it does not vary."""
    if parameter.size == 1:
        return constant(parameter.reshape(()))
    spread = np.broadcast_to(parameter, list(map(nominal, before))).reshape(list(map(nominal, after)))
    for axis in range(spread.ndim):
        if (spread == (first := spread.take([0], axis))).all():
            spread = first
    return constant(spread)


def _commutes(node: Node, source: Stored) -> bool:
    """Whether the node only picks among its first input's elements, as it would among their integers."""
    match node.primitive:
        case p.Pool("max", window):  # a window that meets only padding has no element to pick
            pads = zip(window.before, window.after, window.size, window.dilations)
            meets_image = all(max(nominal(a), nominal(b)) < size and gap == 1 for a, b, size, gap in pads)
            return meets_image and step_size(source.scale) is not None
        case p.Reduce("min" | "max", axes):
            shape = source.data.shape
            return step_size(source.scale) is not None and all(isinstance(shape[a], int) and shape[a] for a in axes)
    return isinstance(node.primitive, (*p.VIEWS, p.Gather))


def _sink_through_move(builder: Rewriter, node: Node, source: Stored) -> Value | None:
    shape = node.output.shape
    data, scale, zero = source
    others = list(node.inputs[1:])
    if isinstance(node.primitive, p.Transpose):
        scale, zero = (builder.transpose(each, node.primitive.order) for each in (scale, zero))
    elif source.is_uniform:
        scale, zero = builder.reshape(scale, ()), builder.reshape(zero, ())
        if isinstance(node.primitive, p.Pad) and number(others[0]) == 0:
            others = [zero]
        elif not _commutes(node, source):
            return None
    elif isinstance(node.primitive, p.Reshape) and data.constant is not None and data.constant.size:
        if scale.constant is None or zero.constant is None or not all(isinstance(size, int) for size in shape):
            return None
        scale, zero = (_reshaped(each, data.shape, shape) for each in (scale.constant, zero.constant))
    else:
        return None
    return builder.dequantize(builder.emit(node.primitive, [data, *others], shape, data.dtype), scale, zero)


def _sink_through_concat(builder: Rewriter, node: Node) -> Value | None:
    parts = [part for value in node.inputs if (part := stored(builder, value))]
    kinds = {(part.data.dtype, number(part.scale), number(part.zero)) for part in parts}
    if len(parts) < len(node.inputs) or len(kinds) > 1 or None in kinds.pop()[1:]:
        return None
    joined = builder.emit(node.primitive, [part.data for part in parts], node.output.shape, parts[0].data.dtype)
    return builder.dequantize(joined, parts[0].scale, parts[0].zero)


def _shift(first: Value, second: Value) -> int:
    """How far the range of the first type lies above that of the second."""
    return int(np.iinfo(first.dtype).min) - int(np.iinfo(second.dtype).min)


def quantized(builder: Rewriter, x: Value, scale: Value, zero: Value) -> Value:
    """Between equal scales only the zero point moves. The parts of a concatenation are quantised one by one."""
    size = step_size(scale)
    origin = number(zero)
    source = stored(builder, x)
    if size is None or origin is None or zero.dtype.itemsize > 2:
        return builder.quantize(x, scale, zero)
    if source and source.data.dtype.itemsize <= 2 and number(source.scale) == size and source.is_uniform:
        if source.data.dtype == zero.dtype and number(source.zero) == origin:
            return source.data
        if source.is_bytes and zero.dtype.itemsize == 1 and number(source.zero) == origin + _shift(source.data, zero):
            return builder.bitcast(builder.map("xor", source.data, 0x80), zero.dtype)
        return saturated(builder, builder.subtract(*(builder.cast(v, INT32) for v in (source.data, source.zero))), zero)
    if (made := builder.made_by(x, p.Concat, only_here=True)) and all(stored(builder, v) for v in made[1].inputs):
        parts = [quantized(builder, part, scale, zero) for part in made[1].inputs]
        return builder.emit(made[0], parts, x.shape, zero.dtype)
    return builder.quantize(x, scale, zero)


def _own_copy(builder: Rewriter, value: Value) -> Value:
    """A dequantisation for one reader alone, which can then fuse with it."""
    source = stored(builder, value)
    shared = source and source.is_bytes and source.data.constant is None and builder.reads[value] > 1
    return builder.dequantize(*source) if source and shared else value


def _sink(builder: Rewriter, node: Node) -> Value | None:
    if not any(stored(builder, value) or builder.made_by(value, p.Concat) for value in node.inputs):
        return None
    match node.primitive:
        case p.Quantize() if node.inputs[0].shape == node.output.shape:
            return quantized(builder, _own_copy(builder, node.inputs[0]), *node.inputs[1:])
        case p.Concat():
            return _sink_through_concat(builder, node)
        case p.Map():
            inputs = [_own_copy(builder, value) for value in node.inputs]
            return builder.emit(node.primitive, inputs, node.output.shape, node.output.dtype)
    source = stored(builder, node.inputs[0])
    return _sink_through_move(builder, node, source) if source else None


def sink_dequantization(graph: Graph) -> Graph:
    return rewrite(graph, _sink)
