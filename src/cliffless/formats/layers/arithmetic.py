"""Arithmetic that takes more than one primitive."""

from __future__ import annotations

import numpy as np

from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.builder import Builder
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant


def sign(b: Builder, x: Value) -> Value:
    """-1 or 1; zeros and NaN stay as they are."""
    return b.map("select", b.map("less", 0, x), 1, b.map("select", b.map("less", x, 0), -1, x))


def floor_mod(b: Builder, x: Value, y: Value) -> Value:
    """The remainder that has the divisor's sign."""
    rest = b.map("rem", x, y)
    if x.dtype.kind == "u":
        return rest
    is_zero, negative = b.map("equal", rest, 0), b.map("less", y, 0)
    signs_differ = b.map("and", b.map("not", is_zero), b.map("xor", b.map("less", rest, 0), negative))
    moved = b.map("select", signs_differ, b.add(rest, y), rest)
    return (
        moved
        if x.dtype.kind == "i"
        else b.map("select", is_zero, b.map("select", negative, constant(-0.0, x.dtype), 0), moved)
    )


def power(b: Builder, x: Value, y: Value) -> Value:
    """`x` to the power `y`, in the type of `x`. Integer powers of integers are exact."""
    if y.constant is not None and y.constant.size == 1 and y.rank <= x.rank:
        exponent = y.constant.item()
        if exponent in (1, 2, 3, 4):
            square = x if exponent == 1 else b.multiply(x, x)
            return square if exponent <= 2 else b.multiply(square, x if exponent == 3 else square)
        if exponent == 0.5 and x.dtype.kind == "f":
            return b.map("sqrt", x)
    if x.dtype.kind == "f":
        return b.map("pow", x, b.cast(y, x.dtype))
    if y.dtype.kind == "f":
        return b.cast(b.map("pow", b.cast(x, np.float64), b.cast(y, np.float64)), x.dtype)
    y = b.cast(y, np.int64)
    size = b.map("abs", y)
    size = b.map("min", size, b.add(b.map("and", size, 1), 62))  # past 63 only 0, 1 and -1 do not overflow
    result = constant(1, x.dtype)
    for bit in range(6):
        result = b.map("select", b.map("equal", b.map("and", size, 1 << bit), 0), result, b.multiply(result, x))
        x = b.multiply(x, x)
    return b.map("select", b.map("less", y, 0), b.divide(1, result), result)


def accumulate(
    b: Builder, operation: str, x: Value, axis: int, *, exclusive: bool = False, backwards: bool = False
) -> Value:
    """Running results of `add` or `mul` along an axis. A mask counts as int64, as in PyTorch, which exports it bare."""
    axis = b.axis(axis, x.rank)
    dtype = np.int64 if x.dtype == np.bool_ else x.dtype
    x = b.cast(x, np.float32 if dtype == np.float16 else dtype)
    return b.cast(b.emit(p.Accumulate(operation, axis, exclusive, backwards), [x], x.shape, x.dtype), dtype)


def number_range(b: Builder, start: Value, limit: Value, step: Value) -> Value:
    """start, start + step and so on, short of `limit`."""
    start, limit, step = (b.reshape(value, ()) for value in (start, limit, step))
    if start.dtype.kind == "f":
        span = b.subtract(b.cast(limit, np.float64), b.cast(start, np.float64))
        (count,) = b.read_sizes(b.cast(b.map("ceil", b.divide(span, b.cast(step, np.float64))), np.int64))
    else:
        first, last, stride = (b.read_sizes(b.cast(value, np.int64))[0] for value in (start, limit, step))
        b.require(1 - sizes.equal(stride, 0), "a range's step must not be zero")
        count = -sizes.floor_divide(first - last, stride)
    return b.add(b.multiply(b.cast(b.iota(sizes.maximum(count, 0)), start.dtype), step), start)
