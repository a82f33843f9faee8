"""The middle layer of `Builder`: elementwise maps, data movement and reductions."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from cliffless.graph import formula, sizes
from cliffless.graph import primitives as p
from cliffless.graph.formula import BOOL, INT64, OPERATIONS, Formula
from cliffless.graph.model import Node, Value
from cliffless.graph.recorder import Recorder, constant
from cliffless.graph.sizes import Dim, Shape, Size


def replaced(shape: Shape, axis: int, *dims: Dim) -> Shape:
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def only_renames(node: Node, required: Container[Dim]) -> bool:
    """Whether the node is the slice that `assume_shape` makes, given the conditions that the graph requires."""
    before, after = node.inputs[0].shape, node.output.shape
    is_whole = node.primitive == p.Slice((0,) * len(before), (1,) * len(before))
    return is_whole and all(a == b or sizes.equal(a, b) in required for a, b in zip(before, after))


class TensorBuilder(Recorder):
    def axis(self, axis: int, rank: int) -> int:
        """An axis that may count from the end, as a position."""
        if not -rank <= axis < rank:
            self.fail(f"axis {axis} is out of range for a tensor of {rank} axes")
        return int(axis % rank)

    def broadcast_shape(self, *shapes: Shape) -> Shape:
        rank = max(map(len, shapes))
        result: Shape = (1,) * rank
        for shape in shapes:
            merged = tuple(map(sizes.broadcast, result, (1,) * (rank - len(shape)) + shape))
            for given in result, shape:
                for dim, full in zip(reversed(given), reversed(merged)):
                    self._require_stretches(dim, full, result, shape)
            result = merged
        return result

    def _require_stretches(self, dim: Dim, full: Dim, *shown: Shape) -> None:
        if dim != full and dim != 1:
            fits = sizes.maximum(sizes.equal(dim, full), sizes.equal(dim, 1))
            self.require(fits, "shapes {} and {} cannot be broadcast together", *shown)

    def with_rank(self, x: Value, rank: int) -> Value:
        return self._reshaped(x, (1,) * (rank - x.rank) + x.shape)

    def broadcasting(self, primitive: p.Primitive, inputs: Sequence[Value], dtype: formula.DType) -> Value:
        shape = self.broadcast_shape(*(value.shape for value in inputs))
        return self.emit(primitive, [self.with_rank(value, len(shape)) for value in inputs], shape, dtype)

    def map(self, operation: str, *arguments: Value | float) -> Value:
        """One of `formula.OPERATIONS`, with NumPy's broadcasting. Plain numbers take the tensors' type."""
        arity, kinds = OPERATIONS[operation]
        typed = [a for a in arguments[operation == "select" :] if isinstance(a, Value)]
        dtype = typed[0].dtype
        if len(arguments) != arity or dtype.kind not in kinds or any(value.dtype != dtype for value in typed):
            self.fail(f"`{operation}` is not defined on {' and '.join(str(value.dtype) for value in typed)}")
        values = [a if isinstance(a, Value) else constant(np.array(a).astype(dtype)) for a in arguments]
        if operation == "select" and values[0].dtype != BOOL:
            self.fail(f"a condition must be bool, got {values[0].dtype}")
        if dtype == np.float16:
            wide = self.map(operation, *(self.cast(v, np.float32) if v.dtype == dtype else v for v in values))
            return wide if wide.dtype == BOOL else self.cast(wide, dtype)
        result = formula.apply(operation, *(formula.operand(i, value.dtype) for i, value in enumerate(values)))
        return self.broadcasting(p.Map(result), values, result.dtype)

    def add(self, a: Value | float, b: Value | float) -> Value:
        return self.map("add", a, b)

    def subtract(self, a: Value | float, b: Value | float) -> Value:
        return self.map("sub", a, b)

    def multiply(self, a: Value | float, b: Value | float) -> Value:
        return self.map("mul", a, b)

    def divide(self, a: Value | float, b: Value | float) -> Value:
        return self.map("div", a, b)

    def clip(self, x: Value, low: Value | float, high: Value | float) -> Value:
        return self.map("min", self.map("max", x, low), high)

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        """As NumPy's `astype`."""
        result = formula.cast(formula.operand(0, x.dtype), dtype)
        return x if result.dtype == x.dtype else self.emit(p.Map(result), [x], x.shape, result.dtype)

    def bitcast(self, x: Value, dtype: DTypeLike) -> Value:
        """The same bits as another numeric type of the same width."""
        result = Formula("bitcast", (formula.operand(0, x.dtype),), np.dtype(dtype))
        if result.dtype.itemsize != x.dtype.itemsize or BOOL in (x.dtype, result.dtype):
            self.fail(f"the bits of {x.dtype} cannot be read as {result.dtype}")
        return x if result.dtype == x.dtype else self.emit(p.Map(result), [x], x.shape, result.dtype)

    def _reshaped(self, x: Value, shape: Shape) -> Value:
        return x if shape == x.shape else self.emit(p.Reshape(), [x], shape, x.dtype)

    def require_sizes(self, shape: Shape) -> None:
        for dim in shape:
            if not self.is_size(dim):
                self.require(sizes.at_most(0, dim), "shape {} has a negative size", shape)

    def reshape(self, x: Value, shape: Iterable[Dim]) -> Value:
        """One size may be a literal -1, which takes what is left."""
        asked = tuple(shape)
        known = [dim for dim in asked if dim != -1]
        if len(known) < len(asked) - 1:
            self.fail(f"shape {list(asked)} has more than one -1")
        self.require_sizes(tuple(dim for dim in known if dim not in x.shape))
        ours, theirs = list(x.shape), []
        for dim in known:  # cancelling whole axes first keeps polynomials out of the division
            if dim in ours and dim != 0:
                ours.remove(dim)
            else:
                theirs.append(dim)
        rest = sizes.floor_divide(sizes.product(ours), sizes.product(theirs))
        result = tuple(rest if dim == -1 else dim for dim in asked)
        self.same(x.count, sizes.product(result), "cannot reshape {} to {}", x.shape, asked)
        return self._reshaped(x, result)

    def assume_shape(self, x: Value, shape: Iterable[Dim]) -> Value:
        """`x` under other expressions for its sizes, which are required to be equal."""
        shape = tuple(shape)
        if len(shape) != x.rank:
            self.fail(f"expected a tensor of {len(shape)} axes, got {x}")
        for ours, theirs in zip(x.shape, shape):
            self.same(ours, theirs, "expected shape {}, got {}", shape, x.shape)
        return x if shape == x.shape else self.emit(p.Slice((0,) * x.rank, (1,) * x.rank), [x], shape, x.dtype)

    def transpose(self, x: Value, order: Iterable[int]) -> Value:
        order = tuple(map(int, order))
        if sorted(order) != list(range(x.rank)):
            self.fail(f"{list(order)} is not an order of {x.rank} axes")
        if order == tuple(range(x.rank)):
            return x
        return self.emit(p.Transpose(order), [x], [x.shape[axis] for axis in order], x.dtype)

    def slice(self, x: Value, axis: int, start: Dim, count: Dim, step: Dim = 1) -> Value:
        """`count` elements along an axis. It is an error if any is out of range."""
        axis = self.axis(axis, x.rank)
        size, last = x.shape[axis], start + (count - 1) * step
        if (start, count, step) == (0, size, 1):
            return x
        if step == 1:
            inside = sizes.minimum(sizes.at_most(0, start), sizes.at_most(start + count, size))
        else:
            inside = sizes.at_most(0, sizes.minimum(start, last)) * sizes.less(sizes.maximum(start, last), size)
        fits = sizes.maximum(sizes.equal(count, 0), sizes.minimum(sizes.at_most(0, count), inside))
        self.require(fits, "cannot take {} elements from position {} of an axis of {}", count, start, size)
        primitive = p.Slice(replaced((0,) * x.rank, axis, start), replaced((1,) * x.rank, axis, step))
        return self.emit(primitive, [x], replaced(x.shape, axis, count), x.dtype)

    def broadcast(self, x: Value, shape: Iterable[Dim]) -> Value:
        """`x` stretched to exactly `shape`."""
        shape = tuple(shape)
        if len(shape) < x.rank:
            self.fail(f"cannot broadcast {x} to {list(shape)}")
        self.require_sizes(shape)
        x = self.with_rank(x, len(shape))
        for dim, full in zip(x.shape, shape):
            self._require_stretches(dim, full, x.shape, shape)
        return x if shape == x.shape else self.emit(p.Broadcast(), [x], shape, x.dtype)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if not parts or any((part.rank, part.dtype) != (parts[0].rank, parts[0].dtype) for part in parts):
            self.fail(f"can only join tensors of one rank and type, got {list(parts)}")
        axis = self.axis(axis, parts[0].rank)
        shape = replaced(parts[0].shape, axis, 0)
        for part in parts[1:]:
            message, shown = "shapes {} and {} do not line up", (parts[0].shape, part.shape)
            shape = tuple(self.same(a, b, message, *shown) for a, b in zip(shape, replaced(part.shape, axis, 0)))
        parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        length = sum((part.shape[axis] for part in parts), 0)
        return self.emit(p.Concat(axis), parts, replaced(shape, axis, length), parts[0].dtype)

    def pad(self, x: Value, before: Sequence[Dim], after: Sequence[Dim], fill: Value | float = 0) -> Value:
        """A constant border. Negative widths crop."""
        fill = self.reshape(fill, ()) if isinstance(fill, Value) else constant(fill, x.dtype)
        if not len(before) == len(after) == x.rank or fill.dtype != x.dtype:
            self.fail(f"cannot pad {x} by {list(before)} and {list(after)} with {fill}")
        first, last = (tuple(map(self.at_least_zero, side)) for side in (before, after))
        final = tuple(a + size + b for a, size, b in zip(before, x.shape, after))
        shape = tuple(a + size + b for a, size, b in zip(first, x.shape, last))
        x = x if shape == x.shape else self.emit(p.Pad(first, last), [x, fill], shape, x.dtype)
        for axis, size in enumerate(final):  # cropping comes second, since it may reach into the other side's border
            x = self.slice(x, axis, first[axis] - before[axis], size)
        return x

    def iota(self, count: Dim) -> Value:
        self.require_sizes((count,))
        return self.emit(p.Iota(), [], (count,), INT64)

    def _indices(self, indices: Value) -> Value:
        if indices.dtype.kind not in "iu":
            self.fail(f"indices must be integers, got {indices.dtype}")
        return self.cast(indices, INT64)

    def gather(self, x: Value, indices: Value, axis: int, *, copies_up_to: int = 0) -> Value:
        axis, indices = self.axis(axis, x.rank), self._indices(indices)
        shape, size = replaced(x.shape, axis, *indices.shape), x.shape[axis]
        if indices.constant is not None and indices.constant.size == 1:
            index = int(indices.constant.item())
            inside = sizes.less(index if index >= 0 else -index - 1, size)
            self.require(inside, "index {} is out of range for an axis of {}", index, size)
            return self._reshaped(self.slice(x, axis, index if index >= 0 else index + size, 1), shape)
        return self.emit(p.Gather(axis, copies_up_to), [x, indices], shape, x.dtype)

    def gather_elements(self, x: Value, indices: Value, axis: int) -> Value:
        axis = self.axis(axis, x.rank)
        x = self.assume_shape(x, replaced(indices.shape, axis, x.shape[axis]))
        return self.emit(p.GatherElements(axis), [x, self._indices(indices)], indices.shape, x.dtype)

    def scatter(self, matrix: Value, indices: Value, rows: Value, operation: str | None = None) -> Value:
        """`matrix` with `rows` put at `indices`, or combined with what is there by add, mul, min or max."""
        if (matrix.rank, indices.rank, indices.dtype, rows.dtype) != (2, 1, INT64, matrix.dtype):
            self.fail(f"cannot put {rows} into {matrix} at indices of {indices}")
        if operation and (matrix.dtype.kind not in OPERATIONS[operation][1] or matrix.dtype == np.float16):
            self.fail(f"`{operation}` is not defined on {matrix.dtype}")
        rows = self.assume_shape(rows, (indices.count, matrix.shape[1]))
        return self.emit(p.Scatter(operation), [matrix, indices, rows], matrix.shape, matrix.dtype)

    def resample(self, x: Value, axis: int, indices: Value, weights: Value, *, copies_up_to: int = 0) -> Value:
        """Output j along the axis is the sum over t of weights[j, t] * x[indices[j, t]]."""
        axis = self.axis(axis, x.rank)
        if x.dtype.kind != "f" or weights.dtype != x.dtype or indices.rank != 2:
            self.fail(f"cannot resample {x} with indices {indices} and weights {weights}")
        inputs = [x, self.cast(indices, INT64), self.assume_shape(weights, indices.shape)]
        return self.emit(p.Resample(axis, copies_up_to), inputs, replaced(x.shape, axis, indices.shape[0]), x.dtype)

    def reduce(self, operation: str, x: Value, axes: Iterable[int], *, keep: bool = True) -> Value:
        """sum, mean, prod, min or max over any axes, or argmin or argmax over one."""
        axes = tuple(sorted({self.axis(axis, x.rank) for axis in axes}))
        count = sizes.product(x.shape[axis] for axis in axes)
        if operation == "mean":
            return self.divide(self.reduce("sum", x, axes, keep=keep), self.cast(self.scalar(count), x.dtype))
        if x.dtype == np.float16 or (x.dtype == BOOL and operation in ("sum", "prod")):
            self.fail(f"`{operation}` is not defined on {x.dtype}")
        finds = operation.startswith("arg")
        if finds:
            self.require(sizes.less(0, count), "cannot search an empty axis of shape {}", x.shape)
        shape = tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape))
        if finds or shape != x.shape:
            x = self.emit(p.Reduce(operation, axes), [x], shape, INT64 if finds else x.dtype)
        return x if keep else self._reshaped(x, tuple(dim for axis, dim in enumerate(shape) if axis not in axes))

    def element(self, vector: Value, index: int) -> Value:
        """One element as a scalar, which may be a constant even where the vector is not."""
        known = self._ratios.constant_element(vector, index)
        return self.reshape(self.slice(vector, 0, index, 1), ()) if known is None else constant(known, vector.dtype)

    def scalar(self, dim: Dim) -> Value:
        return self.size_tensor([dim], ())

    def static(self, dim: Dim, what: str) -> int:
        if isinstance(dim, Size):
            self.fail(f"{what} must be known before the model runs, but it is {dim}")
        return dim
