"""Small ONNX models for tests, and the oracles to compare them with."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import cliffless
from cliffless.formats.reading import read_model
from cliffless.formats.request import Request

onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(4)


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def whole(low, high, *shape, dtype=np.int64, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape, dtype))


def parse(text, opset=21):
    """A model from the text of its graph, and of any functions, in ONNX's own syntax."""
    imports = f'"" : {opset}, "com.microsoft" : 1, "local" : 1'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> model {text}")


def declare(name, array, shape):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def assemble(nodes, inputs, outputs, constants, opset=21):
    initializers = [onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    graph = helper.make_graph(
        nodes, "graph", inputs, [onnx.ValueInfoProto(name=name) for name in outputs], initializers
    )
    versions = {"": opset, "com.microsoft": 1, "ai.onnx.ml": 3}
    return helper.make_model(
        graph, ir_version=10, opset_imports=[helper.make_opsetid(*pair) for pair in versions.items()]
    )


def single(operator, *inputs, fed=(0,), outputs=1, opset=21, attributes=None, **more):
    """A model of one node, and its feeds. The inputs in `fed` are fed, with every axis open; the rest are constants."""
    domain, _, name = operator.rpartition(".")
    arrays = {f"in{index}": np.asarray(given) for index, given in enumerate(inputs) if given is not None}
    names = [f"in{index}" if given is not None else "" for index, given in enumerate(inputs)]
    feeds = {names[index]: arrays.pop(names[index]) for index in fed}
    results = [f"out{index}" for index in range(outputs)]
    node = helper.make_node(name, names, results, domain=domain, **(attributes or {}), **more)
    declared = [declare(name, array, [None] * array.ndim) for name, array in feeds.items()]
    return assemble([node], declared, results, arrays, opset), feeds


def read(model, **request):
    return read_model(model.SerializeToString(), Request(**request))


def run(model, feeds):
    return cliffless.InferenceSession(model.SerializeToString()).run(None, feeds)


def peer_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options)


def assert_close(results, expected, tolerance=1e-4):
    """Floats agree within `tolerance` of each output's largest value; all else is equal."""
    assert len(results) == len(expected)
    for result, wanted in zip(results, expected):
        if isinstance(wanted, list):
            assert_close(result, wanted, tolerance)
        elif isinstance(wanted, dict):
            assert result == {key: pytest.approx(value, abs=tolerance) for key, value in wanted.items()}
        elif wanted.dtype.kind == "f":
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0.01)
            np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance * float(scale), strict=True)
        else:
            np.testing.assert_array_equal(result, wanted, strict=True)


def assert_agrees(model, feeds, tolerance=1e-4):
    """cliffless gives what ONNX Runtime gives."""
    assert_close(run(model, feeds), peer_session(model).run(None, feeds), tolerance)
