"""Shape arithmetic, and the operators that rearrange, join or pad tensors."""

from __future__ import annotations

from cliffless.formats.layers import arithmetic, movement
from cliffless.formats.tflite import tensors
from cliffless.formats.tflite.importer import Importer
from cliffless.formats.tflite.operators.elementwise import activated
from cliffless.formats.tflite.registry import Byte, Ints, operator
from cliffless.graph import sizes
from cliffless.graph.formula import INT32
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Dim, Shape


@operator("SHAPE", raw=True)
def shape_of(b: Importer, x: Value) -> Value:
    dtype = tensors.storage(b.operator.outputs[0])
    if dtype.kind != "i" or dtype.itemsize < 4:
        b.fail(f"a shape must be int32 or int64, got {dtype}")
    return b.size_tensor(x.shape, dtype=dtype)


@operator("RANK", raw=True)
def rank_of(b: Importer, x: Value) -> Value:
    return constant(x.rank, INT32)


@operator("RESHAPE", 17, raw=True)
def reshape(b: Importer, x: Value, shape: Value | None, *, new_shape: Ints = ()) -> Value:
    """Old files give the shape as an option, in which [0] stands for a scalar."""
    if shape is None or shape.rank != 1:
        return b.reshape(x, () if new_shape == (0,) else new_shape)
    asked = b.sizes_in(shape)
    if any(dim == -1 for dim in asked):
        return b.reshape(x, asked)
    rest = x.count // sizes.maximum(-sizes.product(asked), 1)  # a size from data may turn out to be -1
    return b.reshape(x, [dim if b.is_size(dim) else sizes.select(sizes.equal(dim, -1), rest, dim) for dim in asked])


@operator("SQUEEZE", 30, raw=True)
def squeeze(b: Importer, x: Value, *, axes: Ints = ()) -> Value:
    ones = (axis for axis, dim in enumerate(x.shape) if b.static(dim, "the axes that a squeeze removes") == 1)
    return movement.squeeze(b, x, axes or ones)


@operator("EXPAND_DIMS", raw=True)
def expand_dims(b: Importer, x: Value, axis: Value) -> Value:
    return movement.unsqueeze(b, x, [b.axis_in(axis, x.rank + 1)])


@operator("TRANSPOSE", raw=True)
def transpose(b: Importer, x: Value, order: Value) -> Value:
    return b.transpose(x, [b.axis(axis, x.rank) for axis in b.integers_in(order, "the order of axes")])


@operator("REVERSE_V2", raw=True)
def reverse(b: Importer, x: Value, axes: Value) -> Value:
    for axis in b.integers_in(axes, "the axes"):
        x = movement.reverse(b, x, axis)
    return x


@operator("CONCATENATION", 10)
def concatenate(b: Importer, *parts: Value, axis: int = 0, activation: Byte = 0) -> Value:
    return activated(b, b.concat(parts, axis), activation)


@operator("PACK", 59, raw=True)
def pack(b: Importer, *parts: Value, count: int = 0, axis: int = 0) -> Value:
    return movement.stack(b, parts, axis)


@operator("UNPACK", 64, raw=True)
def unpack(b: Importer, x: Value, *, count: int = 0, axis: int = 0) -> list[Value]:
    return [movement.squeeze(b, part, [axis]) for part in movement.split(b, x, axis, [1] * len(b.operator.outputs))]


@operator("SPLIT", raw=True)
def split(b: Importer, axis: Value, x: Value) -> list[Value]:
    return movement.split_evenly(b, x, b.axis_in(axis, x.rank), len(b.operator.outputs))


@operator("SPLIT_V", raw=True)
def split_unevenly(b: Importer, x: Value, lengths: Value, axis: Value) -> list[Value]:
    """One length may be -1, and takes what is left."""
    position = b.axis_in(axis, x.rank)
    given = b.sizes_in(lengths) if lengths.constant is None else tuple(map(int, lengths.constant.flat))
    rest = x.shape[position] - sum(given, 1)
    return movement.split(b, x, position, [sizes.select(sizes.equal(length, -1), rest, length) for length in given])


@operator("TILE", raw=True)
def tile(b: Importer, x: Value, repeats: Value) -> Value:
    return movement.tile(b, x, b.sizes_in(repeats))


