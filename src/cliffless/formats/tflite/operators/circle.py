"""The operators that Circle, the format of Samsung's ONE, adds to TFLite's."""

from __future__ import annotations

from collections.abc import Sequence

from cliffless.formats.layers import movement
from cliffless.formats.layers.normalization import standardized
from cliffless.formats.layers.recurrence import run_steps
from cliffless.formats.tflite import tensors
from cliffless.formats.tflite.importer import Importer
from cliffless.formats.tflite.operators.elementwise import activated
from cliffless.formats.tflite.registry import Byte, operator
from cliffless.graph.formula import INT64
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

_GPT_NEOX = 0
_NO_ACTIVATION, _TANH = 0, 4


def _per_channel(b: Importer, position: int, vector: Value, x: Value, axis: int) -> Value:
    """The input at `position`, which has an element for each channel or one for all. It may be of 32 or 64 bits."""
    tensor = b.operator.inputs[position]
    if vector.dtype.kind == "i" and tensor and (found := tensors.quantization(tensor, most_bytes=8)):
        vector = b.multiply(b.cast(b.reshape(vector, [-1]), x.dtype), constant(found.scales))
    if vector.count == 1:
        return b.reshape(vector, ())
    b.same(vector.count, x.shape[axis], "expected a value for each of {} channels, got {}", x.shape[axis], vector.count)
    return movement.along(b, b.reshape(vector, [-1]), axis, x.rank)


def _dense(b: Importer, x: Value, weights: Value, bias: Value | None = None) -> Value:
    b.expect_rank(2, weights)
    product = b.matmul(x, b.transpose(weights, (1, 0)))
    return product if bias is None else b.add(product, b.assume_shape(bias, weights.shape[:1]))


@operator("INSTANCE_NORM", 254)
def instance_norm(
    b: Importer, x: Value, gamma: Value, beta: Value, *, epsilon: float = 0.0, activation: Byte = 0
) -> Value:
    """An image has its channels last, and a sequence has them before its length."""
    if x.rank == 3:
        unit, axis = b.normalize(x, epsilon), 1
    else:
        b.expect_rank(4, x)
        unit, axis = standardized(b, x, range(1, 3), epsilon), 3
    scaled = b.multiply(unit, _per_channel(b, 1, gamma, x, axis))
    return activated(b, b.add(scaled, _per_channel(b, 2, beta, x, axis)), activation)


@operator("RMS_NORM", 250)
def rms_norm(b: Importer, x: Value, gamma: Value, beta: Value | None, *, epsilon: float = 0.0) -> Value:
    """Only the operator's first form has a beta."""
    last = b.axis(-1, x.rank)
    scaled = b.multiply(b.normalize(x, epsilon, centered=False), _per_channel(b, 1, gamma, x, last))
    return scaled if beta is None else b.add(scaled, _per_channel(b, 2, beta, x, last))


def _rotated(b: Importer, x: Value, sines: Value, cosines: Value) -> Value:
    """Turns each feature of the first half of the last axis with its partner in the second."""
    first, second = movement.split_evenly(b, x, x.rank - 1, 2)
    partners = b.concat([b.map("neg", second), first], x.rank - 1)
    return b.assume_shape(b.add(b.multiply(x, cosines), b.multiply(partners, sines)), x.shape)


@operator("ROPE", 249)
def rotary_embedding(b: Importer, x: Value, sines: Value, cosines: Value, *, mode: int = _GPT_NEOX) -> Value:
    b.expect_rank(4, x)
    if mode != _GPT_NEOX:
        b.unsupported("only the mode GPT_NEOX is supported, and not GPT_J, which ONE has no kernel for either")
    return _rotated(b, x, sines, cosines)


