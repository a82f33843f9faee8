"""Whole networks. The stand-in is slow, so it runs the small ones, and only a real GPU runs them all."""

import os
import random

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import cliffless
from cliffless import zoo
from tests.compiler import test_transformers as transformers
from tests.cuda.conftest import ON_GPU
from tests.cuda.harness import steps_off_the_gpu
from tests.cuda.models import on_gpu, program_of
from tests.formats.onnx.random_graphs import Grower
from tests.formats.onnx.support import assemble, assert_close, declare, floats, peer_session

pytestmark = pytest.mark.usefixtures("gpu")
EVERY_SIZE = ON_GPU or os.environ.get("CLIFFLESS_TEST_NETWORKS") == "1"
ARITHMETICS = pytest.mark.parametrize(
    ("provider", "precision", "tolerance"),
    [({"use_tf32": 0}, "float32", 1e-4), ({}, "float32", 5e-3), ({}, "float16", 5e-3)],
    ids=["float32", "tf32", "float16"],
)
TRAINED = [
    "blazeface_short_range.tflite",
    "mnist.onnx",
    "mobilenet_v1_025_float.tflite",
    "ppocrv4_det.onnx",
    "resnet8_cifar_float.tflite",
    "silero_vad.onnx",
    "super_resolution_10.onnx",
    "ultraface_rfb320.onnx",
    "yolox_nano.onnx",
    "yunet_n_dynamic.onnx",
]


def made_up_feed(session, name):
    if name == "silero_vad.onnx":
        return {"input": floats(1, 576) / 8, "state": floats(2, 1, 128) / 8, "sr": np.array(16_000)}
    (port,) = program_of(session).inputs
    shape = [size or min(usual, 320 if ON_GPU else 32) for size, usual in zip(port["dims"], port["nominal"])]
    noise = np.random.default_rng(0).random(shape) * (255 if port["dtype"] == "uint8" else 1)
    return {port["name"]: noise.astype(port["dtype"])}


@pytest.mark.parametrize("name", [*zoo.NAMES, *TRAINED])
def test_a_network_is_wholly_on_the_gpu_and_agrees_with_the_cpu(name, request):
    path = zoo.path(name) if name in zoo.NAMES else request.getfixturevalue("shared") / "models" / name
    session = on_gpu(path, {"use_tf32": 0}, enable_cache=False)
    assert steps_off_the_gpu(program_of(session)) == []
    if EVERY_SIZE or name in ("mnist.onnx", "silero_vad.onnx"):
        feed = made_up_feed(session, name)
        assert_close(session.run(None, feed), cliffless.InferenceSession(path).run(None, feed), 1e-3)


def u_net():
    export = transformers.Export()

    def convolve(x, channels, outputs, groups=1):
        weights = export.weights(outputs, channels // groups, 3, 3) / 3
        return export("Relu", export("Conv", x, weights, export.weights(outputs), pads=[1] * 4, group=groups))

    top = convolve("x", 3, 16)
    middle = convolve(export("MaxPool", top, kernel_shape=[2, 2], strides=[2, 2]), 16, 32, groups=2)
    bottom = convolve(export("AveragePool", middle, kernel_shape=[2, 2], strides=[2, 2]), 32, 32, groups=8)
    up = export("Resize", bottom, "", np.array([1, 1, 2, 2], np.float32), mode="linear")
    joined = export("InstanceNormalization", export("Concat", up, middle, axis=1), *[export.weights(64)] * 2)
    up = export("ConvTranspose", joined, export.weights(64, 16, 2, 2), strides=[2, 2])
    result = export("Softmax", convolve(export("Concat", up, top, axis=1), 32, 2), axis=1)
    return assemble(export.nodes, [declare("x", floats(1), ["n", 3, "h", "w"])], [result], export.constants)


@ARITHMETICS
def test_a_u_net_with_grouped_convolutions(provider, precision, tolerance):
    session = on_gpu(u_net(), provider, precision=precision)
    assert steps_off_the_gpu(program_of(session)) == []
    feed = {"x": floats(1, 3, 8, 12)}
    assert_close(session.run(None, feed), peer_session(u_net()).run(None, feed), tolerance)


@ARITHMETICS
def test_a_bert(provider, precision, tolerance):
    model = transformers.encoder(transformers.as_pytorch_writes_it)
    session = on_gpu(model, provider, precision=precision)
    assert steps_off_the_gpu(program_of(session)) == []
    feeds = transformers.tokens(2, 9)
    assert_close(session.run(None, feeds), peer_session(model).run(None, feeds), tolerance)


@pytest.mark.parametrize("seed", range(int(os.environ.get("CLIFFLESS_RANDOM_GRAPHS", "12"))))
def test_random_graphs(seed):
    grower = Grower(random.Random(seed))
    model = grower.grow()
    feeds = grower.feeds(False)
    results = on_gpu(model, {"use_tf32": 0}).run(None, feeds)
    try:
        assert_close(results, peer_session(model).run(None, feeds), 1e-3)
    except AssertionError:  # either oracle may be wrong, but not both in our way
        assert_close(results, ReferenceEvaluator(model).run(None, feeds), 1e-3)
