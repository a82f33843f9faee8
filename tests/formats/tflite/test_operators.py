import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers

import cliffless
from cliffless.formats.tflite.names import CIRCLE_OPERATORS
from cliffless.formats.tflite.registry import DEFINITIONS
from tests.formats.tflite.cases import CASES
from tests.formats.tflite.writing import fed, fixed, inputs_of, invoke, op, reference, write

TFLITE_OPERATORS = DEFINITIONS.keys() - CIRCLE_OPERATORS.values()


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_litert(name):
    """Floats agree to rounding, quantised results to one step, and all else exactly."""
    main, data = CASES[name][0], write(*CASES[name])
    arrays = [tensor.data for tensor in inputs_of(main)]
    # Only LiteRT's XNNPACK delegate has MediaPipe's operator.
    peer = reference(data, "BUILTIN") if name == "Convolution2DTransposeBias" else reference(data)
    results, expected = invoke(cliffless.Interpreter(model_content=data), arrays), invoke(peer, arrays)
    for tensor, ours, theirs in zip(main[-1].outputs, results, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if name.startswith("TFLite_Detection") and ours.ndim > 1:  # LiteRT leaves the spare rows unwritten
            count = int(expected[3][0])
            assert count > 0
            assert not ours[:, count:].any()
            ours, theirs = ours[:, :count], theirs[:, :count]
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)
        else:
            np.testing.assert_allclose(ours.astype(int), theirs.astype(int), rtol=0, atol=tensor.scale is not None)


def test_merged_directions_are_the_separate_ones_side_by_side():
    """With the batch first, LiteRT's own merged output changes from one run to the next."""
    (separate,) = CASES["BIDIRECTIONAL_SEQUENCE_LSTM False"][0]
    merged = replace(separate, outputs=separate.outputs[:1], fields=separate.fields | {"mergeOutputs": True})
    arrays = [separate.inputs[0].data]
    (result,) = invoke(cliffless.Interpreter(model_content=write([merged])), arrays)
    np.testing.assert_allclose(result, np.concatenate(invoke(reference(write([separate])), arrays), -1), atol=1e-6)


def test_every_operator_has_a_case():
    tested = {operator.kind for subgraphs in CASES.values() for operator in subgraphs[0]}
    assert {kind.removeprefix("CUSTOM:") for kind in TFLITE_OPERATORS} == tested


def test_dynamic_range_weights_multiply_unrounded_activations():
    """LiteRT also rounds the activations to 8 bits, so it is the further from the exact product."""
    x, scales = fed(5, 64), np.linspace(0.01, 0.02, 8).astype(np.float32)
    weights = fixed(8, 64, dtype=np.int8, low=-127, scale=scales)
    data = write([op("FULLY_CONNECTED", [x, weights, None], None, "FullyConnected")])
    exact = x.data.astype(float) @ (weights.data.T * scales.astype(float))
    np.testing.assert_allclose(invoke(cliffless.Interpreter(model_content=data), [x.data])[0], exact, atol=1e-4)
    np.testing.assert_allclose(invoke(reference(data), [x.data])[0], exact, atol=0.2)


def test_the_manual_lists_every_operator():
    words = set(re.findall(r"\w+", (Path(__file__).parents[3] / "docs/tflite.md").read_text()))
    assert {kind.removeprefix("CUSTOM:") for kind in TFLITE_OPERATORS} <= words


def test_a_detection_has_a_row_for_each_of_its_best_classes():
    (single,) = CASES["TFLite_Detection_PostProcess fast"][0]
    options = flexbuffers.Loads(single.options) | {"max_classes_per_detection": 2}
    data = write([replace(single, options=bytes(flexbuffers.Dumps(options)))])
    arrays = [tensor.data for tensor in inputs_of([single])]
    results, expected = invoke(cliffless.Interpreter(model_content=data), arrays), invoke(reference(data), arrays)
    for ours, theirs in zip(results, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6, strict=True)
