"""Runs layers whose operands are dequantised bytes on the bytes themselves.

A product becomes exact int32 sums, which are then dequantised. A bias joins the sums, and the quantisation
after them becomes one multiplication. All of that is elementwise, so it ends in the kernel's epilogue.
"""

from __future__ import annotations

import math

import numpy as np

from cliffless.cpu.passes.dequantization import Stored, number, quantized, step_size, stored
from cliffless.cpu.passes.quantization import saturated, whole_steps
from cliffless.cpu.passes.residuals import steps_of_sum
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32, INT32, INT64
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.recorder import constant
from cliffless.passes.rewriting import Rewriter, rewrite

_INT32_MAX = 2**31 - 1
_SCALE_TOLERANCE = 1e-6  # a quantiser may round the product of two scales differently


def _largest_sum(product: Node) -> int:
    shape = product.inputs[1].shape
    depth = shape[-2] if isinstance(product.primitive, p.MatMul) else sizes.product(shape[:-1])
    return sizes.bounds(depth)[1] * 255 * 255


def _product(builder: Rewriter, node: Node) -> Value | None:
    x, weights = (stored(builder, value) for value in node.inputs[:2])
    if not (x and weights and x.is_bytes and weights.is_bytes and x.is_uniform) or _largest_sum(node) > _INT32_MAX:
        return None
    if any(size != 1 for parameter in (weights.scale, weights.zero) for size in parameter.shape[:-1]):
        return None
    scales, zeros = (builder.reshape(parameter, parameter.shape[-1:]) for parameter in (weights.scale, weights.zero))
    inputs = [x.data, weights.data, builder.reshape(x.zero, ()), builder.broadcast(zeros, weights.data.shape[-1:])]
    sums = builder.emit(node.primitive, inputs, node.output.shape, INT32)
    return builder.dequantize(sums, builder.multiply(builder.reshape(x.scale, ()), scales), constant(0, INT32))


def _operation(node: Node | None) -> tuple[str, list[Value]]:
    """The name and the operands of a map of one operation on two values."""
    if node is None or not isinstance(node.primitive, p.Map):
        return "", []
    term = node.primitive.formula
    if [argument.operation for argument in term.arguments] != ["operand", "operand"]:
        return "", []
    return term.operation, [node.inputs[int(argument.number)] for argument in term.arguments]


def _sums(builder: Rewriter, value: Value) -> Stored | None:
    found = stored(builder, value)
    is_sums = found and found.data.dtype == INT32 and found.zero.constant is not None and not found.zero.constant.any()
    return found if is_sums else None


def _bias(builder: Rewriter, node: Node) -> Value | None:
    operation, operands = _operation(node)
    parts = [part for value in operands if (part := _sums(builder, value))]
    if operation != "add" or len(parts) < 2:
        return None
    sums, bias = sorted(parts, key=lambda part: part.data.constant is not None)
    product = builder.producer(sums.data)
    if product is None or not isinstance(product.primitive, p.MatMul | p.Convolution) or len(product.inputs) < 4:
        return None
    if bias.data.constant is None or bias.scale.constant is None or sums.scale.constant is None:
        return None
    fits = np.abs(bias.data.constant.astype(INT64)).max(initial=0) <= _INT32_MAX - _largest_sum(product)
    if not fits or not np.allclose(bias.scale.constant, sums.scale.constant, _SCALE_TOLERANCE, 0):
        return None
    total = builder.dequantize(builder.add(sums.data, bias.data), sums.scale, sums.zero)
    return total if total.shape == node.output.shape else None


def _dequantized_constant(builder: Rewriter, value: Value) -> Value:
    """The value as a constant, if it is dequantised from a constant row. The builder leaves those for products."""
    source = stored(builder, value)
    if source is None or sizes.product(value.shape[:-1]) != 1:
        return value
    data, scale, zero = (part.constant for part in source)
    if data is None or scale is None or zero is None:
        return value
    return constant((data.astype(INT64) - zero).astype(value.dtype) * scale)


def _with_constant(builder: Rewriter, x: Value, *operations: str) -> tuple[str, Value, Value] | None:
    """(operation, a value of the same shape, a constant without NaN), if `x` is one of these operations on such."""
    operation, operands = _operation(builder.producer(x))
    if operation not in operations:
        return None
    if operation != "add":
        operands = [_dequantized_constant(builder, value) for value in operands]
    inner, other = sorted(operands, key=lambda value: value.constant is not None)
    if other.constant is None or inner.shape != x.shape or np.isnan(other.constant).any():
        return None
    return operation, inner, other


