"""Reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable

from cliffless.formats.layers import arithmetic, movement
from cliffless.formats.onnx.context import Context, Ints
from cliffless.formats.onnx.registry import operator
from cliffless.graph.model import Value

Reduction = Callable[[Context, Value, list[int]], Value]


def _as_real(b: Context, x: Value) -> Value:
    return x if x.dtype.kind == "f" else b.cast(x, "float64")


def _log_sum_exp(b: Context, x: Value, axes: list[int]) -> Value:
    x = _as_real(b, x)
    peak = b.reduce("max", x, axes)
    peak = b.map("select", b.map("less", b.map("abs", peak), math.inf), peak, 0)
    return b.add(b.map("log", b.reduce("sum", b.map("exp", b.subtract(x, peak)), axes)), peak)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": lambda b, x, axes: b.reduce("sum", x, axes),
    "ReduceMean": lambda b, x, axes: b.reduce("mean", x, axes),
    "ReduceProd": lambda b, x, axes: b.reduce("prod", x, axes),
    "ReduceMin": lambda b, x, axes: b.reduce("min", x, axes),
    "ReduceMax": lambda b, x, axes: b.reduce("max", x, axes),
    "ReduceL1": lambda b, x, axes: b.reduce("sum", b.map("abs", x), axes),
    "ReduceL2": lambda b, x, axes: b.map("sqrt", _as_real(b, b.reduce("sum", b.multiply(x, x), axes))),
    "ReduceSumSquare": lambda b, x, axes: b.reduce("sum", b.multiply(x, x), axes),
    "ReduceLogSum": lambda b, x, axes: b.map("log", _as_real(b, b.reduce("sum", x, axes))),
    "ReduceLogSumExp": _log_sum_exp,
}


def _define_reduction(name: str, reduction: Reduction) -> None:
    @operator(name)
    def reduce(
        b: Context, x: Value, given: Value | None, *, axes: Ints = (), keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        chosen = b.integers(given or axes, "the axes to reduce") or list(range(0 if noop_with_empty_axes else x.rank))
        result = b.cast(reduction(b, x, chosen), x.dtype)
        return result if keepdims else movement.squeeze(b, result, chosen)


def _define_search(name: str) -> None:
    @operator(name)
    def search(b: Context, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        if not select_last_index:
            return b.reduce(name.lower(), x, [axis], keep=bool(keepdims))
        from_end = b.reduce(name.lower(), movement.reverse(b, x, axis), [axis], keep=bool(keepdims))
        return b.subtract(b.scalar(x.shape[axis] - 1), from_end)


def _define_running(name: str, operation: str) -> None:
    @operator(name)
    def running(b: Context, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
        (along,) = b.integers(axis, "the axis")
        return arithmetic.accumulate(b, operation, x, along, exclusive=bool(exclusive), backwards=bool(reverse))


for _name, _reduction in _REDUCTIONS.items():
    _define_reduction(_name, _reduction)
_define_search("ArgMax")
_define_search("ArgMin")
_define_running("CumSum", "add")
_define_running("CumProd", "mul")
