"""The files here are written by the real ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import cliffless
from cliffless.formats.reading import read_model
from cliffless.formats.request import Request
from tests.session import support
from tests.session.support import assert_close, model, noise, reference

LEVELS = onnxruntime.GraphOptimizationLevel


def converted(source, folder, level=LEVELS.ORT_ENABLE_EXTENDED):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = level, 3
    options.optimized_model_filepath = str(folder / "model.ort")
    onnxruntime.InferenceSession(source, options)
    return folder / "model.ort"


def signature(session):
    return [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()]


def test_a_converted_network_has_the_same_signature_metadata_and_results(tmp_path):
    proto = onnx.load_from_string(support.network())
    proto.producer_name, proto.doc_string, proto.model_version = "maker", "sorts", 3
    onnx.helper.set_model_props(proto, {"labels": "a\nb"})
    path = converted(proto.SerializeToString(), tmp_path)
    assert b"FusedConv" in path.read_bytes()
    ours, theirs = cliffless.InferenceSession(path), onnxruntime.InferenceSession(path)
    assert signature(ours) == signature(theirs)
    for field in "producer_name", "description", "version", "custom_metadata_map":
        assert getattr(ours.get_modelmeta(), field) == getattr(theirs.get_modelmeta(), field)
    feed = {"x": noise(2, 3, 12, 10)}
    assert_close(ours.run(None, feed), theirs.run(None, feed))


def test_subgraphs_and_scalars_are_read_from_bytes(tmp_path):
    session = cliffless.InferenceSession(converted(support.COUNT, tmp_path).read_bytes())
    assert session.run(None, {"trips": np.array(5), "x": np.float32([2])})[0].tolist() == [7]


def test_strings_sequences_and_maps_are_read(tmp_path):
    text = """(float[N, 2] x, seq(float[2]) s) => (seq(map(string, float)) y, string[N, 2] z, int64 count) {
        scaled = ai.onnx.ml.Scaler<offset=[1.0, 2.0], scale=[2.0, 4.0]>(x)
        y = ai.onnx.ml.ZipMap<classlabels_strings=["cat", "dog"]>(scaled)
        places = Cast<to=7>(x)
        z = Gather(words, places)
        count = SequenceLength(s)
    }"""
    proto = onnx.load_from_string(model(text, words=np.array(["no", "sí"], object)))
    proto.opset_import.add(domain="ai.onnx.ml", version=1)
    session = cliffless.InferenceSession(converted(proto.SerializeToString(), tmp_path))
    y, z, count = session.run(None, {"x": np.float32([[1, 0]]), "s": [noise(2)] * 3})
    assert (y, z.tolist(), count) == ([{"cat": 0, "dog": -8}], [["sí", "no"]], 3)


def test_a_model_in_one_cpus_layout_is_refused(tmp_path):
    path = converted(support.network(), tmp_path, LEVELS.ORT_ENABLE_ALL)
    if b"ReorderOutput" not in path.read_bytes():
        pytest.skip("ONNX Runtime has no blocked layout on this CPU")
    with pytest.raises(cliffless.UnsupportedError, match="saved this model for one kind of CPU"):
        cliffless.InferenceSession(path)


def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path):
    data = converted(support.COUNT, tmp_path).read_bytes()
    random, refused = np.random.default_rng(0), 0
    for _ in range(300):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[random.integers(8, len(data), 4)] = random.integers(0, 256, 4)
        try:
            read_model(damaged.tobytes(), Request())
        except cliffless.CliffError:
            refused += 1
    assert refused > 50
    with pytest.raises(cliffless.ModelError, match="cut off or damaged"):
        read_model(data[: len(data) // 2], Request())


@pytest.mark.parametrize("name", ["mnist", "silero_vad"])
def test_published_models_give_the_same_results_once_converted(shared, tmp_path, name):
    feeds = {
        "mnist": {"Input3": noise(1, 1, 28, 28)},
        "silero_vad": {"input": noise(1, 576) / 8, "state": noise(2, 1, 128) / 8, "sr": np.array(16000)},
    }
    path = converted(shared / f"models/{name}.onnx", tmp_path)
    assert_close(cliffless.InferenceSession(path).run(None, feeds[name]), reference(path, feeds[name]))
