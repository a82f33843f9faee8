import re
from pathlib import Path

import numpy as np
import pytest

from cliffless import InferenceSession, Interpreter
from cliffless.errors import InputError, ModelError, UnsupportedError
from cliffless.formats.tflite.names import CIRCLE_OPERATORS
from tests.formats.tflite import circle, writing
from tests.formats.tflite.circle import CASES, attention, ggml, gru, run_in_onert, shaped, write
from tests.formats.tflite.writing import T, fed, fixed, inputs_of, invoke, op, variable
from tests.session.support import program_of


def arrays_of(operator):
    return [tensor.data for tensor in inputs_of([operator])]


def run(operator, data=None):
    session = InferenceSession(data or write([operator]))
    return session.run(None, {f"t{index}": array for index, array in enumerate(arrays_of(operator))})[0]


def operands(operator):
    return [tensor.data.astype(float) if tensor.data is not None else None for tensor in operator.inputs]


def assert_close(ours, expected, tolerance=1e-5):
    assert ours.shape == expected.shape
    np.testing.assert_allclose(ours, expected, rtol=tolerance, atol=tolerance)


def in_onert(operator, folder):
    (folder / "model.circle").write_bytes(write([operator]))
    return run_in_onert(folder / "model.circle", arrays_of(operator))[0]


@pytest.mark.parametrize(
    ("model", "arrays"), [("convnet.circle",) * 2, ("convnet_pkg", "convnet"), ("rms_norm.circle",) * 2]
)
def test_converted_models_give_pytorchs_outputs(shared, model, arrays):
    session = InferenceSession(shared / "models/circle" / model)
    stored = np.load((shared / "models/circle" / arrays).with_suffix(".npz"))
    assert_close(session.run(None, {session.get_inputs()[0].name: stored["x"]})[0], stored["y"])


@pytest.mark.parametrize(("name", "axes"), [("INSTANCE_NORM", (1, 2)), ("INSTANCE_NORM of sequences", (2,))])
def test_instance_norm(name, axes):
    x, gamma, beta = operands(CASES[name])
    unit = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.1)
    expected = np.maximum(unit * gamma + beta, 0) if x.ndim == 4 else unit * gamma[:, None] + beta[:, None]
    assert_close(run(CASES[name]), expected)


def test_quantised_instance_norm_scales_its_wide_beta():
    x, gamma = fed(1, 4, 4, 3, dtype=np.uint8, scale=0.02, zero=120), fixed(3, dtype=np.uint8, scale=0.01, zero=100)
    beta = fixed(3, dtype=np.int32, low=-5000, high=5000, scale=0.0002)
    ours = run(op("INSTANCE_NORM", [x, gamma, beta], T(np.uint8, scale=0.04, zero=128), "InstanceNorm", epsilon=1e-5))
    real = (x.data - 120.0) * 0.02
    unit = (real - real.mean((1, 2))) / np.sqrt(real.var((1, 2)) + 1e-5)
    assert np.abs(ours - ((unit * (gamma.data - 100.0) * 0.01 + beta.data * 0.0002) / 0.04 + 128)).max() < 0.51


def test_rms_norm_agrees_with_onert(tmp_path):
    assert_close(run(CASES["RMS_NORM"]), in_onert(CASES["RMS_NORM"], tmp_path))


def rotated(x, sines, cosines):
    first, second = np.split(x, 2, -1)
    return x * cosines + np.concatenate([-second, first], -1) * sines


def test_rope():
    assert_close(run(CASES["ROPE"]), rotated(*operands(CASES["ROPE"])))


def gru_states(series, weights, bias, recurrence, recurrent_bias, hidden):
    states = []
    for x in series:
        outer, inner = np.split(x @ weights.T + bias, 3, 1), np.split(hidden @ recurrence.T + recurrent_bias, 3, 1)
        update, reset = (1 / (1 + np.exp(-outer[gate] - inner[gate])) for gate in (0, 1))
        hidden = update * hidden + (1 - update) * np.tanh(outer[2] + reset * inner[2])
        states.append(hidden)
    return np.array(states)


def test_a_gru_as_ones_converter_writes_it_gives_its_last_state():
    assert_close(run(CASES["GRU"]), gru_states(*operands(CASES["GRU"]))[-1:])


@pytest.mark.parametrize("swapped", [False, True])
def test_a_gru_gives_a_batch_of_sequences_with_its_matrices_in_either_order(swapped):
    x, state = fed(2, 5, 3), fixed(2, 4)
    series, *parameters = operands(gru(x, state, None))
    expected = gru_states(series.swapaxes(0, 1), *parameters).swapaxes(0, 1)
    assert_close(run(gru(x, state, None, swapped, returnSequences=True)), expected)


def attended(x, wq, wk, wv, wo, cosines, sines, mask, keys, values, position):
    """Writes into the caches, as onert does."""
    query, key, value = ((x[0, 0] @ weights.T).reshape(2, 4) for weights in (wq, wk, wv))
    keys[0, int(position[0])], values[0, int(position[0])] = rotated(key, sines[0], cosines[0]), value
    scores = np.exp(np.einsum("hf,thf->ht", rotated(query, sines[0], cosines[0]), keys[0]) / 2 + mask[0, 0])
    return np.einsum("ht,thf->hf", scores / scores.sum(1, keepdims=True), values[0]).reshape(1, 1, 8) @ wo.T


