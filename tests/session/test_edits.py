"""Options that change the model, and the file that holds the result."""

import pickle

import onnx
import onnxruntime
import pytest

import cliffless
from tests.session import support
from tests.session.support import assert_close, model, noise, options, reference

WEIGHTS = noise(32, 16)
OTHER_WEIGHTS = noise(32, 16, seed=1)
PRODUCT = model("(float[batch, 32] x) => (float[batch, 16] y) { y = MatMul(x, w) }", w=WEIGHTS)
FEED = {"x": noise(2, 32)}
on_both_engines = pytest.mark.parametrize("engine", [cliffless, onnxruntime], ids=lambda engine: engine.__name__)


def with_external_data(folder):
    folder.mkdir(exist_ok=True)
    onnx.save(onnx.load_from_string(PRODUCT), folder / "model.onnx", save_as_external_data=True, location="weights")
    return folder / "model.onnx"


def with_initializer(array, name="w"):
    settings = options()
    settings.add_initializer(name, cliffless.OrtValue.ortvalue_from_numpy(array))
    return settings


@on_both_engines
def test_an_initializer_replaces_the_models_own(engine):
    for weights in OTHER_WEIGHTS, 2 * OTHER_WEIGHTS:  # the cache must tell them apart
        settings, value = engine.SessionOptions(), engine.OrtValue.ortvalue_from_numpy(weights)
        settings.add_initializer("w", value)
        settings.add_initializer("of_another_model", value)
        assert_close(engine.InferenceSession(PRODUCT, settings).run(None, FEED), [FEED["x"] @ weights])
    assert_close(engine.InferenceSession(PRODUCT).run(None, FEED), [FEED["x"] @ WEIGHTS])


@on_both_engines
def test_external_initializers_take_the_place_of_files(engine, tmp_path):
    data = with_external_data(tmp_path).read_bytes()
    settings, value = engine.SessionOptions(), engine.OrtValue.ortvalue_from_numpy(OTHER_WEIGHTS)
    settings.add_external_initializers(["w"], [value])
    assert_close(engine.InferenceSession(data, settings).run(None, FEED), [FEED["x"] @ OTHER_WEIGHTS])
    settings, content = engine.SessionOptions(), (tmp_path / "weights").read_bytes()
    settings.add_external_initializers_from_files_in_memory(["weights"], [content], [len(content)])
    assert_close(engine.InferenceSession(data, settings).run(None, FEED), [FEED["x"] @ WEIGHTS])


def with_data_folder(folder, engine=cliffless):
    settings = engine.SessionOptions()
    settings.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    return settings


@on_both_engines
def test_an_entry_names_the_folder_of_the_external_data(engine, tmp_path):
    file = with_external_data(tmp_path / "model")
    (tmp_path / "weights").write_bytes(OTHER_WEIGHTS.tobytes())
    for folder, weights in (file.parent, WEIGHTS), (tmp_path, OTHER_WEIGHTS):  # the cache must tell them apart
        for source in file.read_bytes(), file:
            session = engine.InferenceSession(source, with_data_folder(folder, engine))
            assert_close(session.run(None, FEED), [FEED["x"] @ weights])


def test_the_folder_of_the_external_data_serves_the_written_model_and_is_named_when_it_lacks_a_file(tmp_path):
    data = with_external_data(tmp_path / "model").read_bytes()
    settings = with_data_folder(tmp_path / "model")
    settings.optimized_model_filepath = tmp_path / "written.onnx"
    cliffless.InferenceSession(data, settings)
    assert_close(reference(tmp_path / "written.onnx", FEED), [FEED["x"] @ WEIGHTS])
    with pytest.raises(cliffless.ModelError, match=r"'weights' is missing: put it in .*elsewhere"):
        cliffless.InferenceSession(data, with_data_folder(tmp_path / "elsewhere"))


@pytest.mark.filterwarnings("error")
def test_only_an_ignored_entry_that_a_program_may_depend_on_gives_a_warning():
    settings = options()
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "0")
    cliffless.InferenceSession(PRODUCT, settings)
    settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.warns(UserWarning, match=r"ignores the entry session\.disable_cpu_ep_fallback") as warned:
        cliffless.InferenceSession(PRODUCT, settings)
    assert warned[0].filename == __file__


def test_edits_survive_a_pickle_and_do_not_reach_back_from_the_options():
    settings = with_initializer(OTHER_WEIGHTS)
    session = cliffless.InferenceSession(PRODUCT, settings)
    settings.add_free_dimension_override_by_name("batch", 5)
    assert_close(pickle.loads(pickle.dumps(session)).run(None, FEED), [FEED["x"] @ OTHER_WEIGHTS])


