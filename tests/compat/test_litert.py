import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

import cliffless
from cliffless.session import compiling
from tests.formats.tflite.cases import CASES
from tests.formats.tflite.writing import T, fed, fixed, invoke, noise, op, reference, write

OUTPUT = T(np.int8, scale=0.03, zero=14, fields={"shape": [2, 3]})
QUANTIZED = write([op("QUANTIZE", [fed(2, 3, signature=(-1, 3))], OUTPUT)])
CONVOLUTION = write(*CASES["CONV_2D"])
NEGATED = op("NEG", [fed(2, 3)], T(fields={"shape": [2, 3]}))
LAYERS = write([NEGATED, op("MUL", [*NEGATED.outputs, fixed(3)], T(fields={"shape": [2, 3]}))])


def both(data):
    interpreters = cliffless.Interpreter(model_content=data, num_threads=1), reference(data)
    for interpreter in interpreters:
        interpreter.allocate_tensors()
    return interpreters


@pytest.mark.parametrize("call", ["get_input_details", "get_output_details"])
def test_details_are_those_of_litert_before_and_after_a_resize(call):
    interpreters = both(QUANTIZED)
    for shape in (2, 3), (5, 3):
        for interpreter in interpreters:
            interpreter.resize_tensor_input(0, shape, strict=True)
            interpreter.allocate_tensors()
        ours, theirs = (getattr(interpreter, call)() for interpreter in interpreters)
        assert repr(ours) == repr(theirs)


@pytest.mark.parametrize("data", [QUANTIZED, LAYERS], ids=["quantized", "layers"])
def test_the_details_of_all_tensors_are_those_of_litert(data):
    ours, theirs = both(data)
    assert repr(ours.get_tensor_details()) == repr(theirs.get_tensor_details())
    assert ours.num_subgraphs() == theirs.num_subgraphs()


def test_constants_can_be_read_and_inner_tensors_only_if_they_are_preserved():
    plain, theirs = both(LAYERS)
    np.testing.assert_array_equal(plain.get_tensor(2), theirs.get_tensor(2), strict=True)
    with pytest.raises(cliffless.InputError, match="experimental_preserve_all_tensors=True"):
        plain.get_tensor(1)
    seen = []
    for kind in cliffless.Interpreter, litert.Interpreter:
        interpreter = kind(model_content=LAYERS, experimental_preserve_all_tensors=True)
        outputs = invoke(interpreter, [noise((5, 3))])
        listed = interpreter.get_tensor_details()
        seen.append((outputs, [(details["shape"], interpreter.get_tensor(details["index"])) for details in listed]))
    np.testing.assert_equal(*seen)


def test_a_model_can_be_resized_after_its_file_is_gone(tmp_path):
    (tmp_path / "model.tflite").write_bytes(LAYERS)
    interpreter = cliffless.Interpreter(tmp_path / "model.tflite")
    (tmp_path / "model.tflite").unlink()
    assert invoke(interpreter, [noise((4, 3))])[0].shape == (4, 3)


def test_fixed_axes_can_be_resized_and_compile_only_once(monkeypatch):
    ours, theirs = both(CONVOLUTION)
    for shape in (2, 7, 6, 4), (1, 12, 9, 4), (3, 5, 20, 4), (2, 7, 6, 4):
        np.testing.assert_allclose(invoke(ours, [noise(shape)]), invoke(theirs, [noise(shape)]), atol=1e-5)
        if shape[0] == 1:
            monkeypatch.delattr(compiling, "read")


@pytest.mark.parametrize("output_shape", [[5, 3], [9]])
def test_an_output_may_be_resized_and_still_follows_the_inputs(output_shape):
    seen = []
    for interpreter in both(LAYERS):
        interpreter.resize_tensor_input(0, [5, 3])
        interpreter.resize_tensor_input(interpreter.get_output_details()[0]["index"], output_shape)
        seen.append((invoke(interpreter, [noise((5, 3))]), interpreter.get_output_details()[0]["shape"]))
    np.testing.assert_equal(*seen)


def test_a_resize_may_change_a_rank():
    ours, theirs = both(write([op("SQUEEZE", [fed(2, 3)], None, "Squeeze")]))
    for shape in (1, 3), (4, 3), (4, 1, 2):
        np.testing.assert_array_equal(*(invoke(each, [noise(shape)])[0] for each in (ours, theirs)), strict=True)


def test_tensors_are_copied_in_and_out_unless_asked_for_in_place():
    interpreter, x = cliffless.Interpreter(model_content=write([op("NEG", [fed(3)])])), np.ones(3, np.float32)
    interpreter.set_tensor(0, x)
    x[:] = 5
    interpreter.invoke()
    first = interpreter.get_tensor(1)
    interpreter.tensor(0)()[:] = 2
    interpreter.invoke()
    assert (first.tolist(), interpreter.tensor(1)().tolist()) == ([-1] * 3, [-2] * 3)


def test_each_signature_runs_its_own_subgraph_at_any_size():
    ours, theirs = both(write([op("NEG", [fed(3)])], [op("ADD", [fed(2), fed(1)])], signatures=["negate", "add"]))
    assert ours.get_signature_list() == theirs.get_signature_list()
    for key, inputs in ("negate", {"x0": noise((3,))}), ("add", {"x0": noise((7,)), "x1": noise((1,))}):
        runners = ours.get_signature_runner(key), theirs.get_signature_runner(key)
        np.testing.assert_equal(*(runner(**inputs) for runner in runners))
        np.testing.assert_equal(*(runner.get_input_details() for runner in runners))
    with pytest.raises(cliffless.InputError, match=r"choose one of \['negate', 'add'\]"):
        ours.get_signature_runner()
    with pytest.raises(cliffless.InputError, match=r"takes the inputs \['x0'\], got \['x'\]"):
        ours.get_signature_runner("negate")(x=noise((3,)))


MISTAKES = {
    "must be float32, got float64": lambda model: model.set_tensor(0, np.zeros((2, 3))),
    "call resize_tensor_input first": lambda model: model.set_tensor(0, np.zeros((4, 3), np.float32)),
    "tensor 1 is not an input": lambda model: model.set_tensor(1, np.zeros((2, 3), np.int8)),
    "there is no tensor 9": lambda model: model.get_tensor(9),
    "there is no subgraph 1": lambda model: model.get_tensor_details(1),
    "does not fit": lambda model: model.resize_tensor_input(0, [2, 4], strict=True),
    "tensor 7 is not an input": lambda model: model.resize_tensor_input(7, [2, 3]),
    "must be a list of sizes": lambda model: model.resize_tensor_input(0, [-1, 3]),
    "it has none": lambda model: model.get_signature_runner(),
    "either model_path or model_content": lambda _: cliffless.Interpreter(),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_explained(message):
    with pytest.raises(cliffless.InputError, match=message):
        MISTAKES[message](cliffless.Interpreter(model_content=QUANTIZED))
