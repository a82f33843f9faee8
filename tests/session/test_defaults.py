"""Inputs that have a default, which is an initializer of the same name."""

import pickle

import numpy as np
import onnx
import pytest

from cliffless import InferenceSession, InputError, ModelError
from cliffless.runtime import container
from cliffless.session import loading
from tests.session.support import assert_close, model, noise, program_of, reference

X = np.float32([1, 2])
AFFINE = model(
    "(float[N] x, float gain, float[M] bias) => (float[N] y) { z = Mul(x, gain) y = Add(z, bias) }",
    gain=np.array(2, np.float32),
    bias=np.float32([10]),
)


def answer(session, **feed):
    return session.run(None, {"x": X, **feed})[0].tolist()


def test_any_of_the_defaults_may_be_fed_and_the_next_call_has_them_back():
    session = InferenceSession(AFFINE)
    assert answer(session, gain=5) == [15, 20]
    assert answer(session, bias=np.float32([1, -1])) == [3, 3]
    assert answer(session, bias=[0], gain=-1) == [-1, -2]
    assert answer(session) == [12, 14]


def test_they_are_listed_apart_from_the_inputs():
    session = InferenceSession(AFFINE)
    listed = [(port.name, port.type, port.shape) for port in session.get_overridable_initializers()]
    assert listed == [("gain", "tensor(float)", []), ("bias", "tensor(float)", ["M"])]
    assert [port.name for port in session.get_inputs()] == ["x"]


def test_new_values_compile_nothing(monkeypatch):
    session = InferenceSession(AFFINE)
    answer(session, gain=1, bias=[0])
    monkeypatch.setattr(loading, "load", None)
    assert answer(session, bias=[1, 2], gain=3) == [4, 8]


def test_weights_are_compiled_in_as_any_others_until_they_are_fed():
    weights, x = {"w": noise(8, 3, 3, 3), "b": noise(8)}, noise(1, 3, 9, 9)
    body = "=> (float[1, 8, 7, 7] y) { z = Conv(x, w, b) y = Relu(z) }"
    source = model(f"(float[1, 3, 9, 9] x, float[8, 3, 3, 3] w, float[8] b) {body}", **weights)
    session = InferenceSession(source)
    ours, plain = program_of(session), program_of(InferenceSession(model(f"(float[1, 3, 9, 9] x) {body}", **weights)))
    assert (ours.image, ours.instructions, bytes(ours.weights)) == (
        plain.image,
        plain.instructions,
        bytes(plain.weights),
    )
    feed = {"x": x, "w": noise(8, 3, 3, 3, seed=1)}
    assert_close(session.run(None, feed), reference(source, feed))


def test_a_default_that_decides_axes_may_be_fed():
    text = "(float[2, 3] x, int64[1] axes) => (float[?] y) { y = ReduceSum<keepdims=0>(x, axes) }"
    session, x = InferenceSession(model(text, axes=np.int64([0]))), np.ones((2, 3), np.float32)
    assert answer(session, x=x, axes=[1]) == [3, 3]
    assert answer(session, x=x) == [2, 2, 2]


def test_a_model_of_variants_takes_them_too():
    text = "(float[] x, float gain) => (float[] y) { y = Mul(x, gain) }"
    session = InferenceSession(model(text, gain=np.array(2, np.float32)))
    assert [port.name for port in session.get_overridable_initializers()] == ["gain"]
    assert (answer(session), answer(session, gain=3)) == ([2, 4], [3, 6])


def test_a_fed_default_is_checked_as_any_input():
    session = InferenceSession(AFFINE)
    with pytest.raises(InputError, match="'bias' must be float32, got float64"):
        answer(session, bias=np.zeros(2))
    with pytest.raises(InputError, match="lacks the input 'x'"):
        session.run(None, {"gain": 1})
    with pytest.raises(InputError, match="must be a dict"):
        session.run(None, [X])


def test_before_version_4_of_the_format_initializers_are_constants():
    proto = onnx.load_from_string(AFFINE)
    proto.ir_version = 3
    session = InferenceSession(proto.SerializeToString())
    assert session.get_overridable_initializers() == []
    with pytest.raises(InputError, match="has no input 'gain'"):
        answer(session, gain=1)


def test_a_binding_and_a_pickled_session_take_them():
    session = pickle.loads(pickle.dumps(InferenceSession(AFFINE)))
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_cpu_input("gain", np.array(5, np.float32))
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == [15, 20]


def test_a_compiled_file_runs_with_its_defaults_and_says_why_it_cannot_take_others(tmp_path):
    (tmp_path / "model.cliff").write_bytes(b"".join(container.encode(program_of(InferenceSession(AFFINE)))))
    session = InferenceSession(tmp_path / "model.cliff")
    with pytest.raises(InputError, match=r"'gain' cannot be fed, since its default is compiled into .*model\.cliff"):
        answer(session, gain=5)
    assert answer(session) == [12, 14]


def test_a_file_that_has_changed_is_not_taken_for_the_sessions_model(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(model("(float[2] x, float[2] k) => (float[2] y) { y = Sub(x, k) }", k=X))
    session = InferenceSession(path)
    path.write_bytes(AFFINE)
    with pytest.raises(ModelError, match="changed after it was opened"):
        answer(session, k=X)
    assert answer(session) == [0, 0]
