import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import cliffless
from tests.formats.tflite.cases import CASES, SEQUENCE, TANH, handle, lstm_parameters, small
from tests.formats.tflite.writing import T, fed, inputs_of, invoke, op, packed, records, reference, variable, write

STATEFUL = [SEQUENCE, "LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM False", "RNN", "SVDF", "resources"]


@pytest.mark.parametrize("name", STATEFUL)
def test_an_interpreter_keeps_and_resets_state_as_litert_does(name):
    data, (x,) = write(*CASES[name]), inputs_of(CASES[name][0])
    ours, theirs, seen = cliffless.Interpreter(model_content=data), reference(data), []
    for call in range(4):
        if call == 3:
            ours.reset_all_variables()
            theirs.reset_all_variables()
        seen.append(invoke(ours, [x.data]))
        np.testing.assert_allclose(seen[-1], invoke(theirs, [x.data]), atol=1e-5, strict=True)
    assert not np.allclose(seen[0], seen[1])


@pytest.mark.parametrize("name", [SEQUENCE, "resources"])
def test_each_run_of_a_session_starts_afresh(name):
    data, (x,) = write(*CASES[name]), inputs_of(CASES[name][0])
    session, expected = cliffless.InferenceSession(data), invoke(reference(data), [x.data])
    for _ in range(2):
        np.testing.assert_allclose(session.run(None, {"t0": x.data}), expected, atol=1e-5)


def test_signatures_share_their_resources():
    setting, getting, x = handle("kept"), handle("kept"), fed(3)
    store = [setting, op("ASSIGN_VARIABLE", [*setting.outputs, x], []), op("NEG", [x])]
    load = [getting, op("READ_VARIABLE", getting.outputs)]
    interpreter = cliffless.Interpreter(model_content=write(store, load, signatures=["store", "load"]))
    interpreter.get_signature_runner("store")(x0=x.data)
    np.testing.assert_array_equal(interpreter.get_signature_runner("load")()["y0"], x.data)


def test_an_assignment_in_a_branch_is_refused():
    kept, x = handle("kept"), fed(3)
    branch = op(
        "IF", [T(np.bool_, np.array([True]), True), fed(3)], None, "If", thenSubgraphIndex=1, elseSubgraphIndex=1
    )
    with pytest.raises(cliffless.UnsupportedError, match="cannot assign a variable"):
        cliffless.InferenceSession(
            write([branch], [kept, op("ASSIGN_VARIABLE", [*kept.outputs, x], []), op("NEG", [x])])
        )


def test_an_integer_lstm_is_within_two_steps_of_litert():
    x, hidden = fed(2, 6, 3, dtype=np.int8, scale=1 / 128, zero=3), {"dtype": np.int8, "scale": 1 / 128, "zero": -5}
    scaled = {"weights": {"dtype": np.int8, "scale": 0.01}, "biases": {"dtype": np.int32, "scale": 0.01 / 128}}
    states = variable(2, 4, **hidden), variable(2, 4, dtype=np.int16, scale=2.0**-12)
    inputs = [x, *lstm_parameters(**scaled), *states, *[None] * 4]
    model = records([op(SEQUENCE, inputs, T(**hidden), "UnidirectionalSequenceLSTM", fusedActivationFunction=TANH)])
    graph, scaling = model.subgraphs[0], schema.QuantizationParametersT(scale=[1 / 128], zeroPoint=[-5])
    graph.operators[0].intermediates = list(range(len(graph.tensors), len(graph.tensors) + 5))
    graph.tensors += [schema.TensorT([0], schema.TensorType.INT8, name=f"i{n}", quantization=scaling) for n in range(5)]
    ours, theirs = cliffless.Interpreter(model_content=packed(model)), reference(packed(model))
    for _ in range(2):
        results = [invoke(each, [x.data])[0].astype(int) for each in (ours, theirs)]
        np.testing.assert_allclose(*results, atol=2)
        assert np.ptp(results[0]) > 30


def test_early_dynamic_range_weights_are_signed_whatever_their_label():
    x, weights = fed(5, 64), small(8, 64, dtype=np.uint8, scale=0.01)
    data = write([op("FULLY_CONNECTED", [x, weights, None], None, "FullyConnected")])
    results = [invoke(each, [x.data])[0] for each in (cliffless.Interpreter(model_content=data), reference(data))]
    np.testing.assert_allclose(*results, atol=0.2)