def test_an_initializer_that_changes_before_a_later_compile_is_reported():
    text = "(float[2, 3] x, int64[1] axes) => (float[?] y) { a = Mul(x, w) y = ReduceSum<keepdims=0>(a, axes) }"
    weights = noise(3, seed=2)
    session = cliffless.InferenceSession(model(text, w=noise(3)), with_initializer(weights))
    weights += 1
    with pytest.raises(cliffless.InputError, match="changed after the session was made"):
        session.run(None, {"x": noise(2, 3), "axes": [0]})


def test_wrong_initializers_are_named(tmp_path):
    with pytest.raises(cliffless.InputError, match=r"'w' is float of shape \[32, 16\], but.*double"):
        cliffless.InferenceSession(PRODUCT, with_initializer(WEIGHTS.astype(float)))
    with pytest.raises(cliffless.InputError, match=r"float of shape \[16, 32\]"):
        cliffless.InferenceSession(PRODUCT, with_initializer(WEIGHTS.T))
    with pytest.raises(cliffless.InputError, match="which is compiled"):
        cliffless.InferenceSession(tmp_path / "model.cliff", with_initializer(WEIGHTS))
    with pytest.raises(cliffless.InputError, match="must be an OrtValue"):
        options().add_initializer("w", WEIGHTS)
    absent, short = options(), options()
    absent.add_external_initializers(["v"], [cliffless.OrtValue(WEIGHTS)])
    with pytest.raises(cliffless.InputError, match="'v', which is no initializer"):
        cliffless.InferenceSession(PRODUCT, absent)
    short.add_external_initializers_from_files_in_memory(["weights"], [bytes(8)], [8])
    with pytest.raises(cliffless.InputError, match="past the end of the buffer"):
        cliffless.InferenceSession(with_external_data(tmp_path), short)


@on_both_engines
@pytest.mark.parametrize(("method", "axis"), [("name", "batch"), ("denotation", "data_Batch")])
def test_an_override_fixes_a_free_axis(engine, method, axis):
    proto = onnx.load_from_string(PRODUCT)
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    settings = engine.SessionOptions()
    getattr(settings, f"add_free_dimension_override_by_{method}")(axis, 2)
    session = engine.InferenceSession(proto.SerializeToString(), settings)
    assert session.get_inputs()[0].shape == [2, 32]
    assert_close(session.run(None, FEED), [FEED["x"] @ WEIGHTS])
    with pytest.raises(Exception, match="3"):
        session.run(None, {"x": noise(3, 32)})


def test_the_written_model_has_the_edits_and_needs_no_other_file(tmp_path):
    path, settings = tmp_path / "written.onnx", options(optimized_model_filepath=str(tmp_path / "written.onnx"))
    settings.add_free_dimension_override_by_name("batch", 2)
    for turn in range(2):  # the second session comes from the cache
        path.unlink(missing_ok=True)
        cliffless.InferenceSession(with_external_data(tmp_path / f"source{turn}"), settings)
        onnx.checker.check_model(path, full_check=True)
        assert onnxruntime.InferenceSession(path).get_inputs()[0].shape == [2, 32]
        assert_close(reference(path.read_bytes(), FEED), [FEED["x"] @ WEIGHTS])


def test_the_written_model_keeps_its_weights_apart_if_asked(tmp_path):
    settings = with_initializer(OTHER_WEIGHTS)
    settings.optimized_model_filepath = tmp_path / "written.onnx"
    settings.add_session_config_entry("session.optimized_model_external_initializers_file_name", "apart")
    cliffless.InferenceSession(PRODUCT, settings)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["apart", "written.onnx"]
    assert (tmp_path / "apart").read_bytes() == OTHER_WEIGHTS.tobytes()
    assert_close(reference(tmp_path / "written.onnx", FEED), [FEED["x"] @ OTHER_WEIGHTS])


def test_a_model_that_cannot_be_written_is_reported(tmp_path):
    with pytest.warns(UserWarning, match="not written, since only ONNX Runtime") as caught:
        cliffless.InferenceSession(PRODUCT, options(optimized_model_filepath=tmp_path / "model.ort"))
    assert caught[0].filename == __file__
    path = support.cached_file(tmp_path, PRODUCT)
    with pytest.warns(UserWarning, match="it is the model itself"):
        cliffless.InferenceSession(path, options(optimized_model_filepath=path))
    with pytest.raises(cliffless.InputError, match=r"cannot write .*absent"):
        cliffless.InferenceSession(PRODUCT, options(optimized_model_filepath=tmp_path / "absent/model.onnx"))
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("model.onnx", PRODUCT)]