def test_attention_reads_its_caches_and_refuses_a_position_past_them():
    assert_close(run(CASES["ATTENTION"]), attended(*operands(CASES["ATTENTION"])))
    with pytest.raises(InputError, match="ATTENTION_0"):
        run(attention(*CASES["ATTENTION"].inputs[8:10], position=6))


def test_attention_keeps_caches_that_are_variables():
    steps = [attention(variable(1, 6, 2, 4), variable(1, 6, 2, 4), position) for position in range(3)]
    interpreter, caches = Interpreter(model_content=write(steps[:1])), np.zeros((2, 1, 6, 2, 4))
    for position, step in enumerate(steps):
        step.inputs[0].data += position
        given = operands(step)
        assert_close(invoke(interpreter, arrays_of(step))[0], attended(*given[:8], *caches, given[10]))


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_1", "Q8_0", "Q8_1"])
def test_ggml_weights_multiply_and_are_gathered(kind):
    (weights, values), x = ggml(kind, 9, 64), fed(3, 64)
    assert_close(run(op("FULLY_CONNECTED", [x, weights, None], None, "FullyConnected")), x.data @ values.T)
    assert_close(run(op("GATHER", [weights, writing.ints(4, 0, is_fed=True)], None, "Gather")), values[[4, 0]])


def test_ggml_weights_keep_their_width():
    product = program_of(InferenceSession(write([CASES["GGML"]]))).steps[-1]
    assert "weights stay 4-bit" in product["reason"] and not product["slow"]


@pytest.mark.parametrize("kind", ["Q4_0", "Q8_0"])
def test_ggml_weights_are_read_as_onert_reads_them(kind, tmp_path):
    """onert rounds activations to bytes, which leaves the rows of an identity matrix nearly as they are."""
    identity = T(data=np.eye(64, dtype=np.float32), fed=True)
    product = op("FULLY_CONNECTED", [identity, ggml(kind, 4, 64)[0], None], shaped(64, 4), "FullyConnected")
    assert_close(run(product), in_onert(product, tmp_path), 1e-3)


def test_unsigned_nibbles_and_interleaved_rows_are_unpacked():
    x, codes = fed(2, 6), writing.noise((32, 6), np.uint8, 0, 16)
    fields = {"type": circle.schema.TensorType.UINT4, "shape": [32, 6]}
    nibbles = T(np.uint8, codes.flat[::2] + 16 * codes.flat[1::2], scale=0.5, zero=8, fields=fields)
    assert_close(run(op("FULLY_CONNECTED", [x, nibbles, None], None, "FullyConnected")), x.data @ (codes.T - 8.0) / 2)
    shuffled = T(data=codes.reshape(2, 16, 6).swapaxes(1, 2).reshape(32, 6).astype(np.float32))
    product = op("FULLY_CONNECTED", [x, shuffled, None], None, "FullyConnected", weightsFormat=127)
    assert_close(run(product), x.data @ codes.T, 1e-4)


def test_an_operator_code_may_stand_in_either_field():
    for field in "builtinCode", "deprecatedBuiltinCode":
        model = circle.records([CASES["ROPE"]])
        setattr(model.operatorCodes[0], field, 0)
        assert_close(run(CASES["ROPE"], circle.packed(model)), rotated(*operands(CASES["ROPE"])))


def product_with(**fields):
    return op("FULLY_CONNECTED", [fed(1, 32), fixed(2, 32, fields=fields), None], None, "FullyConnected")


@pytest.mark.parametrize(
    ("operator", "error", "named"),
    [
        (op("BCQ_GATHER", [fed(1)]), UnsupportedError, "BCQ_GATHER"),
        (op("BCQ_FULLY_CONNECTED", [fed(1)]), UnsupportedError, "BCQ_FULLY_CONNECTED"),
        (op("RUN_MODEL", [fed(1)]), UnsupportedError, "RUN_MODEL"),
        (op("ROPE", CASES["ROPE"].inputs, None, "RoPE", mode=1), UnsupportedError, "GPT_J"),
        (product_with(type=-6), UnsupportedError, "mxfp4"),
        (product_with(type=-7), UnsupportedError, "mxint8"),
        (product_with(compressionType=1), UnsupportedError, "HUFFMAN"),
        (product_with(type=-2), ModelError, "needs 36 bytes"),
        (product_with(type=-4, shape=[4, 16]), ModelError, "whole blocks"),
    ],
)
def test_what_is_left_out_or_damaged_is_refused_by_name(operator, error, named):
    with pytest.raises(error, match=named):
        InferenceSession(write([operator]))


def test_a_tflite_file_has_none_of_circles_additions():
    model = circle.records([CASES["ROPE"]])
    model.version = 3
    with pytest.raises(UnsupportedError, match="builtin operator -7"):
        InferenceSession(writing.packed(model))


def test_the_manual_lists_every_operator():
    words = set(re.findall(r"\w+", (Path(__file__).parents[3] / "docs/circle.md").read_text()))
    assert set(CIRCLE_OPERATORS.values()) <= words