def _scaled_sums(builder: Rewriter, x: Value, scale: Value, zero: Value) -> Value | None:
    """The quantisation of dequantised sums, to which a bias in floats may have been added."""
    biased = _with_constant(builder, x, "add")
    if (sums := _sums(builder, biased[1] if biased else x)) is None:
        return None
    factor = builder.divide(sums.scale, scale)
    steps = builder.multiply(builder.cast(sums.data, x.dtype), factor)
    if biased:
        steps = builder.add(steps, builder.divide(biased[2], scale))
    is_small = not biased and factor.constant is not None and bool((np.abs(factor.constant) <= 0.5).all())
    return saturated(builder, whole_steps(builder, steps, fits_int32=is_small), zero)


def _scaled_addition(builder: Rewriter, x: Value, scale: float, zero: Value) -> Value | None:
    """The quantisation of the sum of two dequantised tensors."""
    operation, operands = _operation(builder.producer(x))
    parts = [part for value in operands if (part := stored(builder, value))]
    if operation != "add" or len(parts) < 2 or builder.reads[x] > 1:
        return None
    steps = steps_of_sum(builder, parts[0], parts[1], scale, zero)
    return steps and saturated(builder, whole_steps(builder, steps, fits_int32=True), zero)


def _requantize(builder: Rewriter, node: Node) -> Value | None:
    """Quantising keeps the order of values, so clamps can follow it. There they work on bytes, or are idle."""
    x, scale, zero = node.inputs
    size = step_size(scale)
    if size is None or number(zero) is None or zero.dtype.itemsize > 2:
        return None
    clamps = []
    while found := _with_constant(builder, x, "min", "max"):
        operation, x, bound = found
        clamps.append((operation, bound))
    result = _scaled_sums(builder, x, scale, zero) or _scaled_addition(builder, x, size, zero)
    limits = np.iinfo(zero.dtype)
    if result is None:
        if not clamps or not stored(builder, x):
            return None
        result = quantized(builder, x, scale, zero)
    for operation, bound in reversed(clamps):
        edge = builder.quantize(bound, scale, zero)
        idle_edge = limits.max if operation == "min" else limits.min
        if edge.constant is None or (edge.constant != idle_edge).any():
            result = builder.map(operation, result, edge)
    return result


def _average(builder: Rewriter, node: Node, pool: p.Pool, source: Stored) -> Value | None:
    pads = {*pool.window.before, *pool.window.after}
    if (pool.counts_padding and pads != {0}) or math.prod(pool.window.size) * 255 >= 2**24:
        return None
    mean = builder.emit(pool, [source.data], node.output.shape, FLOAT32)
    return builder.multiply(builder.subtract(mean, builder.cast(source.zero, FLOAT32)), source.scale)


def _total(builder: Rewriter, node: Node, reduce: p.Reduce, source: Stored) -> Value:
    count = sizes.product(source.data.shape[axis] for axis in reduce.axes)
    wide = INT32 if sizes.bounds(count)[1] * 255 <= _INT32_MAX else INT64
    total = builder.emit(reduce, [source.data], node.output.shape, wide)
    offset = builder.multiply(builder.cast(source.zero, wide), builder.cast(builder.scalar(count), wide))
    return builder.multiply(builder.cast(builder.subtract(total, offset), FLOAT32), source.scale)


def _rule(builder: Rewriter, node: Node) -> Value | None:
    primitive = node.primitive
    if isinstance(primitive, p.MatMul | p.Convolution):
        return _product(builder, node)
    if isinstance(primitive, p.Map):
        return _bias(builder, node)
    if isinstance(primitive, p.Quantize):
        return _requantize(builder, node)
    if isinstance(primitive, p.Pool | p.Reduce) and node.output.dtype == FLOAT32:
        source = stored(builder, node.inputs[0])
        if source and source.is_bytes and source.is_uniform:
            if isinstance(primitive, p.Pool):
                return _average(builder, node, primitive, source) if primitive.operation == "average" else None
            return _total(builder, node, primitive, source) if primitive.operation == "sum" else None
    return None


def use_integer_kernels(graph: Graph) -> Graph:
    return rewrite(graph, _rule)
