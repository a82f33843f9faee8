"""Moves transposes down the graph until they cancel, so that images stay channels-last between convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from cliffless.graph import primitives as p
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.sizes import Dim, Shape, nominal
from cliffless.passes.rewriting import Rewriter, rewrite

T = TypeVar("T")
Order = tuple[int, ...]
_MOST_STEPS_BACK = 8


def _inverse(order: Sequence[int]) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _permuted(items: Sequence[T], order: Sequence[int]) -> tuple[T, ...]:
    return tuple(items[axis] for axis in order)


def _transposed(builder: Rewriter, x: Value, order: Sequence[int]) -> Value:
    if made := builder.made_by(x, p.Transpose):
        x, order = made[1].inputs[0], _permuted(made[0].order, order)
    return builder.transpose(x, order)


def reshape_groups(before: Shape, after: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of old and of new axes that visibly hold the same elements. Old unit axes are left out."""
    old = [axis for axis, size in enumerate(before) if size != 1]
    groups: list[tuple[list[int], list[int]]] = []
    pending: list[int] = []
    count: Dim = 1
    for axis, size in enumerate(after):
        if size == 1 and groups and not pending:
            groups[-1][1].append(axis)
            continue
        pending, count = [*pending, axis], count * size
        held: Dim = 1
        for taken in range(len(old) + 1):
            if held == count:
                groups.append((old[:taken], pending))
                old, pending, count = old[taken:], [], 1
                break
            held = held * before[old[taken]] if taken < len(old) else held
    return [*groups, (old, pending)] if old or pending else groups


def _sink_through_reshape(builder: Rewriter, x: Value, order: Order, shape: Shape) -> Value | None:
    """Keeps the groups of axes in the order that they have in memory."""
    groups = reshape_groups(x.shape, shape)
    if not all(new for _, new in groups):
        return None
    groups.sort(key=lambda group: min((order[axis] for axis in group[0]), default=-1))
    old = [axis for old_axes, _ in groups for axis in old_axes]
    new = [axis for _, new_axes in groups for axis in new_axes]
    moving = iter(old)
    stored = _transposed(builder, x, [axis if x.shape[axis] == 1 else next(moving) for axis in _inverse(order)])
    if stored.shape != (wanted := _permuted(shape, new)):
        stored = builder.emit(p.Reshape(), [stored], wanted, x.dtype)
    return _transposed(builder, stored, _inverse(new))


def _in_stored_order(node: Node, order: Order) -> tuple[p.Primitive, int] | None:
    """The primitive for operands in memory order, and how many leading inputs are such operands."""
    stored = _inverse(order)
    last = len(order) - 1
    match primitive := node.primitive:
        case p.Map() | p.Broadcast() | p.Quantize() | p.Dequantize():
            return primitive, len(node.inputs)
        case p.Concat(axis):
            return p.Concat(order[axis]), len(node.inputs)
        case p.Slice(starts, steps):
            return p.Slice(_permuted(starts, stored), _permuted(steps, stored)), 1
        case p.Pad(before, after):
            return p.Pad(_permuted(before, stored), _permuted(after, stored)), 1
        case p.Reduce(operation, axes):
            return p.Reduce(operation, tuple(sorted(order[axis] for axis in axes))), 1
        case p.Gather(axis) | p.Resample(axis) if node.output.rank == len(order):
            return replace(primitive, axis=order[axis]), 1
        case p.Accumulate(axis=axis) | p.Normalize(axis=axis):
            return replace(primitive, axis=order[axis]), 1
        case p.Softmax(axis) if axis != last or order[axis] == last:
            return replace(primitive, axis=order[axis]), 1
    return None


def _comes_in_rows(builder: Rewriter, value: Value) -> bool:
    """Whether a layer wrote the value as it is, with no transpose since. The next layer will want it so too."""
    for _ in range(_MOST_STEPS_BACK):
        node = builder.producer(value)
        if node is None or not isinstance(node.primitive, p.Map | p.Reshape | p.Concat | p.Slice):
            return node is not None and isinstance(
                node.primitive, p.MatMul | p.StoredMatMul | p.Convolution | p.Normalize
            )
        value = max(node.inputs, key=lambda each: nominal(each.count))
    return False


def _sink(builder: Rewriter, node: Node) -> Value | None:
    if isinstance(node.primitive, p.Transpose):
        return _transposed(builder, node.inputs[0], node.primitive.order)
    # The layout follows the largest operand: a small one in another layout is cheap to read.
    operands = node.inputs if isinstance(node.primitive, p.Map | p.Concat) else node.inputs[:1]
    largest = max((nominal(value.count) for value in operands), default=0)
    leaders = [value for value in operands if 4 * max(nominal(value.count), 1) >= largest]
    order = next((made[0].order for value in leaders if (made := builder.made_by(value, p.Transpose))), None)
    if order is None or any(_comes_in_rows(builder, value) for value in leaders):
        return None
    if isinstance(node.primitive, p.Reshape):
        return _sink_through_reshape(builder, node.inputs[0], order, node.output.shape)
    if (found := _in_stored_order(node, order)) is None:
        return None
    (primitive, count), stored = found, _inverse(order)
    inputs = [*(_transposed(builder, value, stored) for value in node.inputs[:count]), *node.inputs[count:]]
    result = builder.emit(primitive, inputs, _permuted(node.output.shape, stored), node.output.dtype)
    return builder.transpose(result, order)


def sink_transposes(graph: Graph) -> Graph:
    return rewrite(graph, _sink)
