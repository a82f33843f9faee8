import struct
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import cliffless
from cliffless.formats.reading import read_model
from cliffless.formats.request import Request
from cliffless.formats.tflite import names
from tests.formats.tflite.cases import CASES
from tests.formats.tflite.writing import T, fed, fixed, op, packed, records, write


def read(data):
    return read_model(data, Request())


def test_the_tables_of_names_match_the_schema():
    for ours, enumeration in (names.OPERATORS, schema.BuiltinOperator), (names.TYPES, schema.TensorType):
        assert [getattr(enumeration, name.upper()) for name in ours] == list(range(len(ours)))


def test_reading_imports_no_other_engine(tmp_path, monkeypatch):
    monkeypatch.setenv("CLIFFLESS_NO_CACHE", "1")
    (tmp_path / "model.tflite").write_bytes(write(*CASES["CONV_2D int8"]))
    script = "import sys, cliffless; cliffless.InferenceSession(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.tflite"], text=True).split()
    assert "cliffless.formats.tflite" in loaded
    assert not {"onnx", "ai_edge_litert", "tensorflow", "flatbuffers"} & set(loaded)


def test_one_message_lists_every_unsupported_operator():
    x = fed(3)
    with pytest.raises(cliffless.UnsupportedError, match=r"CUSTOM:edgetpu-custom-op \(1\), LSH_PROJECTION \(2\)"):
        read(
            write([op("LSH_PROJECTION", [x]), op("edgetpu-custom-op", [x]), op("NEG", [x]), op("LSH_PROJECTION", [x])])
        )


def test_a_file_cut_off_anywhere_is_refused():
    data = write(*CASES["CONV_2D int8"])
    for length in range(8, len(data) - 8, 5):
        with pytest.raises(cliffless.ModelError, match="cut off"):
            read(data[:length])


DAMAGE = {
    "buffer 99 is named": lambda model, graph: setattr(graph.tensors[1], "buffer", 99),
    "tensor 99 is named": lambda model, graph: setattr(graph.operators[0], "inputs", [0, 99, 2]),
    "tensor -2 is named": lambda model, graph: setattr(graph, "outputs", [-2]),
    "operator code 7 is named": lambda model, graph: setattr(graph.operators[0], "opcodeIndex", 7),
    "needs 2880 bytes, but has 288": lambda model, graph: setattr(graph.tensors[1], "shape", [8, 3, 3, 40]),
    "impossible shape": lambda model, graph: setattr(graph.tensors[1], "shape", [8, -3, 3, -4]),
    "8 scales and 8 zero points for axis 1": lambda model, graph: setattr(
        graph.tensors[1].quantization, "quantizedDimension", 1
    ),
    "zero point that is out of range": lambda model, graph: setattr(graph.tensors[0].quantization, "zeroPoint", [300]),
    "nothing before computes it": lambda model, graph: setattr(graph, "inputs", []),
    "strides and dilations must be positive": lambda model, graph: setattr(
        graph.operators[0].builtinOptions, "strideW", 0
    ),
    "cannot take the inputs": lambda model, graph: setattr(graph.operators[0], "inputs", [0, -1, 2]),
    "lie outside": lambda model, graph: vars(model.buffers[2]).update(offset=2**40, size=288),
    "gives float32, but tensor 't3' is int8": lambda model, graph: setattr(graph.tensors[3], "quantization", None),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(message):
    model = records(*CASES["CONV_2D int8"])
    DAMAGE[message](model, model.subgraphs[0])
    with pytest.raises(cliffless.ModelError, match=message):
        read(packed(model))


def test_a_subgraph_that_calls_itself_is_refused():
    operator = op("STABLEHLO_COMPOSITE", [fed(3)], None, "StableHLOComposite", decompositionSubgraphIndex=0)
    with pytest.raises(cliffless.ModelError, match="call themselves"):
        read(write([operator]))


def test_tables_that_share_one_long_vector_cannot_make_reading_quadratic():
    count, head = 3000, struct.pack("<I4s4H", 16, b"TFL3", 8, 12, 4, 8) + struct.pack("<iII", 8, 3, 4)
    offsets = struct.pack(f"<I{count}I", count, *(4 * (count - index) + 8 for index in range(count)))
    operator_code = struct.pack("<4H", 8, 12, 4, 8) + struct.pack("<iII", 8, 32, 4)
    with pytest.raises(cliffless.ModelError, match="over and over"):
        read(head + offsets + operator_code + struct.pack("<I", count) + b"x" * count)


def test_weights_may_follow_the_flatbuffer():
    x, weights = fed(4), fixed(4, low=1)
    model = records([op("ADD", [x, weights])])
    vars(model.buffers[2]).update(data=None, offset=1001, size=16)
    session = cliffless.InferenceSession(packed(model).ljust(1001, b"\0") + weights.data.tobytes())
    np.testing.assert_array_equal(session.run(None, {"t0": x.data})[0], x.data + weights.data)


def test_a_session_frees_the_signatures_axes_and_enforces_the_others():
    session = cliffless.InferenceSession(write(*CASES["shape arithmetic"]))
    assert [(port.name, port.type, port.shape) for port in session.get_inputs()] == [
        ("t0", "tensor(float)", [None, None, 3])
    ]
    for shape in (2, 5, 3), (7, 1, 3):
        x = fed(*shape).data
        np.testing.assert_array_equal(session.run(None, {"t0": x})[0], x.reshape(shape[0], -1))
    with pytest.raises(cliffless.InputError, match="must have 3 along axis 2"):
        session.run(None, {"t0": np.zeros((2, 5, 4), np.float32)})


def test_inner_tensors_can_be_outputs_and_equal_names_get_their_index():
    x, inner = fed(3, fields={"name": "same"}), T(fields={"name": "same"})
    options = cliffless.SessionOptions()
    options.extra_outputs = ["same#1"]
    session = cliffless.InferenceSession(write([op("NEG", [x], inner), op("ABS", [inner])]), options)
    np.testing.assert_array_equal(session.run(None, {"same#0": x.data}), [abs(x.data), -x.data])
