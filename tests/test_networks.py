"""Whole networks against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import cliffless
from benchmarks.families import FAMILIES
from cliffless import zoo
from tests.pictures import several_pictures

TRAINED = {
    "yolox_nano": ("chelsea", [(1, 3, 416, 416)]),
    "ultraface_rfb320": ("chelsea", [(1, 3, 240, 320)]),
    "super_resolution_10": ("chelsea", [(2, 1, 224, 224)]),
    "mnist": ("page", [(1, 1, 28, 28)]),
    "yunet_n_dynamic": ("chelsea", [(1, 3, 288, 352), (2, 3, 32, 32), (1, 3, 480, 640), (1, 3, 32, 640)]),
    "ppocrv4_det": ("page", [(1, 3, 192, 384), (2, 3, 32, 32), (1, 3, 480, 640)]),
}
SEEDED = {
    "mobilenetv2": [(1, 3, 224, 224)],
    "resnet50": [(1, 3, 224, 224)],
    "yolov4": [(1, 160, 224, 3), (2, 32, 32, 3)],
    "yolov7-face": [(1, 3, 256, 288), (3, 3, 32, 64)],
}
PASSING_ON = ("Concat", "DequantizeLinear", "Identity", "QuantizeLinear", "Reshape", "Transpose")


def with_logits(path):
    """The model, with what enters a final softmax or sigmoid as further outputs.

    After those, most scores are so near zero that any wrong answer of the same kind would agree with them.
    """
    model = onnx.load(path)
    final = {output.name for output in model.graph.output}
    for node in reversed(model.graph.node):
        if node.output[0] in final and node.op_type in PASSING_ON:
            final.update(node.input if node.op_type == "Concat" else node.input[:1])
        elif node.output[0] in final and node.op_type in ("Sigmoid", "Softmax"):
            model.graph.output.append(onnx.helper.make_tensor_value_info(node.input[0], onnx.TensorProto.FLOAT, None))
    return model.SerializeToString()


def assert_agreement(model, arrays, tolerance):
    """The tolerance is a share of each output's largest magnitude."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    ours, theirs = cliffless.InferenceSession(model), onnxruntime.InferenceSession(model, options)
    for array in arrays:
        feed = {theirs.get_inputs()[0].name: array}
        for result, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            assert result.shape == expected.shape
            np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * max(np.abs(expected).max(), 0.01))


def noise(shape, dtype=np.float32):
    return (np.random.default_rng(0).random(shape) * (255 if dtype == np.uint8 else 1)).astype(dtype)


@pytest.mark.parametrize("name", SEEDED)
def test_the_zoo_agrees(name):
    dtype = np.uint8 if name == "yolov7-face" else np.float32
    assert_agreement(zoo.path(name), [noise(shape, dtype) for shape in SEEDED[name]], 1e-4)


@pytest.mark.parametrize("name", [name for name in FAMILIES if "batch" not in name])
def test_other_families_agree(name):
    build, declared, shape = FAMILIES[name]
    assert_agreement(build(declared).SerializeToString(), [noise(shape)], 1e-4)


@pytest.mark.parametrize("name", TRAINED)
def test_trained_models_agree_at_several_sizes(shared, name):
    def picture(shape):
        image = Image.open(shared / "models" / f"{TRAINED[name][0]}.png").convert("RGB" if shape[1] == 3 else "L")
        pixels = np.atleast_3d(image.resize((shape[3], shape[2]))).transpose(2, 0, 1)
        return (np.broadcast_to(pixels, shape) / 255).astype(np.float32)

    assert_agreement(with_logits(shared / "models" / f"{name}.onnx"), map(picture, TRAINED[name][1]), 3e-4)


@pytest.mark.parametrize("name", ["mobilenet_v2_int8_qdq", "shufflenet_v2_12_int8"])
def test_quantised_classifiers_agree_in_their_logits(shared, name):
    """One rounding that falls the other way moves those of later layers.

    So ONNX Runtime itself, with and without its optimisations, differs on MobileNetV2 by 3 steps, and by 0.8 as a root
    mean square. The bounds are the next whole steps.
    """
    model, pictures = with_logits(shared / "models" / f"{name}.onnx"), several_pictures(shared, 224, 224)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if name.startswith("shufflenet"):  # without this its sums saturate on AVX2; with it, it cannot load the other
        options.add_session_config_entry("session.x64quantprecision", "1")
        pictures = (pictures / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        pictures = pictures.astype(np.float32).transpose(0, 3, 1, 2)
    logits, expected = (
        np.concatenate([session.run(None, {session.get_inputs()[0].name: x[None]})[-1] for x in pictures])
        for session in (cliffless.InferenceSession(model), onnxruntime.InferenceSession(model, options))
    )
    step = np.diff(np.unique(expected)).min()
    errors = np.rint((logits - expected) / step)
    assert np.diff(expected, axis=0).std(1).min() > 5 * step  # another picture's answer would fail by far
    assert abs(errors).max() <= 4
    assert np.sqrt(np.square(errors).mean(1)).max() <= 1
