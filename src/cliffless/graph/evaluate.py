"""What each primitive means, in plain NumPy. It folds constants, and is the tests' oracle for kernels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from cliffless.graph import bfloats
from cliffless.graph import primitives as p
from cliffless.graph.formula import BFLOAT16, Array, DType, Formula
from cliffless.graph.sizes import Dim, Shape, nominal
from cliffless.graph.stored import Coding, StoredMatrix

Resolve = Callable[[Dim], int]


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "erf": np.vectorize(math.erf, otypes=[float]),
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "silu": lambda x: x * np.exp(-np.logaddexp(0, -x)),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "gelu": np.vectorize(lambda x: max(x, -40) * (math.erfc(-float(x) / math.sqrt(2)) / 2), otypes=[float]),
    "round": np.rint,
    "neg": np.negative,
    "not": np.invert,
    "pow": np.power,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": np.fmod,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "select": np.where,
    "cast": lambda x: x,
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}


def evaluate_formula(formula: Formula, operands: Sequence[Array]) -> Array:
    def compute(term: Formula, arguments: list[Array]) -> Array:
        match term.operation:
            case "operand":
                return operands[int(term.number)]
            case "literal":
                return np.array(term.number, term.dtype)
            case "cast" if term.dtype == BFLOAT16:
                return bfloats.narrowed(arguments[0])
            case "cast" if arguments[0].dtype == BFLOAT16:
                return bfloats.widened(arguments[0]).astype(term.dtype, copy=False)
            case "bitcast":
                return np.array(arguments[0]).view(term.dtype)
        function = _FUNCTIONS.get(term.operation) or getattr(np, term.operation)
        return np.asarray(function(*arguments)).astype(term.dtype, copy=False)

    with np.errstate(all="ignore"):
        return formula.fold(compute)


def evaluate(
    primitive: p.Primitive, inputs: Sequence[Array], shape: tuple[int, ...], dtype: DType, resolve: Resolve
) -> Array:
    """The output of a primitive that has just one. `resolve` gives the sizes in its attributes."""
    with np.errstate(all="ignore"):
        return np.asarray(_evaluate(primitive, inputs, shape, dtype, resolve)).astype(dtype, copy=False)


def _evaluate(
    primitive: p.Primitive, inputs: Sequence[Array], shape: tuple[int, ...], dtype: DType, resolve: Resolve
) -> Any:
    match primitive, *inputs:
        case p.Map(formula), *_:
            return np.broadcast_to(evaluate_formula(formula, inputs), shape)
        case p.Reshape(), _:
            return inputs[0].reshape(shape)
        case p.Transpose(order), _:
            return inputs[0].transpose(order)
        case p.Slice(starts, steps), _:
            moved = inputs[0][tuple(slice(resolve(a), None, resolve(b)) for a, b in zip(starts, steps))]
            return moved[tuple(map(slice, shape))]
        case p.Broadcast(), _:
            return np.broadcast_to(inputs[0], shape)
        case p.Concat(axis), *_:
            return np.concatenate(inputs, axis)
        case p.Pad(before, _), _, _:
            result = np.full(shape, inputs[1], dtype)
            result[tuple(slice(resolve(a), resolve(a) + n) for a, n in zip(before, inputs[0].shape))] = inputs[0]
            return result
        case (p.Iota(),):
            return np.arange(shape[0])
        case (p.SizeTensor(elements),):
            return np.array([resolve(element) for element in elements], np.int64).reshape(shape)
        case p.Gather(axis), _, _:
            return np.take(inputs[0], inputs[1], axis)
        case p.GatherElements(axis), _, _:
            return np.take_along_axis(inputs[0], inputs[1], axis)
        case p.Scatter(operation), _, _, _:
            result = inputs[0].copy()
            if operation is None:
                result[inputs[1]] = inputs[2]
            else:
                combine: Any = _FUNCTIONS.get(operation) or getattr(np, operation)
                combine.at(result, inputs[1], inputs[2])
            return result
        case p.Resample(axis), _, _, _:
            weights = inputs[2].reshape(inputs[2].shape + (1,) * (len(shape) - axis - 1))
            return (np.take(inputs[0], inputs[1], axis) * weights).sum(axis + 1)
        case p.Reduce(operation, axes, term), _:
            return _reduce(operation, inputs[0] if term is None else evaluate_formula(term, inputs), axes)
        case p.Accumulate() as scan, _:
            return _accumulate(scan, inputs[0])
        case p.Rank(), _:
            keys = -inputs[0] if inputs[0].dtype.kind == "f" else ~inputs[0]
            return np.argsort(keys, axis=-1, kind="stable")[..., : shape[-1]]
        case p.Locate(), _:
            found = np.flatnonzero(inputs[0])[: shape[0]]
            return np.pad(found, (0, shape[0] - found.size))
        case p.Suppress(), _, _, _, _:
            return _suppress(inputs[0], inputs[1], inputs[2], inputs[3], shape)
        case p.Softmax(axis, logarithmic), _:
            return _softmax(inputs[0], axis, logarithmic)
        case p.Normalize(epsilon, centered, axis), _:
            x = inputs[0].astype(float)
            x = x - x.sum(axis, keepdims=True) / x.shape[axis] * centered
            return x / np.sqrt((x * x).sum(axis, keepdims=True) / x.shape[axis] + epsilon)
        case p.MatMul(), *_:
            return np.matmul(*_widened(inputs))
        case p.Widen(coding), *_:
            return stored_matrix(coding, shape, inputs).widened()
        case p.StoredMatMul(coding, stored_shape, is_transposed), *_:
            matrix = stored_matrix(coding, stored_shape, inputs[1:]).widened()
            return np.matmul(*_widened([inputs[0], matrix.T if is_transposed else matrix]))
        case p.StoredGather(coding, stored_shape), *_:
            return np.take(stored_matrix(coding, stored_shape, inputs[1:]).widened(), inputs[0], 0)
        case p.Rotate() as rotation, _, _, _:
            return _rotate(rotation, inputs[0], inputs[1], inputs[2], resolve)
        case p.Append(lengths), _, _, _:
            return _append(lengths, inputs[0], inputs[1], inputs[2], shape)
        case p.Attention(scores, weights, head_axes, turning, sink), *_:
            query, key, value, *operands = inputs
            if turning:
                query = _rotate(turning, query, operands.pop(-2), operands.pop(), resolve)
            rows = len(shape) - 2 - head_axes
            full = (*shape[:rows], *shape[rows + 1 : -1], shape[rows])
            matrix = np.broadcast_to(np.matmul(*_widened([query, key])).astype(dtype), (*full, value.shape[-2]))
            matrix = evaluate_formula(scores, [matrix, *operands])
            if sink:
                extra = np.broadcast_to(evaluate_formula(sink, [matrix, *operands]), (*full, 1))
                matrix = np.concatenate([matrix, extra], -1)
            matrix = evaluate(p.Softmax(-1), [matrix], (), dtype, resolve)[..., : value.shape[-2]]
            result = np.matmul(*_widened([evaluate_formula(weights, [matrix, *operands]), value]))
            return np.moveaxis(result, -2, rows)
        case p.Convolution() | p.TransposedConvolution() as convolution, *_:
            return _convolve(convolution, *_widened(inputs), shape, resolve)
        case p.Pool() as pool, _:
            return _pool(pool, inputs[0], shape, resolve)
        case p.Quantize(), _, _, _:
            limits = np.iinfo(dtype)
            return np.clip(np.rint(inputs[0] / inputs[1]).astype(float) + inputs[2], limits.min, limits.max)
        case p.Dequantize(), _, _, _:
            return (inputs[0].astype(np.int64) - inputs[2]).astype(dtype) * inputs[1]
        case p.Chain(nodes), *_:
            result, rest = inputs[0], iter(inputs[1:])
            for node in nodes:
                given = [result, *itertools.islice(rest, len(node.inputs) - 1)]
                result = evaluate(
                    node.primitive, given, tuple(map(resolve, node.output.shape)), node.output.dtype, resolve
                )
            return result
        case p.Fused(head, arity, epilogue), *_:
            leaves = [term for term in epilogue.terms() if term.operation == "operand" and term.number == 0]
            result = evaluate(head, inputs[:arity], shape, leaves[0].dtype, resolve)
            return evaluate_formula(epilogue, [result, *inputs[arity:]])
    raise NotImplementedError(f"{type(primitive).__name__} has no NumPy form")


def stored_matrix(coding: Coding, shape: Shape, arrays: Sequence[Array]) -> StoredMatrix:
    rows, columns = map(nominal, shape)
    return StoredMatrix(coding, (rows, columns), *arrays)


def reduction_identity(operation: str, dtype: DType) -> float:
    """The result of reducing nothing."""
    if operation in ("sum", "prod"):
        return int(operation == "prod")
    upwards = operation.endswith("max")
    if dtype.kind == "f":
        return -math.inf if upwards else math.inf
    if dtype.kind == "b":
        return not upwards
    return int(np.iinfo(dtype).min if upwards else np.iinfo(dtype).max)


def _reduce(operation: str, x: Array, axes: tuple[int, ...]) -> Any:
    if operation.startswith("arg"):
        return getattr(np, operation)(x, axes[0], keepdims=True)
    wide = x.astype(float) if x.dtype.kind == "f" else x
    return getattr(np, operation)(wide, axes, keepdims=True, initial=reduction_identity(operation, x.dtype))


def _accumulate(scan: p.Accumulate, x: Array) -> Array:
    order = slice(None, None, -1 if scan.backwards else 1)
    lines = np.moveaxis(x, scan.axis, 0)[order]
    totals = (np.cumsum if scan.operation == "add" else np.cumprod)(lines, 0, x.dtype)
    if scan.exclusive:
        totals = np.concatenate([np.full_like(totals[:1], scan.operation == "mul"), totals[:-1]])
    return np.moveaxis(totals[order], 0, scan.axis)


def _softmax(x: Array, axis: int, logarithmic: bool) -> Any:
    shifted = x.astype(float) - x.max(axis, keepdims=True, initial=-np.inf)
    powers = np.exp(shifted)
    if not logarithmic:
        return powers / powers.sum(axis, keepdims=True)
    is_peak = shifted == 0
    rest = np.where(is_peak, 0, powers).sum(axis, keepdims=True) + (is_peak.sum(axis, keepdims=True) - 1)
    return shifted - np.log1p(rest)


def _suppress(boxes: Array, scores: Array, overlap: Array, least: Array, shape: tuple[int, ...]) -> Array:
    kept = np.full(shape, -1)
    for image, label in np.ndindex(shape[:2]):
        lows, highs, row = boxes[image, :, :2], boxes[image, :, 2:], scores[image, label]
        areas = (highs - lows).prod(-1)
        left = np.argsort(-row, kind="stable")[: np.count_nonzero(row > least)]
        for place in range(shape[2]):
            if not left.size:
                break
            best, left = left[0], left[1:]
            kept[image, label, place] = best
            shared = np.maximum(np.minimum(highs[left], highs[best]) - np.maximum(lows[left], lows[best]), 0).prod(-1)
            left = left[~(shared / (areas[left] + areas[best] - shared) > overlap)]
    return kept


def _rotate(rotation: p.Rotate, x: Array, cosines: Array, sines: Array, resolve: Resolve) -> Array:
    pairs = np.arange(resolve(rotation.pairs))
    first, second = (2 * pairs, 2 * pairs + 1) if rotation.interleaved else (pairs, pairs + len(pairs))
    other = second if rotation.by_feature else pairs
    leading = np.broadcast_shapes(x.shape[:-1], cosines.shape[:-1], sines.shape[:-1])
    result = np.broadcast_to(x, (*leading, x.shape[-1])).copy()
    result[..., first] = x[..., first] * cosines[..., pairs] - x[..., second] * sines[..., pairs]
    result[..., second] = x[..., first] * sines[..., other] + x[..., second] * cosines[..., other]
    return result


def _append(lengths: str, past: Array, fresh: Array, starts: Array, shape: tuple[int, ...]) -> Array:
    result = np.zeros(shape, past.dtype)
    result[:, :, : past.shape[2]] = past
    for row, start in enumerate(starts if result.size else ()):
        if not 0 <= start <= min(past.shape[2], shape[2] - fresh.shape[2]):
            raise IndexError(f"{lengths} is out of range in row {row}")
        result[row, :, start : start + fresh.shape[2]] = fresh[row]
    return result


def _widened(inputs: Sequence[Array]) -> tuple[Array, Array]:
    if inputs[1].dtype == BFLOAT16:  # which the other operand is rounded to
        left = inputs[0] if inputs[0].dtype == BFLOAT16 else bfloats.narrowed(inputs[0])
        inputs = bfloats.widened(left), bfloats.widened(inputs[1])
    wide = float if inputs[0].dtype.kind == "f" else np.int64
    a, b = inputs[0].astype(wide), inputs[1].astype(wide)
    return (a - inputs[2], b - inputs[3]) if len(inputs) == 4 else (a, b)


def _taps(
    window: p.Window, centres: Sequence[int], limits: Sequence[int], resolve: Resolve
) -> Iterator[tuple[tuple[int, ...], tuple[Any, ...], tuple[Any, ...]]]:
    """For each tap, the index of the window positions where it is within `limits`, and of the pixels that it meets."""
    for tap in itertools.product(*map(range, window.size)):
        positions, pixels = [], []
        for axis, count in enumerate(centres):
            met = np.arange(count) * window.strides[axis] + tap[axis] * window.dilations[axis]
            met -= resolve(window.before[axis])
            inside = (met >= 0) & (met < limits[axis])
            positions.append(np.flatnonzero(inside))
            pixels.append(met[inside])
        yield tap, (slice(None), *np.ix_(*positions)), (slice(None), *np.ix_(*pixels))


def _convolve(
    primitive: p.Convolution | p.TransposedConvolution, x: Array, w: Array, shape: tuple[int, ...], resolve: Resolve
) -> Array:
    def multiply(pixels: Array, weights: Array) -> Array:
        grouped = pixels.reshape(-1, primitive.groups, w.shape[-2]).swapaxes(0, 1)
        sums = grouped @ weights.reshape(w.shape[-2], primitive.groups, -1).swapaxes(0, 1)
        return sums.swapaxes(0, 1).reshape(*pixels.shape[:-1], shape[-1])

    result = np.zeros(shape, x.dtype)
    if not x.size or not w.size:
        return result
    if isinstance(primitive, p.Convolution):
        for tap, positions, pixels in _taps(primitive.window, shape[1:-1], x.shape[1:-1], resolve):
            result[positions] += multiply(x[pixels], w[tap])
    else:
        for tap, positions, pixels in _taps(primitive.window, x.shape[1:-1], shape[1:-1], resolve):
            result[pixels] += multiply(x[positions], w[tap])
    return result


def _pool(pool: p.Pool, x: Array, shape: tuple[int, ...], resolve: Resolve) -> Array:
    window, is_max = pool.window, pool.operation == "max"
    result = np.full(shape, reduction_identity("max", x.dtype), x.dtype) if is_max else np.zeros(shape)
    counts = np.zeros(shape)
    for _, positions, pixels in _taps(window, shape[1:-1], x.shape[1:-1], resolve):
        result[positions] = (np.maximum if is_max else np.add)(result[positions], x[pixels])
        counts[positions] += not pool.counts_padding
    if pool.counts_padding:
        padded = [size + resolve(a) + resolve(b) for size, a, b in zip(x.shape[1:-1], window.before, window.after)]
        bare = p.Window(window.size, window.strides, window.dilations, (0,) * len(padded), (0,) * len(padded))
        for _, positions, _ in _taps(bare, shape[1:-1], padded, resolve):
            counts[positions] += 1
    return result if is_max else result / np.maximum(counts, 1)
