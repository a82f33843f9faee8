"""RNN, GRU and LSTM: the inputs of all steps are projected at once, and a loop adds the recurrent part."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from cliffless.formats.layers import activations as layers
from cliffless.formats.layers.coordinates import reverse_within
from cliffless.formats.layers.movement import move_axis, pick, reverse, split_evenly, stack
from cliffless.formats.layers.recurrence import Step, run_steps
from cliffless.formats.onnx.context import Context, Floats, Strings
from cliffless.formats.onnx.registry import operator
from cliffless.graph.formula import INT64
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

Activation = Callable[[Value], Value]

# Each activation, with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "sigmoid": (lambda b, x: b.map("sigmoid", x), ()),
    "tanh": (lambda b, x: b.map("tanh", x), ()),
    "relu": (layers.relu, ()),
    "softplus": (layers.softplus, ()),
    "softsign": (lambda b, x: b.divide(x, b.add(b.map("abs", x), 1)), ()),
    "leakyrelu": (layers.leaky_relu, (0.01,)),
    "elu": (layers.elu, (1.0,)),
    "thresholdedrelu": (lambda b, x, alpha: b.map("select", b.map("less", alpha, x), x, 0), (1.0,)),
    "hardsigmoid": (layers.hard_sigmoid, (0.2, 0.5)),
    "affine": (lambda b, x, alpha, beta: b.add(b.multiply(x, alpha), beta), (1.0, 0.0)),
    "scaledtanh": (lambda b, x, alpha, beta: b.multiply(b.map("tanh", b.multiply(x, beta)), alpha), (1.0, 1.0)),
}


@dataclass(frozen=True)
class _Direction:
    index: int
    recurrence: Value  # (hidden, gates * hidden)
    input_bias: Value
    recurrent_bias: Value
    activations: Sequence[Activation]
    clip: Activation


# Gives the bias to add to the projected inputs, and the step.
Cell = Callable[[_Direction], tuple[Value, Step]]


def named_activations(b: Context, names: Strings, alphas: Floats, betas: Floats) -> list[Activation]:
    given, functions = (iter(alphas), iter(betas)), []
    for name in names:
        function, defaults = _ACTIVATIONS[b.choice("activation", name.lower(), _ACTIVATIONS)]
        parameters = [next(source, default) for source, default in zip(given, defaults)]
        functions.append(partial(lambda function, parameters, x: function(b, x, *parameters), function, parameters))
    return list(functions)


def recur(
    b: Context,
    cell: Cell,
    gates: int,
    default_activations: Strings,
    inputs: tuple[Value, Value, Value, Value | None, Value | None],
    initial: Sequence[Value | None],
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Value]:
    x, weights, recurrence, bias, lengths = inputs
    if x.rank != 3 or recurrence.rank != 3:
        b.fail(f"the input and the weights must have three axes, got {x} and {recurrence}")
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    backwards, x = ways[b.choice("direction", direction, ways)], move_axis(b, x, 1, 0) if layout else x
    count, batch, width = len(backwards), x.shape[1], hidden_size or b.static(recurrence.shape[2], "the hidden size")
    weights = b.assume_shape(weights, (count, gates * width, weights.shape[-1]))
    recurrence = b.assume_shape(recurrence, (count, gates * width, width))
    bias = b.broadcast(bias or constant(0, x.dtype), (count, 2 * gates * width))
    lengths = lengths and b.assume_shape(b.cast(lengths, INT64), (batch,))
    zeros = b.broadcast(constant(0, x.dtype), (count, batch, width))
    starts = [b.assume_shape(move_axis(b, s, 1, 0) if layout else s, zeros.shape) if s else zeros for s in initial]
    functions = named_activations(b, activations or [*default_activations] * count, activation_alpha, activation_beta)
    each = len(default_activations)
    if len(functions) < each * count:
        b.fail(f"expected {each * count} activations, got {len(functions)}")

    def turned(series: Value) -> Value:
        return reverse_within(b, series, lengths, 0, 1) if lengths else reverse(b, series, 0)

    def clipped(value: Value) -> Value:
        return value if clip is None else b.clip(value, -clip, clip)

    results = []
    for index, is_backwards in enumerate(backwards):
        own, halves = functions[index * each : (index + 1) * each], split_evenly(b, pick(b, bias, 0, index), 0, 2)
        matrix = b.transpose(pick(b, recurrence, 0, index), (1, 0))
        added, step = cell(_Direction(index, matrix, halves[0], halves[1], own, clipped))
        projected = b.add(b.matmul(x, b.transpose(pick(b, weights, 0, index), (1, 0))), added)
        states = [pick(b, start, 0, index) for start in starts]
        hidden, *last = run_steps(b, step, turned(projected) if is_backwards else projected, states, lengths)
        results.append([turned(hidden) if is_backwards else hidden, *last])
    series, *finals = zip(*results)
    stacked = stack(b, series, 1)
    return [move_axis(b, stacked, 2, 0) if layout else stacked, *(stack(b, last, int(bool(layout))) for last in finals)]


@operator("RNN", attributes_of=recur)
def rnn(
    b: Context, x: Value, w: Value, r: Value, bias: Value | None, lengths: Value | None, h: Value | None, **common: Any
) -> list[Value]:
    def cell(way: _Direction) -> tuple[Value, Step]:
        def step(projected: Value, states: Sequence[Value]) -> list[Value]:
            return [way.activations[0](way.clip(b.add(b.matmul(states[0], way.recurrence), projected)))]

        return b.add(way.input_bias, way.recurrent_bias), step

    return recur(b, cell, 1, ["Tanh"], (x, w, r, bias, lengths), [h], **common)


@operator("GRU", attributes_of=recur)
def gru(
    b: Context,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    h: Value | None,
    *,
    linear_before_reset: int = 0,
    **common: Any,
) -> list[Value]:
    def cell(way: _Direction) -> tuple[Value, Step]:
        (gate, squash), width = way.activations, way.recurrence.shape[0]
        # Where the reset gate comes first, the candidate needs a product of its own.
        first = way.recurrence if linear_before_reset else b.slice(way.recurrence, 1, 0, 2 * width)
        second = b.slice(way.recurrence, 1, 2 * width, width)

        def step(projected: Value, states: Sequence[Value]) -> list[Value]:
            (hidden,), inputs = states, split_evenly(b, projected, 1, 3)
            product = b.matmul(hidden, first)
            product = b.add(product, way.recurrent_bias) if linear_before_reset else product
            parts = split_evenly(b, product, 1, 3 if linear_before_reset else 2)
            update, reset = (gate(way.clip(b.add(ours, theirs))) for ours, theirs in zip(parts[:2], inputs))
            memory = b.multiply(reset, parts[2]) if linear_before_reset else b.matmul(b.multiply(reset, hidden), second)
            candidate = squash(way.clip(b.add(memory, inputs[2])))
            return [b.add(b.multiply(b.subtract(1, update), candidate), b.multiply(update, hidden))]

        return way.input_bias if linear_before_reset else b.add(way.input_bias, way.recurrent_bias), step

    return recur(b, cell, 3, ["Sigmoid", "Tanh"], (x, w, r, bias, lengths), [h], **common)


@operator("LSTM", attributes_of=recur)
def lstm(
    b: Context,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    h: Value | None,
    c: Value | None,
    peepholes: Value | None,
    *,
    input_forget: int = 0,
    **common: Any,
) -> list[Value]:
    def cell(way: _Direction) -> tuple[Value, Step]:
        gate, squash, finish = way.activations
        weights = split_evenly(b, pick(b, peepholes, 0, way.index), 0, 3) if peepholes else []

        def step(projected: Value, states: Sequence[Value]) -> list[Value]:
            hidden, memory = states
            parts = split_evenly(b, b.add(b.matmul(hidden, way.recurrence), projected), 1, 4)

            def opening(index: int, seen: Value) -> Value:
                return gate(
                    way.clip(b.add(parts[index], b.multiply(weights[index], seen)) if weights else parts[index])
                )

            admit = opening(0, memory)
            retain = b.subtract(1, admit) if input_forget else opening(2, memory)
            memory = b.add(b.multiply(retain, memory), b.multiply(admit, squash(way.clip(parts[3]))))
            return [b.multiply(opening(1, memory), finish(memory)), memory]

        return b.add(way.input_bias, way.recurrent_bias), step

    return recur(b, cell, 4, ["Sigmoid", "Tanh", "Tanh"], (x, w, r, bias, lengths), [h, c], **common)
