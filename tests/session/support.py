"""Small models, and ways to run the engine in another process."""

import os
import shutil
import subprocess
import sys
import textwrap
from functools import cache

import numpy as np
import onnx
import onnx.parser
import pytest

import cliffless


def model(text, **weights):
    """A model from the body of ONNX's text form, as bytes."""
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> main {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    for index, node in enumerate(proto.graph.node):
        node.name = node.name or f"{node.op_type.lower()}{index}"
    return proto.SerializeToString()


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


RELU = model("(float[N, 3] x) => (float[N, 3] y) { y = Relu(x) }")
PAIR = model(
    "(float[N] a, int32[N] b) => (float[N] sum, int32[N] twice) { c = Cast<to=1>(b) sum = Add(a, c) twice = Add(b, b) }"
)
AXES_FROM_INPUT = model("(float[2, 3] x, int64[1] axes) => (float[?] y) { y = ReduceSum<keepdims=0>(x, axes) }")
HOST_STEP = model("(float[N] x) => (int64[?] y) { values, y = Unique(x) }")
COUNT = model("""(int64 trips, float[1] x) => (float[1] y) {
    go = Constant<value = bool {1}>()
    y = Loop(trips, go, x) <body = body (int64 i, bool c, float[1] s) => (bool d, float[1] t) {
        d = Identity(c)
        one = Constant<value = float[1] {1}>()
        t = Add(s, one)
    }>
}""")


@cache
def network(shape="N, 3, H, W", seed=0):
    """A first layer, an inverted residual, a skip connection across a pooling, and a classifier."""
    shapes = {"w0": (16, 3, 3, 3), "w1": (48, 16, 1, 1), "w2": (48, 1, 3, 3), "w3": (16, 48, 1, 1), "w4": (32, 10)}
    weights = {name: noise(*size, seed=seed + i) / 4 for i, (name, size) in enumerate(shapes.items())}
    text = f"""(float[{shape}] x) => (float[?, 32, ?, ?] features, float[?, 10] scores) {{
        first = Conv<pads=[1,1,1,1]>(x, w0)
        active = Relu(first)
        wide = Conv(active, w1)
        mixed = Conv<pads=[1,1,1,1], group=48>(wide, w2)
        narrow = Conv(mixed, w3)
        block = Add(narrow, active)
        small = MaxPool<kernel_shape=[2,2], strides=[2,2]>(block)
        large = Resize(small, , scales)
        features = Concat<axis=1>(large, block)
        mean = GlobalAveragePool(features)
        flat = Flatten(mean)
        scores = MatMul(flat, w4)
    }}"""
    return model(text, scales=np.float32([1, 1, 2, 2]), **weights)


def options(**fields):
    result = cliffless.SessionOptions()
    for name, value in fields.items():
        setattr(result, name, value)
    return result


def program_of(session):
    return executor_of(session).program


def executor_of(session):
    return session._InferenceSession__runner.executor


def reference(source, feed):
    if sys.version_info >= (3, 15):
        pytest.skip("ONNX Runtime has no wheel for this Python")
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(source, settings).run(None, feed)


def assert_close(results, expected, tolerance=5e-4):
    """The largest difference is within `tolerance` of each output's largest magnitude."""
    assert [(array.shape, array.dtype) for array in results] == [(array.shape, array.dtype) for array in expected]
    for result, wanted in zip(results, expected):
        np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance * np.abs(wanted).max(initial=0))


def cached_file(folder, data, name="model.onnx"):
    """Writes a model and compiles it, so that another process starts without the compiler."""
    (folder / name).write_bytes(data)
    cliffless.InferenceSession(folder / name)
    return folder / name


def python_command(script, *arguments):
    preamble = "import os, sys, numpy as np, cliffless\n"
    return [sys.executable, "-c", preamble + textwrap.dedent(script), *map(str, arguments)]


def run_python(script, *arguments, **environment):
    """Returns what the script printed. It starts with os, sys, np and cliffless imported."""
    command = python_command(script, *arguments)
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def require_programs(*names):
    """CI installs every program that the tests use, so there a missing one is a failure."""
    for name in names:
        if not shutil.which(name):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {name}")
