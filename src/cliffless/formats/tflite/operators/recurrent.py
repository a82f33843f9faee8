"""The fused recurrent layers. Each keeps its state in variables, which it reads first and updates last."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cliffless.formats.layers.movement import move_axis, pick, reverse, split_evenly
from cliffless.formats.layers.recurrence import Step, run_steps
from cliffless.formats.tflite import tensors
from cliffless.formats.tflite.importer import Importer
from cliffless.formats.tflite.operators.elementwise import activated
from cliffless.formats.tflite.registry import Byte, operator
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

_LSTM_PARAMETERS = (
    17  # four each of input and recurrent weights, three peepholes, four biases, a projection and its bias
)
_NORMALIZATION_EPSILON = 1e-8


def _operands(b: Importer, first: int, count: int, given: Sequence[Value | None]) -> list[Value | None]:
    """Some of the inputs as real numbers, which the importer does not make of 32-bit biases."""
    found: list[Value | None] = []
    for tensor, value in zip(b.operator.inputs[first : first + count], given[first:]):
        if tensor and value and value.dtype.kind == "i":
            value = b.multiply(b.cast(value, "float32"), constant(tensors.declared_quantization(tensor).scales))
        found.append(value if value and value.count != 0 else None)
    return found + [None] * (count - len(found))


def _present(b: Importer, values: Sequence[Value | None]) -> list[Value]:
    present = [value for value in values if value is not None]
    if len(present) < len(values):
        b.fail("one of its weights, biases or states is missing")
    return present


def _product(b: Importer, x: Value, weights: Value) -> Value:
    return b.matmul(x, b.transpose(weights, (1, 0)))


def _recur(b: Importer, step: Step, projected: Value, given: Sequence[Value | None], slots: Sequence[int]) -> Value:
    """Runs time-major steps from the variables that are inputs `slots`, whose rounding applies after each step."""
    states = _present(b, [given[slot] for slot in slots])
    variables = [tensor for slot in slots if (tensor := b.operator.inputs[slot])]

    def rounded(inputs: Value, carried: Sequence[Value]) -> list[Value]:
        fresh = (b.assume_shape(new, old.shape) for new, old in zip(step(inputs, carried), carried))
        return [b.real(tensor, b.stored(tensor, value)) for tensor, value in zip(variables, fresh)]

    series, *last = run_steps(b, rounded, projected, [b.reshape(state, (projected.shape[1], -1)) for state in states])
    for tensor, state, value in zip(variables, states, last):
        b.update(tensor, b.reshape(value, state.shape))
    return series


def _lstm(
    b: Importer,
    x: Value,
    given: Sequence[Value | None],
    places: tuple[int, int, int],
    activation: int,
    limits: tuple[float, float],
) -> Value:
    """`places` says where among the inputs the parameters, the states and the scales of normalised gates begin."""
    parameters, scales = _operands(b, places[0], _LSTM_PARAMETERS, given), _operands(b, places[2], 4, given)
    gates = slice(0 if parameters[0] else 1, 4)  # the input gate may be the forget gate's complement
    weights, recurrence, biases = (_present(b, parameters[start : start + 4][gates]) for start in (0, 4, 11))
    peepholes, (projection, projection_bias) = [*parameters[8:10], None, parameters[10]][gates], parameters[15:]
    scales, matrix = scales[gates], b.concat(recurrence, 0)
    projected = _product(b, x, b.concat(weights, 0))
    projected = projected if any(scales) else b.add(projected, b.concat(biases, 0))

    def clipped(value: Value, limit: float) -> Value:
        return b.clip(value, -limit, limit) if limit > 0 else value

    def step(inputs: Value, states: Sequence[Value]) -> list[Value]:
        hidden, memory = states
        if matrix.rank == 1:  # diagonal recurrent weights
            recalled = b.multiply(b.concat([hidden] * len(weights), 1), matrix)
        else:
            recalled = _product(b, hidden, matrix)
        parts = split_evenly(b, b.add(recalled, inputs), 1, len(weights))

        def level(gate: int, seen: Value) -> Value:
            peephole, scale = peepholes[gate], scales[gate]
            total = b.add(parts[gate], b.multiply(peephole, seen)) if peephole else parts[gate]
            return (
                b.add(b.multiply(b.normalize(total, _NORMALIZATION_EPSILON), scale), biases[gate]) if scale else total
            )

        retain = b.map("sigmoid", level(-3, memory))
        admit = b.map("sigmoid", level(0, memory)) if len(parts) == 4 else b.subtract(1, retain)
        candidate = activated(b, level(-2, memory), activation)
        memory = clipped(b.add(b.multiply(retain, memory), b.multiply(admit, candidate)), limits[0])
        hidden = b.multiply(b.map("sigmoid", level(-1, memory)), activated(b, memory, activation))
        if projection:
            hidden = clipped(b.add(_product(b, hidden, projection), projection_bias or 0), limits[1])
        return [hidden, memory]

    return _recur(b, step, projected, given, (places[1], places[1] + 1))


def _over_time(b: Importer, x: Value | None, time_major: bool, layer: Callable[[Value], Value]) -> Value:
    (x,) = _present(b, [x])
    b.expect_rank(3, x)
    return layer(x) if time_major else move_axis(b, layer(move_axis(b, x, 1, 0)), 0, 1)


@operator("UNIDIRECTIONAL_SEQUENCE_LSTM", 71)
def sequence_lstm(
    b: Importer,
    *given: Value | None,
    activation: Byte = 0,
    cell_limit: float = 0.0,
    projection_limit: float = 0.0,
    time_major: bool = False,
) -> Value:
    limits = cell_limit, projection_limit
    return _over_time(b, given[0], time_major, lambda x: _lstm(b, x, given, (1, 18, 20), activation, limits))


@operator("LSTM", 14)
def lstm_step(
    b: Importer,
    *given: Value | None,
    activation: Byte = 0,
    cell_limit: float = 0.0,
    projection_limit: float = 0.0,
    is_basic: Byte = 0,
) -> Value:
    if is_basic:
        b.unsupported("the basic LSTM kernel is not supported: convert the model again")
    (x,) = _present(b, given[:1])
    b.expect_rank(2, x)
    return pick(b, _lstm(b, b.with_rank(x, 3), given, (1, 18, 20), activation, (cell_limit, projection_limit)), 0, 0)


@operator("BIDIRECTIONAL_SEQUENCE_LSTM", 69)
def bidirectional_lstm(
    b: Importer,
    *given: Value | None,
    activation: Byte = 0,
    cell_limit: float = 0.0,
    projection_limit: float = 0.0,
    merges: bool = False,
    time_major: bool = True,
) -> list[Value]:
    if any(_operands(b, 39, 9, given)):
        b.unsupported("an auxiliary input is not supported: convert each direction as a layer of its own")

    def direction(x: Value, parameters: int, states: int) -> Value:
        return _lstm(b, x, given, (parameters, states, len(given)), activation, (cell_limit, projection_limit))

    forwards = _over_time(b, given[0], time_major, lambda x: direction(x, 1, 35))
    backwards = _over_time(b, given[0], time_major, lambda x: reverse(b, direction(reverse(b, x, 0), 18, 37), 0))
    return [b.concat([forwards, backwards], 2)] if merges else [forwards, backwards]


def _rnn(b: Importer, x: Value, given: Sequence[Value], activation: int) -> Value:
    _, weights, recurrence, bias, _ = given

    def step(inputs: Value, states: Sequence[Value]) -> list[Value]:
        return [activated(b, b.add(_product(b, states[0], recurrence), inputs), activation)]

    return _recur(b, step, b.add(_product(b, x, weights), bias), given, [4])


@operator("UNIDIRECTIONAL_SEQUENCE_RNN", 31)
def sequence_rnn(b: Importer, *given: Value, time_major: bool = False, activation: Byte = 0) -> Value:
    return _over_time(b, given[0], time_major, lambda x: _rnn(b, x, given, activation))


@operator("RNN", 7)
def rnn_step(b: Importer, *given: Value, activation: Byte = 0) -> Value:
    b.expect_rank(2, given[0])
    return pick(b, _rnn(b, b.with_rank(given[0], 3), given, activation), 0, 0)


@operator("SVDF", 6)
def filter_bank(b: Importer, *given: Value | None, rank: int = 0, activation: Byte = 0) -> Value:
    """Each filter keeps its last few features and weighs them over time. `rank` filters add up to a unit."""
    x, features, over_time, state = _present(b, [*given[:3], given[4]])
    b.expect_rank(2, x, features, over_time)
    (bias,), (filters, length) = _operands(b, 3, 1, given), over_time.shape
    if rank < 1 or not (variable := b.operator.inputs[4]):
        b.fail(f"its rank must be positive, got {rank}")
    earlier = b.slice(b.reshape(state, (x.shape[0], filters, length)), 2, 1, length - 1)
    recent = b.concat([earlier, b.reshape(_product(b, x, features), (x.shape[0], filters, 1))], 2)
    b.update(variable, b.reshape(recent, state.shape))
    weighed = b.reshape(b.multiply(recent, over_time), (x.shape[0], filters // rank, rank * length))
    return activated(b, b.add(b.reduce("sum", weighed, [2], keep=False), bias or 0), activation)
