"""Files that change while a model loads, or later in a session's life."""

import os
import pickle

import numpy as np
import onnx
import pytest

from cliffless import InferenceSession, ModelError
from cliffless.formats.onnx import reader
from cliffless.session import compiling
from tests.session.support import model

X = np.ones((1, 64), np.float32)
PRODUCT = "(float[1, 64] x) => (float[1, 64] y) { y = MatMul(x, w) }"
AXES_FROM_INPUT = "(float[1, 64] x, int64[1] axes) => (float[?] y) { z = MatMul(x, w) y = ReduceMax(z, axes) }"
UNRANKED = "(float[] x) => (float[] y) { y = MatMul(x, w) }"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLIFFLESS_CACHE", str(tmp_path / "cache"))


def weights(value):
    return np.full((64, 64), value, np.float32)


def save(folder, text):
    proto = onnx.load_from_string(model(text, w=weights(1)))
    onnx.save(proto, folder / "model.onnx", save_as_external_data=True, location="model.data")
    return folder / "model.onnx"


def replace(path, content):
    path.with_suffix(".new").write_bytes(content)
    os.replace(path.with_suffix(".new"), path)


def rewrite(path, content):
    path.write_bytes(content)


def once_before(monkeypatch, module, name, action):
    original = getattr(module, name)

    def interrupted(*arguments):
        monkeypatch.setattr(module, name, original)
        action()
        return original(*arguments)

    monkeypatch.setattr(module, name, interrupted)


def answer(session, x=X, **feed):
    return session.run(None, {"x": x, **feed})[0].flat[0]


@pytest.mark.parametrize("change", [replace, rewrite])
@pytest.mark.parametrize(
    ("moment", "first"),
    [((compiling, "read"), 128), ((reader, "_metadata"), 64), ((compiling, "compile_model"), 64)],
    ids=["before reading", "while reading", "while compiling"],
)
def test_a_program_is_cached_under_the_external_data_that_it_holds(tmp_path, monkeypatch, change, moment, first):
    path, data = save(tmp_path, PRODUCT), tmp_path / "model.data"
    once_before(monkeypatch, *moment, lambda: change(data, weights(2).tobytes()))
    assert answer(InferenceSession(path)) == first
    assert answer(InferenceSession(path)) == 128
    change(data, weights(1).tobytes())
    assert answer(InferenceSession(path)) == 64


def test_external_data_may_be_cut_short_during_a_compile(tmp_path, monkeypatch):
    path = save(tmp_path, PRODUCT)
    once_before(monkeypatch, compiling, "compile_model", lambda: rewrite(tmp_path / "model.data", b""))
    assert answer(InferenceSession(path)) == 64


def test_external_data_that_is_written_while_it_is_read_is_refused(tmp_path, monkeypatch):
    path = save(tmp_path, PRODUCT)
    once_before(monkeypatch, np, "fromfile", lambda: rewrite(tmp_path / "model.data", bytes(100)))
    with pytest.raises(ModelError, match=r"'model\.data' changed while it was read"):
        InferenceSession(path)


@pytest.mark.parametrize("change", [replace, rewrite])
def test_a_model_file_that_changes_during_a_load_is_never_cached_as_another(tmp_path, monkeypatch, change):
    path, contents = tmp_path / "model.onnx", {value: model(PRODUCT, w=weights(value)) for value in (1, 2)}
    path.write_bytes(contents[1])
    once_before(monkeypatch, compiling, "read", lambda: change(path, contents[2]))
    with pytest.raises(ModelError, match="changed after it was opened"):
        InferenceSession(path)
    once_before(monkeypatch, compiling, "compile_model", lambda: change(path, contents[1]))
    assert answer(InferenceSession(path)) == 128
    assert answer(InferenceSession(path)) == 64


@pytest.mark.parametrize("from_cache", [False, True])
@pytest.mark.parametrize(
    ("text", "seen", "unseen"),
    [(AXES_FROM_INPUT, {"axes": [0]}, {"axes": [1]}), (UNRANKED, {}, {"x": X[None]})],
    ids=["axes", "rank"],
)
def test_every_variant_has_the_weights_that_the_session_was_opened_with(tmp_path, text, seen, unseen, from_cache):
    path = save(tmp_path, text)
    session = InferenceSession(path)
    assert answer(InferenceSession(path), **seen) == 64
    session = InferenceSession(path) if from_cache else session
    replace(tmp_path / "model.data", weights(2).tobytes())
    assert answer(InferenceSession(path), **unseen) == 128
    for each in session, pickle.loads(pickle.dumps(session)):
        assert answer(each, **seen) == 64  # the cache still has this one
        with pytest.raises(ModelError, match=r"external data 'model\.data' changed after it was opened"):
            answer(each, **unseen)