@operator("GRU", 251)
def gru(
    b: Importer,
    x: Value,
    weights: Value,
    bias: Value | None,
    recurrence: Value,
    recurrent_bias: Value | None,
    state: Value,
    *,
    activation: Byte = 0,
    returns_sequences: bool = False,
    time_major: bool = False,
) -> Value:
    """Keras's GRU: the gates are update, reset and candidate, and the reset applies after the recurrent product.

    ONE's files disagree on the order of the two matrices, and its converter leaves `time_major` unset on time-major
    data. So the shapes decide both where they can.
    """
    b.expect_rank(3, x)
    b.expect_rank(2, weights, recurrence)
    if activation not in (_NO_ACTIVATION, _TANH):
        b.unsupported(f"fused activation {activation} is not supported")
    units = b.static(weights.shape[0], "the number of units") // 3
    if recurrence.shape[1] != units:
        (weights, bias), (recurrence, recurrent_bias) = (recurrence, recurrent_bias), (weights, bias)
    start = b.reshape(state, (-1, units))
    batch = start.shape[0]
    time_major = time_major or (x.shape[1] == batch and x.shape[0] != batch)
    series = x if time_major else b.transpose(x, (1, 0, 2))
    b.same(series.shape[1], batch, "expected a state for each of {} sequences, got {}", series.shape[1], batch)

    def step(projected: Value, carried: Sequence[Value]) -> list[Value]:
        [hidden] = carried
        recurrent = b.assume_shape(_dense(b, hidden, recurrence, recurrent_bias), projected.shape)
        from_input, from_state = (movement.split_evenly(b, each, 1, 3) for each in (projected, recurrent))
        update, reset = (b.map("sigmoid", b.add(from_input[gate], from_state[gate])) for gate in (0, 1))
        candidate = b.map("tanh", b.add(from_input[2], b.multiply(reset, from_state[2])))
        fresh = b.add(b.multiply(update, hidden), b.multiply(b.subtract(1, update), candidate))
        return [b.assume_shape(fresh, hidden.shape)]

    states, last = run_steps(b, step, _dense(b, series, weights, bias), [start])
    if not returns_sequences and len(b.operator.outputs[0].shape) != 3:
        return last
    result = states if returns_sequences else b.with_rank(last, 3)
    return result if time_major else b.transpose(result, (1, 0, 2))


@operator("ATTENTION", 247)
def attention(
    b: Importer,
    x: Value,
    query_weights: Value,
    key_weights: Value,
    value_weights: Value,
    output_weights: Value,
    cosines: Value,
    sines: Value,
    mask: Value,
    keys: Value,
    values: Value,
    position: Value,
) -> Value:
    """One token of a decoder, with its projections. The caches are (1, capacity, heads, features)."""
    b.expect_rank(4, keys, values)
    _, capacity, heads, features = keys.shape
    token = b.reshape(x, (1, heads * features))
    position = b.cast(b.reshape(position, ()), INT64)
    cosines, sines = (b.reshape(table, (features,)) for table in (cosines, sines))

    def projected(weights: Value) -> Value:
        return b.reshape(_dense(b, token, weights), (1, 1, heads, features))

    query, key = (_rotated(b, projected(each), sines, cosines) for each in (query_weights, key_weights))
    keys = _stored_at(b, 8, keys, key, position)
    values = _stored_at(b, 9, values, projected(value_weights), position)
    scores = b.matmul(b.transpose(query, (0, 2, 1, 3)), b.transpose(keys, (0, 2, 3, 1)))
    scores = b.multiply(scores, b.static(features, "the size of a head") ** -0.5)
    mask = b.assume_shape(b.reshape(mask, [-1]), (capacity,))
    mixed = b.matmul(b.softmax(b.add(scores, mask), 3), b.transpose(values, (0, 2, 1, 3)))
    return b.reshape(_dense(b, b.reshape(mixed, token.shape), output_weights), x.shape)


def _stored_at(b: Importer, slot: int, cache: Value, entry: Value, position: Value) -> Value:
    """Returns the cache that is input `slot` with one more entry. A variable keeps it for the next call."""
    places = movement.positions(b, cache.shape, 1)
    chosen = b.gather(b.iota(cache.shape[1]), position, 0)  # which fails on a position outside the cache
    filled = b.map("select", b.map("equal", places, chosen), entry, cache)
    if (tensor := b.operator.inputs[slot]) and tensor.is_variable:
        b.update(tensor, filled)
    return filled
