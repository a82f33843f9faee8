import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

from cliffless.measure.analysis.isolation import inner_values, set_up_alone
from cliffless.measure.engines.engine import parse_engine
from cliffless.measure.engines.subject import Subject
from cliffless.measure.inputs import formats
from cliffless.measure.records import Layer
from cliffless.measure.settings import FinderSettings
from tests.measure.support import faulty, write_model


def test_a_piece_computes_what_it_did_in_the_model_and_carries_external_weights(tmp_path):
    model = onnx.load(write_model(tmp_path / "m.onnx"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    subject = Subject(parse_engine("onnxruntime"), str(tmp_path / "m.onnx"), ["1,3,8,8", "1,3,12,8"])
    values, file = inner_values(subject, ["a", "c"], FinderSettings()), tmp_path / "elsewhere" / "piece.onnx"
    file.parent.mkdir()
    subject.source.write_piece({"depthwise", "activation"}, values, False, file)
    onnx.checker.check_model(file)
    assert [tensor.name for tensor in onnx.load(file).graph.initializer] == ["w1"]
    for each in values:
        [result] = onnxruntime.InferenceSession(file).run(None, {"a": each["a"]})
        np.testing.assert_allclose(result, each["c"], atol=1e-4)


def test_a_layer_that_runs_alone_shows_its_set_up(tmp_path):
    subject = Subject(parse_engine(faulty("unseen")), str(write_model(tmp_path / "m.onnx")), ["1,3,8,8", "1,3,12,8"])
    layers = [Layer(name, "Conv", [name]) for name in ("stem", "depthwise")]
    assert [extra for _, extra in set_up_alone(subject, layers, FinderSettings(), 1e9)] == pytest.approx([0, 15])


def test_a_tflite_piece_computes_what_it_did_in_the_model(shared, tmp_path):
    subject = Subject(parse_engine("litert"), str(shared / "models/resnet8_cifar_float.tflite"))
    source = subject.source
    [entering], [leaving] = source.border({"CONV_2D_1"})
    values = inner_values(subject, [entering, leaving], FinderSettings())
    results = []
    for seeded in (False, True):
        source.write_piece({"CONV_2D_1"}, values, seeded, tmp_path / f"{seeded}.tflite")
        interpreter = Interpreter(str(tmp_path / f"{seeded}.tflite"))
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], values[0][entering])
        interpreter.invoke()
        results.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    np.testing.assert_allclose(results[0], values[0][leaving], atol=1e-4)
    assert not np.allclose(results[1], results[0], atol=0.1)
    assert source.descriptor("CONV_2D_1", values[0]) == "mb1_ic16oc16_ih32oh32kh3sh1dh0ph1_iw32ow32kw3sw1dw0pw1"
    source.write_static({"input_1": np.zeros((2, 32, 32, 3))}, tmp_path / "static.tflite")
    assert formats.read_graph(tmp_path / "static.tflite").inputs[0].shape == (2, 32, 32, 3)


@pytest.mark.parametrize("content", [b"", b"<html>", b"\x08\x07\x3a\xff", b"\x10\0\0\0TFL3\xff"])
def test_a_file_that_is_no_model_is_left_for_the_engine_to_judge(tmp_path, content):
    (tmp_path / "m.onnx").write_bytes(content)
    assert formats.read_graph(tmp_path / "m.onnx") is None
