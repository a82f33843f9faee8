"""Computes a node at compile time, from constants or from symbolic sizes."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.evaluate import evaluate
from cliffless.graph.formula import Array, DType, Formula
from cliffless.graph.model import Node, Value
from cliffless.graph.sizes import Dim, Shape, Size

# Folding may grow its inputs to this many elements; larger results are left to native steps.
MOST_GROWN_ELEMENTS = 2**22
MOST_SYMBOLIC_ELEMENTS = 64
IsSize = Callable[[Dim], bool]  # whether a number is known not to be negative
_MOVES = (*p.VIEWS, p.Concat, p.Pad)
_WINDOWED = (p.Convolution, p.TransposedConvolution, p.Pool)
_MOST_NODES_SEARCHED = 512
_MOST_TAPS = 256  # each is a step in Python
_MOST_CHEAP_DEPTH = 64  # of a product, such as a low-rank update of weights
_POSITIONAL = (p.Iota, p.SizeTensor, p.Gather, p.GatherElements, p.Scatter, p.Rank)
_CHEAP = (*_MOVES, *_POSITIONAL, p.Map, p.Reduce, p.Accumulate, p.Quantize, p.Softmax, p.Normalize)


class _NotFoldableError(Exception):
    pass


def _static(dim: Dim) -> int:
    if isinstance(dim, Size):
        raise _NotFoldableError
    return dim


def fold_constants(
    primitive: p.Primitive, inputs: Sequence[Value], shape: Shape, dtype: DType, most_bytes: float = math.inf
) -> Array | None:
    arrays = [value.constant for value in inputs if value.constant is not None]
    if len(arrays) < len(inputs) or isinstance(primitive, p.Dequantize | p.Widen):
        return None
    try:
        static = tuple(map(_static, shape))
        count, given = math.prod(static), sum(array.size for array in arrays)
        is_shallow = isinstance(primitive, p.MatMul) and arrays[0].shape[-1] <= _MOST_CHEAP_DEPTH
        is_cheap = is_shallow or isinstance(primitive, _CHEAP) or count * given <= 2**32
        if count > max(MOST_GROWN_ELEMENTS, given) or not is_cheap:
            return None
        if max(count, given) > MOST_SYMBOLIC_ELEMENTS and max(count, given) * dtype.itemsize > most_bytes:
            return None
        if isinstance(primitive, p.Resample) and count * arrays[1].shape[1] > MOST_GROWN_ELEMENTS:
            return None
        if isinstance(primitive, _WINDOWED) and math.prod(primitive.window.size) > _MOST_TAPS:
            return None
        if math.prod(size or 1 for size in static) > sizes.LARGEST_AXIS:  # NumPy refuses it even when it is empty
            return None
        return evaluate(primitive, arrays, static, dtype, _static)
    except (_NotFoldableError, IndexError):  # a bad index is reported by the run that reaches it
        return None


def elements(value: Value) -> Array | None:
    """The elements of a small integer or bool tensor as `Dim` objects, if they are known."""
    if value.constant is not None and value.dtype.kind in "biu" and value.constant.size <= MOST_SYMBOLIC_ELEMENTS:
        return np.array([int(number) for number in value.constant.flat], object).reshape(value.constant.shape)
    return value.symbolic


def nominal_elements(value: Value, nodes: Sequence[Node]) -> list[int] | None:
    """The elements at the nominal sizes, where the last `nodes` compute them from sizes alone, as a square root may."""
    needed, steps = {value}, []
    for node in itertools.islice(reversed(nodes), _MOST_NODES_SEARCHED):
        if needed.isdisjoint(node.outputs):
            continue
        if not isinstance(node.primitive, _CHEAP):
            return None
        if not all(isinstance(dim, int) for dim in node.output.shape):
            return None
        if sizes.nominal(node.output.count) > MOST_SYMBOLIC_ELEMENTS:
            return None
        needed.remove(node.output)
        needed.update(each for each in node.inputs if each.constant is None)
        steps.append(node)
    if needed:
        return None
    known: dict[Value, Array] = {}
    try:
        for node in reversed(steps):
            arrays = [known[each] if each.constant is None else each.constant for each in node.inputs]
            shape = tuple(map(_static, node.output.shape))
            known[node.output] = evaluate(node.primitive, arrays, shape, node.output.dtype, sizes.nominal)
    except (IndexError, ValueError, OverflowError):  # the nominal sizes need not suit the model
        return None
    numbers = [int(number) for number in known[value].flat]
    return numbers if all(abs(number) <= sizes.LARGEST_AXIS for number in numbers) else None


def truncating_divide(a: Dim, b: Dim, is_size: IsSize) -> Dim:
    if is_size(a) and is_size(b):
        return sizes.floor_divide(a, b)
    negative = 1 - sizes.equal(sizes.less(a, 0), sizes.less(b, 0))
    return sizes.select(negative, -sizes.floor_divide(-a, b), sizes.floor_divide(a, b))


_ON_SIZES: dict[str, Callable[..., Dim]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": lambda a: sizes.maximum(a, -a),
    "min": sizes.minimum,
    "max": sizes.maximum,
    "equal": sizes.equal,
    "less": sizes.less,
    "less_equal": sizes.at_most,
    "select": sizes.select,
}
_ON_CONDITIONS: dict[str, Callable[..., Dim]] = {
    "not": lambda a: 1 - a,
    "and": sizes.minimum,
    "or": sizes.maximum,
    "xor": lambda a, b: 1 - sizes.equal(a, b),
}


def _holds_sizes(dtype: DType) -> bool:
    return dtype.kind == "b" or (dtype.kind == "i" and dtype.itemsize >= 4)


def _formula_on_sizes(formula: Formula, operands: Sequence[Dim], is_size: IsSize) -> Dim:
    def compute(term: Formula, arguments: list[Dim]) -> Dim:
        if not _holds_sizes(term.dtype):
            raise _NotFoldableError
        match term.operation:
            case "operand":
                return operands[int(term.number)]
            case "literal":
                return int(term.number)
            case "cast":
                return 1 - sizes.equal(arguments[0], 0) if term.dtype.kind == "b" else arguments[0]
            case "div":
                return truncating_divide(arguments[0], arguments[1], is_size)
            case "rem":
                a, b = arguments
                return sizes.select(sizes.equal(b, 0), 0, a - truncating_divide(a, b, is_size) * b)
            case "equal" if any(a == -1 and is_size(b) for a, b in (arguments, arguments[::-1])):
                return 0  # PyTorch looks for -1 in every shape that it expands to
            case "less" if arguments[1] == 0 and is_size(arguments[0]):
                return 0
            case name if name in _ON_CONDITIONS and term.dtype.kind == "b":
                return _ON_CONDITIONS[name](*arguments)
            case name if name in _ON_SIZES:
                return _ON_SIZES[name](*arguments)
        raise _NotFoldableError

    return formula.fold(compute)


def fold_sizes(
    primitive: p.Primitive, inputs: Sequence[Value], shape: Shape, dtype: DType, is_size: IsSize
) -> Array | None:
    """The output's elements as `Dim` objects, where the inputs hold sizes."""
    if not _holds_sizes(dtype) or not any(value.symbolic is not None for value in inputs):
        return None
    arrays = [array for value in inputs if (array := elements(value)) is not None]
    try:
        static = tuple(map(_static, shape))
        if len(arrays) < len(inputs) or math.prod(static) > MOST_SYMBOLIC_ELEMENTS:
            return None
        match primitive:
            case p.Map(formula):
                columns = zip(*(np.broadcast_to(array, static).flat for array in arrays))
                return np.array([_formula_on_sizes(formula, column, is_size) for column in columns], object).reshape(
                    static
                )
            case p.Gather() | p.GatherElements() if inputs[1].constant is not None:
                arrays[1] = inputs[1].constant
            case p.Reduce("sum" | "prod" | "min" | "max" as operation, axes) if arrays[0].size:
                combine = np.frompyfunc(_ON_SIZES[{"sum": "add", "prod": "mul"}.get(operation, operation)], 2, 1)
                result = arrays[0]
                for axis in axes:
                    result = combine.reduce(result, axis, keepdims=True)
                return result
            case _ if not isinstance(primitive, _MOVES):
                return None
        return evaluate(primitive, arrays, static, np.dtype(object), _static)
    except (_NotFoldableError, IndexError):
        return None