@operator("BROADCAST_TO", raw=True)
def broadcast_to(b: Importer, x: Value, shape: Value) -> Value:
    return b.broadcast(x, b.sizes_in(shape))


@operator("BROADCAST_ARGS")
def broadcast_shapes(b: Importer, first: Value, second: Value) -> Value:
    return b.size_tensor(b.broadcast_shape(b.sizes_in(first), b.sizes_in(second)), dtype=first.dtype)


@operator("FILL", raw=True)
def fill(b: Importer, shape: Value, value: Value) -> Value:
    return b.broadcast(b.reshape(value, ()), b.sizes_in(shape))


@operator("RANGE")
def number_range(b: Importer, start: Value, limit: Value, step: Value) -> Value:
    return arithmetic.number_range(b, start, limit, step)


def _widths(b: Importer, pairs: Value, axes: int) -> tuple[Shape, Shape]:
    widths = b.sizes_in(pairs)
    if len(widths) != 2 * axes:
        b.fail(f"expected a pair of widths for each of {axes} axes, got {pairs}")
    for width in widths:
        b.require(sizes.at_most(0, width), "widths {} must not be negative", widths)
    return widths[::2], widths[1::2]


@operator("PAD")
def pad(b: Importer, x: Value, widths: Value, value: Value | None) -> Value:
    before, after = _widths(b, widths, x.rank)
    return b.pad(x, before, after, value or 0)


@operator("PADV2", raw=True)
def pad_with(b: Importer, x: Value, widths: Value, value: Value) -> Value:
    return pad(b, x, widths, value)


@operator("MIRROR_PAD", 77, raw=True)
def mirror_pad(b: Importer, x: Value, widths: Value, *, repeats_edge: bool = False) -> Value:
    before, after = _widths(b, widths, x.rank)
    return movement.pad_by_copying(b, x, before, after, "symmetric" if repeats_edge else "reflect")


@operator("DEPTH_TO_SPACE", 94, raw=True)
def depth_to_space(b: Importer, x: Value, *, block: int = 0) -> Value:
    return movement.depth_to_space(b, x, block)


@operator("SPACE_TO_DEPTH", 19, raw=True)
def space_to_depth(b: Importer, x: Value, *, block: int = 0) -> Value:
    return movement.space_to_depth(b, x, block)


def _block(b: Importer, x: Value, block: Value) -> list[int]:
    sides = b.integers_in(block, "the block's shape")
    if not 0 < len(sides) < x.rank or min(sides) < 1:
        b.fail(f"a block of {sides} does not fit {x}")
    return sides


def _spatial(widths: Shape, rank: int, sign: int = 1) -> list[Dim]:
    return [0, *(sign * width for width in widths), *[0] * (rank - len(widths) - 1)]


@operator("SPACE_TO_BATCH_ND")
def space_to_batch(b: Importer, x: Value, block: Value, widths: Value) -> Value:
    sides = _block(b, x, block)
    count, rank = len(sides), x.rank
    before, after = (_spatial(side, rank) for side in _widths(b, widths, count))
    x = b.pad(x, before, after)
    batch, rest, cells = x.shape[0], x.shape[count + 1 :], [size // side for size, side in zip(x.shape[1:], sides)]
    x = b.reshape(x, (batch, *(size for pair in zip(cells, sides) for size in pair), *rest))
    x = b.transpose(x, [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, x.rank)])
    return b.reshape(x, (batch * sizes.product(sides), *cells, *rest))


@operator("BATCH_TO_SPACE_ND", raw=True)
def batch_to_space(b: Importer, x: Value, block: Value, crops: Value) -> Value:
    sides = _block(b, x, block)
    count, batch = len(sides), x.shape[0] // sizes.product(sides)
    cells, rest = x.shape[1 : count + 1], x.shape[count + 1 :]
    x = b.reshape(x, (*sides, batch, *cells, *rest))
    pairs = [axis for index in range(count) for axis in (count + 1 + index, index)]
    x = b.transpose(x, [count, *pairs, *range(2 * count + 1, x.rank)])
    x = b.reshape(x, (batch, *(size * side for size, side in zip(cells, sides)), *rest))
    before, after = (_spatial(side, x.rank, -1) for side in _widths(b, crops, count))
    return b.pad(x, before, after)
