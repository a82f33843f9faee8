"""Trained models against LiteRT. A softmax leaves almost every score at zero, so classifiers are compared before it."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import cliffless
from tests.formats.tflite.writing import invoke, packed, reference
from tests.pictures import several_pictures

FLOAT_MODELS = ["blazeface_short_range", "mobilenet_v1_025_float", "resnet8_cifar_float"]
QUANTIZED_MODELS = ["mobilenet_v2_int8_ptq", "mobilenet_v2_uint8"]


def with_logits(shared, name):
    """The model, with the input of any softmax as one more output."""
    model = schema.ModelT.InitFromPackedBuf((shared / "models" / f"{name}.tflite").read_bytes(), 0)
    graph = model.subgraphs[0]
    for operator in graph.operators:
        code = model.operatorCodes[operator.opcodeIndex]
        if max(code.builtinCode, code.deprecatedBuiltinCode) == schema.BuiltinOperator.SOFTMAX:
            graph.outputs = [*graph.outputs, operator.inputs[0]]
    return packed(model)


def outputs(interpreter, shared):
    """Each output, with a row for each picture."""
    (details,) = interpreter.get_input_details()
    pictures = several_pictures(shared, *details["shape"][1:3])
    pictures = pictures if details["dtype"] == np.uint8 else pictures.astype(np.float32) / 255
    return [np.concatenate(rows).astype(float) for rows in zip(*(invoke(interpreter, [x[None]]) for x in pictures))]


def root_mean_square(rows):
    return np.sqrt(np.square(rows).mean(-1))


@pytest.mark.parametrize("name", FLOAT_MODELS)
def test_published_float_models_agree_with_litert(shared, name):
    data = with_logits(shared, name)
    ours, theirs = (
        outputs(cliffless.Interpreter(model_content=data), shared),
        outputs(reference(data, "BUILTIN"), shared),
    )
    for result, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4 * expected.std(), strict=True)


@pytest.mark.parametrize("name", QUANTIZED_MODELS)
def test_published_quantised_models_agree_with_litert(shared, name):
    """The bounds are in steps. LiteRT's own two sets of kernels differ by up to 6, and by 1.7 in root mean square."""
    data = with_logits(shared, name)
    interpreter = cliffless.Interpreter(model_content=data)
    scores, logits = outputs(interpreter, shared)
    _, expected = outputs(reference(data, "BUILTIN"), shared)
    assert root_mean_square(np.diff(expected, axis=0)).min() > 10  # another picture's answer would fail by far
    assert abs(logits - expected).max() <= 7
    assert root_mean_square(logits - expected).max() < 1.8
    assert abs((logits - expected).mean()) < 0.15
    scale, _ = interpreter.get_output_details()[1]["quantization"]
    weights = np.exp(scale * logits)
    np.testing.assert_allclose(scores, 256 * weights / weights.sum(1, keepdims=True), rtol=0, atol=1)
