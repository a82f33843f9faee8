"""The top layer of `Builder`: the layers of a network, control flow and host steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from cliffless.errors import ModelError
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import BOOL, FLOAT32, INT32, INT64, Array, DType
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.recorder import constant, live_nodes
from cliffless.graph.sizes import Dim, Shape, Size
from cliffless.graph.stored import StoredMatrix
from cliffless.graph.tensors import TensorBuilder

LARGEST_WINDOW = 2**20  # for the span and the stride along one axis
_TOO_SMALL = "a window of {} is larger than the image of {} with its padding"
Branch = Callable[[], Sequence[Value]]
Body = Callable[[Value, Sequence[Value]], tuple[Value, Sequence[Value], Sequence[Value]]]


class Builder(TensorBuilder):
    """Builds a graph. Each method checks its operands, infers the result's symbolic shape, and folds if it can.

    What cannot be proved about sizes becomes a `Require` node, so that no kernel ever sees sizes that do not fit.
    """

    def emit(self, primitive: p.Primitive, inputs: Sequence[Value], shape: Iterable[Dim], dtype: DType) -> Value:
        """Also follows widened weights to their product, so that `explain` can say so."""
        reason = next((value.widened for value in inputs if value.widened), "")
        if reason and isinstance(primitive, p.MatMul):
            primitive = p.MatMul(reason)
        result = super().emit(primitive, inputs, shape, dtype)
        moves_weights = reason and isinstance(primitive, (*p.VIEWS, p.Map))
        if moves_weights and all(value.widened or value.constant is not None for value in inputs):
            result.widened = reason
        return result

    def _require_float(self, *values: Value) -> None:
        if any(value.dtype != values[0].dtype for value in values) or values[0].dtype not in (np.float32, np.float64):
            self.fail(f"expected float32 or float64 operands of one type, got {list(values)}")

    def softmax(self, x: Value, axis: int, *, logarithmic: bool = False) -> Value:
        self._require_float(x)
        return self.emit(p.Softmax(self.axis(axis, x.rank), logarithmic), [x], x.shape, x.dtype)

    def normalize(self, x: Value, epsilon: float, *, centered: bool = True, axis: int = -1) -> Value:
        self._require_float(x)
        return self.emit(p.Normalize(epsilon, centered, self.axis(axis, x.rank)), [x], x.shape, x.dtype)

    def rotate(self, x: Value, cosines: Value, sines: Value, rotation: p.Rotate) -> Value:
        self._require_float(x, cosines, sines)
        pairs, depth = rotation.pairs, x.shape[-1]
        self.require(sizes.at_most(2 * pairs, depth), "cannot turn {} pairs of {} features", pairs, depth)

        def fitted(table: Value) -> Value:
            table = self.with_rank(table, x.rank)
            leading = [1 if dim == 1 else full for dim, full in zip(table.shape[:-1], x.shape)]
            return self.broadcast(table, (*leading, 2 * pairs if rotation.by_feature else pairs))

        return self.emit(rotation, [x, fitted(cosines), fitted(sines)], x.shape, x.dtype)

    def append(self, past: Value, fresh: Value, starts: Value, capacity: Dim, lengths: str) -> Value:
        """A KV cache of `capacity` tokens, which is at least the past's. See `primitives.Append`."""
        if (past.rank, fresh.rank, fresh.dtype) != (4, 4, past.dtype):
            self.fail(f"cannot add the tokens {fresh} to a cache of {past}")
        batch, heads, length, depth = fresh.shape
        message = "a cache of shape {} cannot take tokens of shape {}"
        for axis in 0, 1, 3:
            self.same(past.shape[axis], fresh.shape[axis], message, past.shape, fresh.shape)
        self.require(sizes.at_most(length, capacity), "a cache of {} tokens has no room for {}", capacity, length)
        inputs = [past, fresh, self.assume_shape(self._indices(starts), (batch,))]
        return self.emit(p.Append(lengths), inputs, (batch, heads, capacity, depth), past.dtype)

    def _zero_points(self, a: Value, b: Value, zeros: tuple[Value, Value] | None) -> list[Value]:
        if zeros is None:
            return []
        for value, zero in zip((a, b), zeros):
            if value.dtype not in (np.int8, np.uint8) or zero.dtype != value.dtype:
                self.fail(f"expected an 8-bit operand and a zero point of its type, got {value} and {zero}")
        return [self.reshape(zeros[0], ()), self.broadcast(self.reshape(zeros[1], [-1]), b.shape[-1:])]

    def matmul(self, a: Value, b: Value, zeros: tuple[Value, Value] | None = None) -> Value:
        """NumPy's `matmul`. With zero points the operands are 8-bit, and the result is int32."""
        if not a.rank or not b.rank or (zeros is None and (a.dtype != b.dtype or a.dtype in (BOOL, np.float16))):
            self.fail(f"cannot multiply {a} by {b}")
        if a.rank == 1:
            row = self.matmul(self.with_rank(a, 2), b, zeros)
            return self.reshape(row, row.shape[:-2] + row.shape[-1:] if b.rank > 1 else ())
        if b.rank == 1:
            column = self.matmul(a, self.reshape(b, (*b.shape, 1)), zeros)
            return self.reshape(column, column.shape[:-1])
        depth = self.same(a.shape[-1], b.shape[-2], "cannot multiply {} by {}", a.shape, b.shape)
        a = self.assume_shape(a, (*a.shape[:-1], depth))
        b = self.assume_shape(b, (*b.shape[:-2], depth, b.shape[-1]))
        shape = (*self.broadcast_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        plain = all(dim == 1 for dim in b.shape[:-2])
        a = self.with_rank(a, len(shape))
        b = self.reshape(b, b.shape[-2:]) if plain else self.with_rank(b, len(shape))
        return self.emit(p.MatMul(), [a, b, *self._zero_points(a, b, zeros)], shape, INT32 if zeros else a.dtype)

    def widen(self, matrix: StoredMatrix, dtype: DType = FLOAT32) -> Value:
        return self.emit(p.Widen(matrix.coding), list(map(constant, matrix.arrays)), matrix.shape, dtype)

    def reorder_columns(self, x: Value, origins: Array) -> Value:
        """The left operand for a matrix from `StoredMatrix.regrouped`."""
        if np.array_equal(origins, np.arange(sizes.nominal(x.shape[-1]))):
            return x
        if origins.max() == x.shape[-1]:
            x = self.pad(x, [0] * x.rank, [0] * (x.rank - 1) + [1])
        return self.gather(x, constant(origins), -1)

    def check_window(self, image: Shape, window: p.Window) -> None:
        parts = window.size, window.strides, window.dilations, window.before, window.after
        if not image or any(len(part) != len(image) for part in parts):
            self.fail(
                f"a window of {list(window.size)} with its strides and pads does not match an image of {list(image)}"
            )
        if min(*window.size, *window.strides, *window.dilations) < 1:
            self.fail("window sizes, strides and dilations must be positive")
        if max(*window.spans, *window.strides, *window.dilations) > LARGEST_WINDOW:
            self.fail(f"a window's span or stride is past the limit of {LARGEST_WINDOW}")

    def _spatial(self, x: Value) -> Shape:
        if x.rank not in (3, 4):
            self.fail(f"expected an image with one or two spatial axes, got {x}")
        return x.shape[1:-1]

    def window_positions(self, image: Shape, window: p.Window, *, ceil: bool = False, overhang: bool = False) -> Shape:
        """How many places a window takes along each of the spatial sizes `image`.

        With `overhang`, a window that is too large by less than its stride takes one.
        """
        self.check_window(image, window)
        counts = []
        for size, span, stride, a, b in zip(image, window.spans, window.strides, window.before, window.after):
            self.require(sizes.at_most(0, sizes.minimum(a, b)), "pads {} and {} must not be negative", a, b)
            count = (size + a + b - span + (stride - 1 if ceil else 0)) // stride + 1
            if ceil and stride > 1:  # the extra window must start before the trailing padding
                count = count - sizes.at_most(size + a, (count - 1) * stride)
            elif (
                overhang
                and sizes.less(a + b + 1, span) != 0
                and sizes.exact_quotient(size + a + b - span, stride) is None
            ):
                fits = sizes.less(-stride, size + a + b - span) * sizes.less(0, size)
                self.require(fits, _TOO_SMALL, window.spans, image)
                count = sizes.maximum(count, 1)
            self.require(sizes.less(0, count), _TOO_SMALL, window.spans, image)
            counts.append(count)
        return tuple(counts)

    def _match_weights(self, x: Value, weights: Value, window: p.Window, groups: int) -> Value:
        if weights.rank != x.rank or weights.shape[:-2] != window.size:
            self.fail(f"weights of {weights} do not match a window of {list(window.size)} on {x}")
        channels, outputs = (self.static(dim, "a convolution's channel count") for dim in weights.shape[-2:])
        if groups < 1 or outputs % groups:
            self.fail(f"{outputs} output channels cannot form {groups} groups")
        message = "the weights take {} channels, but the image has {}"
        self.same(x.shape[-1], channels * groups, message, channels * groups, x.shape[-1])
        return self.assume_shape(x, (*x.shape[:-1], channels * groups))

    def convolve(
        self, x: Value, weights: Value, window: p.Window, groups: int = 1, zeros: tuple[Value, Value] | None = None
    ) -> Value:
        if zeros is None:
            self._require_float(x, weights)
        positions = self.window_positions(self._spatial(x), window)
        inputs = [self._match_weights(x, weights, window, groups), weights, *self._zero_points(x, weights, zeros)]
        shape = (x.shape[0], *positions, weights.shape[-1])
        return self.emit(p.Convolution(window, groups), inputs, shape, INT32 if zeros else x.dtype)

    def convolve_transposed(self, x: Value, weights: Value, window: p.Window, groups: int = 1) -> Value:
        self._require_float(x, weights)
        self.check_window(self._spatial(x), window)
        moves = zip(x.shape[1:-1], window.strides, window.spans, window.before, window.after)
        shape = (x.shape[0], *((n - 1) * stride + span - a - b for n, stride, span, a, b in moves), weights.shape[-1])
        self.require_sizes(shape)
        inputs = [self._match_weights(x, weights, window, groups), weights]
        return self.emit(p.TransposedConvolution(window, groups), inputs, shape, x.dtype)

    def pool(
        self, operation: str, x: Value, window: p.Window, *, ceil: bool = False, counts_padding: bool = False
    ) -> Value:
        """`max` on any number type, or `average` on floats."""
        if operation == "average" or x.dtype.kind not in "iu":
            self._require_float(x)
        shape = (x.shape[0], *self.window_positions(self._spatial(x), window, ceil=ceil, overhang=True), x.shape[-1])
        return self.emit(p.Pool(operation, window, counts_padding), [x], shape, x.dtype)

    def quantize(self, x: Value, scale: Value, zero: Value) -> Value:
        self._require_float(x, scale)
        if zero.dtype.kind not in "iu":
            self.fail(f"cannot quantise to {zero.dtype}")
        return self.broadcasting(p.Quantize(), [x, scale, zero], zero.dtype)

    def dequantize(self, x: Value, scale: Value, zero: Value) -> Value:
        self._require_float(scale)
        if x.dtype.kind not in "iu" or zero.dtype != x.dtype:
            self.fail(f"cannot dequantise {x} with a zero point of {zero}")
        return self.broadcasting(p.Dequantize(), [x, scale, zero], scale.dtype)

    def host(
        self,
        function: str,
        inputs: Sequence[Value],
        results: Sequence[tuple[DType, Sequence[Dim | None]]],
        **attributes: object,
    ) -> list[Value]:
        """A host step. An axis given as None takes its size from the array that the step returns."""
        binds: list[Size] = []

        def known(dim: Dim | None) -> Dim:
            if dim is not None:
                return dim
            binds.append(sizes.symbol(f"{function}{len(binds)}"))
            return binds[-1]

        outputs = [Value(dtype, tuple(map(known, shape))) for dtype, shape in results]
        self.record(p.Host(function, attributes, tuple(binds)), inputs, outputs)
        return outputs

    def _flag(self, condition: Value) -> Value:
        if condition.dtype != BOOL:
            self.fail(f"a condition must be bool, got {condition}")
        return self.reshape(condition, ())

    def branch(self, condition: Value, if_true: Branch, if_false: Branch) -> list[Value]:
        """Calls each side to build it. Both give values of the same types and ranks.

        A side that raises `ModelError` becomes an error of the runs that take it.
        """
        condition = self._flag(condition)
        if condition.constant is not None:
            return list((if_true if condition.constant else if_false)())
        sides, failures = [], []
        for taken, build in enumerate((if_false, if_true)):
            try:
                with self.scope() as nodes:
                    outputs = tuple(build())
                sides.append((live_nodes(nodes, outputs), outputs))
            except ModelError as error:
                failures.append((taken, error))
        if len(failures) == 2:
            raise failures[1][1]
        for taken, failure in failures:
            (flag,) = self.read_sizes(condition if condition.symbolic is not None else self.cast(condition, INT64))
            self.require(1 - flag if taken else flag, str(failure).replace("{", "(").replace("}", ")"))
            self.nodes.extend(sides[0][0])
            return list(sides[0][1])
        (_, second), (_, first) = sides
        if [(value.dtype, value.rank) for value in first] != [(value.dtype, value.rank) for value in second]:
            self.fail(f"the branches give different kinds of value: {list(first)} and {list(second)}")
        results = [
            Value(
                a.dtype,
                tuple(m if m == n else sizes.symbol("branch", sizes.nominal(m)) for m, n in zip(a.shape, b.shape)),
            )
            for a, b in zip(first, second)
        ]
        outer = _outer_values(sides, ())
        self.record(p.If(Graph(outer, *sides[1]), Graph(outer, *sides[0])), [condition, *outer], results)
        return results

    def loop(
        self, most_trips: Value | None, condition: Value | None, initial: Sequence[Value], body: Body
    ) -> list[Value]:
        """Repeats `body(trip, carried)`, which returns (go on, carried, items); gives (*carried, *stacked items).

        `body` is called again whenever it turns out to change the size of a carried value.
        """
        limit = constant(sizes.INT64_MAX) if most_trips is None else self.reshape(self.cast(most_trips, INT64), ())
        condition = constant(True) if condition is None else self._flag(condition)
        shapes = [list(value.shape) for value in initial]
        varying: list[Size] = []
        settled = None
        while settled != len(varying):
            settled = len(varying)
            inputs = Value(INT64, (), "trip"), *(Value(v.dtype, tuple(shape)) for v, shape in zip(initial, shapes))
            with self.scope() as nodes:
                go_on, carried, items = body(inputs[0], inputs[1:])
                outputs = (self._flag(go_on), *carried, *items)
            if [(value.dtype, value.rank) for value in carried] != [(value.dtype, value.rank) for value in initial]:
                self.fail(f"the loop changes the kind of its carried values from {list(initial)} to {list(carried)}")
            for shape, value in zip(shapes, carried):
                for axis, dim in enumerate(value.shape):
                    if dim != shape[axis] and not any(shape[axis] is symbol for symbol in varying[:settled]):
                        varying.append(sizes.symbol("carried", max(sizes.nominal(dim), 1)))
                        shape[axis] = varying[-1]
        kept = live_nodes(nodes, outputs)
        outer = _outer_values([(kept, outputs)], inputs)
        trips = sizes.symbol("trips")
        count: Dim = trips
        known = limit.constant is not None or limit.symbolic is not None
        if known and all(flag.constant is not None and flag.constant.all() for flag in (condition, go_on)):
            count = sizes.maximum(self.read_sizes(limit)[0], 0)
        results = [Value(value.dtype, value.shape) for value in inputs[1:]]
        results += [Value(item.dtype, (count, *item.shape)) for item in items]
        primitive = p.Loop(Graph((*inputs, *outer), kept, outputs), len(initial), tuple(varying), trips)
        self.record(primitive, [limit, condition, *initial, *outer], results)
        return results


def _outer_values(parts: Sequence[tuple[Sequence[Node], Sequence[Value]]], own: Sequence[Value]) -> tuple[Value, ...]:
    """The values, other than constants, that subgraphs read and do not define."""
    defined = set(own)
    read: list[Value] = []
    for nodes, outputs in parts:
        for node in nodes:
            defined.update(node.outputs)
            read += node.inputs
        read += outputs
    return tuple(dict.fromkeys(value for value in read if value.constant is None and value not in defined))
