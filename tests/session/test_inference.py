import copy
import gc
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import cliffless
from cliffless import CliffError, InferenceSession, InputError, ModelError
from tests.session import support
from tests.session.support import assert_close, model, network, noise, options, reference


@pytest.fixture(scope="module")
def session():
    return InferenceSession(network())


@pytest.mark.parametrize("shape", [(1, 3, 8, 8), (3, 3, 2, 30), (1, 3, 46, 18), (0, 3, 4, 4)])
def test_one_session_runs_any_size(session, shape):
    feed = {"x": noise(*shape)}
    if shape[0]:
        assert_close(session.run(None, feed), reference(network(), feed))
    else:
        assert [result.shape for result in session.run(None, feed)] == [(0, 32, 4, 4), (0, 10)]


def test_ports_are_described_as_in_onnxruntime(session):
    assert [(port.name, port.type, port.shape) for port in session.get_inputs()] == [
        ("x", "tensor(float)", ["N", 3, "H", "W"])
    ]
    assert [port.name for port in session.get_outputs()] == ["features", "scores"]


def test_outputs_come_in_the_order_asked_for(session):
    feed = {"x": noise(1, 3, 4, 4)}
    assert [result.ndim for result in session.run(["scores", "features"], feed)] == [2, 4]
    assert len(session.run([], feed)) == 2
    with pytest.raises(InputError, match=r"no output 'wide'.*extra_outputs"):
        session.run(["wide"], feed)
    with pytest.raises(InputError, match=r"must be a list, as in \['scores'\]"):
        session.run("scores", feed)
    with pytest.raises(InputError, match=r"must be cliffless\.RunOptions, got dict"):
        session.run(None, feed, {})


def test_extra_outputs_return_inner_values():
    source = model("(float[N] x) => (float[N] y) { inner = Neg(x) y = Relu(inner) }")
    session = InferenceSession(source, options(extra_outputs=["inner"]))
    assert [result.tolist() for result in session.run(None, {"x": [1, -2]})] == [[0, 2], [-1, 2]]


def test_a_shape_hint_tunes_and_restricts_nothing():
    for hint in {"x": [7, 3]}, (7, 3):
        session = InferenceSession(support.RELU, options(shape_hint=hint))
        assert support.program_of(session).inputs[0]["nominal"] == [7, 3]
        assert session.run(None, {"x": noise(2, 3)})[0].shape == (2, 3)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"shape_hint": {"image": (1, 3)}}, "fits no input"),
        ({"shape_hint": (1, 3, 4)}, "fits no input"),
        ({"shape_hint": (-1, 3)}, "positive sizes"),
        ({"extra_outputs": [3]}, "list of names"),
        ({"extra_outputs": ["nowhere"]}, "nowhere"),
        ({"intra_op_num_threads": "2"}, "whole number"),
        ({"disabled_algorithms": ["winogard"]}, "no algorithm 'winogard'"),
        ({"disabled_algorithms": ["map"]}, "every algorithm for Map is disabled"),
    ],
)
def test_wrong_options_are_named(fields, message):
    with pytest.raises(InputError, match=message):
        InferenceSession(support.RELU, options(**fields))


def test_winograd_can_be_switched_off():
    source = model("(float[1, 32, 40, 40] x) => (float[] y) { y = Conv(x, w) }", w=noise(32, 32, 3, 3))
    for disabled in [], ["winograd"]:
        steps = support.program_of(InferenceSession(source, options(disabled_algorithms=disabled))).steps
        assert any("winograd" in step["kernel"] for step in steps) == (not disabled)


def test_wrong_models_are_named(tmp_path):
    with pytest.raises(ModelError, match=r"absent\.onnx: No such file"):
        InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(ModelError, match="is a folder"):
        InferenceSession(tmp_path)
    with pytest.raises(InputError, match="SerializeToString"):
        InferenceSession(onnx.ModelProto())


def test_sizes_that_the_network_cannot_take_name_the_node(session):
    with pytest.raises(InputError, match=r"concat8.*\b6\b.*\b7\b"):
        session.run(None, {"x": noise(1, 3, 7, 8)})
    unpadded = model("(float[1, 3, H, W] x) => (float[] y) { y = Conv(x, w) }", w=noise(4, 3, 5, 5))
    with pytest.raises(InputError, match=r"conv0.*\b5\b.*\b2\b"):
        InferenceSession(unpadded).run(None, {"x": noise(1, 3, 2, 8)})
    assert session.run(None, {"x": noise(1, 3, 2, 2)})[1].shape == (1, 10)


def test_a_result_outlives_later_calls_and_the_session():
    session = InferenceSession(network())
    results = session.run(None, {"x": noise(1, 3, 8, 8)})
    kept = [result.copy() for result in results]
    session.run(None, {"x": noise(1, 3, 8, 8, seed=1)})
    del session
    gc.collect()
    assert all(map(np.array_equal, results, kept))
    assert all(result.flags.writeable and result.flags.owndata for result in results)


def test_a_closed_session_says_so():
    with InferenceSession(support.RELU) as session:
        session.run(None, {"x": noise(1, 3)})
    with pytest.raises(CliffError, match="closed"):
        session.run(None, {"x": noise(1, 3)})


def test_many_threads_share_a_session(session):
    feeds = [{"x": noise(1, 3, 2 * side, 40 - 2 * side, seed=side)} for side in range(1, 17)]
    expected = [session.run(None, feed) for feed in feeds]
    with ThreadPoolExecutor(8) as pool:
        for results, wanted in zip(pool.map(lambda feed: session.run(None, feed), feeds * 20), expected * 20):
            assert all(map(np.array_equal, results, wanted))


def test_axes_that_come_from_an_input_are_compiled_once_for_each_value(monkeypatch):
    session, x = InferenceSession(support.AXES_FROM_INPUT), noise(2, 3)
    assert [port.name for port in session.get_inputs()] == ["x", "axes"]
    assert session.get_modelmeta().graph_name == "main"
    for _ in range(2):
        for axis in 0, 1:
            assert_close(session.run(None, {"x": x, "axes": [axis]}), [x.sum(axis)])
        monkeypatch.setattr("cliffless.session.loading._look_up", None)
    with pytest.raises(InputError, match="'axes' must be int64"):
        session.run(None, {"x": x, "axes": np.float32([0])})


class Labelled(InferenceSession):
    def __init__(self, source):
        super().__init__(source)
        self._runner = self.label = "mine"


def test_a_pickled_subclass_keeps_its_fields():
    twin = pickle.loads(pickle.dumps(Labelled(support.RELU)))
    assert (type(twin), twin.label) == (Labelled, "mine")
    assert twin.run(None, {"x": [[-1, 0, 1]]})[0].tolist() == [[0, 0, 1]]
    assert copy.deepcopy(twin).label == "mine"


@pytest.mark.parametrize("gone", ["before", "after", "never"])
@pytest.mark.parametrize("source", [support.RELU, support.AXES_FROM_INPUT], ids=["plain", "variants"])
def test_a_pickle_does_not_need_the_file(tmp_path, gone, source):
    file = support.cached_file(tmp_path, source)
    session = InferenceSession(file, options(intra_op_num_threads=1))
    feed = {"x": noise(2, 3)} | ({} if source is support.RELU else {"axes": [1]})
    if gone == "before":
        file.write_bytes(support.PAIR)
    pickled = pickle.dumps(session)
    if gone == "after":
        file.unlink()
    twin = pickle.loads(pickled)
    assert twin.get_session_options().intra_op_num_threads == 1
    assert np.array_equal(twin.run(None, feed), session.run(None, feed))


def test_a_profile_has_an_event_for_each_call_and_step(tmp_path):
    session = InferenceSession(network(), options(enable_profiling=True, profile_file_prefix=str(tmp_path / "trace")))
    for side in 8, 16:
        session.run(None, {"x": noise(1, 3, side, side)})
    events = json.loads(Path(session.end_profiling()).read_text())
    calls = [event for event in events if event["cat"] == "Session"]
    steps = [event for event in events if event["cat"] == "Node"]
    assert [call["name"] for call in calls] == ["model_run"] * 2
    always = [number for number, step in enumerate(support.program_of(session).steps) if "when" not in step]
    assert [step["args"]["step"] for step in steps if "alternative" not in step["args"]] == 2 * always
    assert all(any(c["ts"] <= s["ts"] <= s["ts"] + s["dur"] <= c["ts"] + c["dur"] for c in calls) for s in steps)
    first = [step["args"] for step in steps if "conv0" in step["args"]["nodes"] and step["args"]["flops"]]
    assert [(each["op_name"], each["host"]) for each in first] == [("Conv", False)] * 2
    assert first[1]["flops"] == 4 * first[0]["flops"] > 0
    assert first[1]["live_bytes"] > first[0]["live_bytes"]
    assert session.end_profiling() == ""


def test_a_profile_names_the_alternative_that_ran(tmp_path):
    product = model("(float[M, K] a, float[K, N] b) => (float[M, N] y) { y = MatMul(a, b) }")
    session = InferenceSession(product, options(enable_profiling=True, profile_file_prefix=str(tmp_path / "trace")))
    for rows in 1, 600:
        session.run(None, {"a": noise(rows, 500), "b": noise(500, 400)})
    events = json.loads(Path(session.end_profiling()).read_text())
    alternatives = [event["args"]["alternative"].split()[0] for event in events if event["cat"] == "Node"]
    assert alternatives == ["streaming", "matmul", "matmul"]  # the last two pack, and multiply


def test_terminate_ends_an_endless_loop():
    session, stop = InferenceSession(support.COUNT), cliffless.RunOptions()
    threading.Timer(0.05, setattr, (stop, "terminate", True)).start()
    with pytest.raises(CliffError, match="terminate"):
        session.run(None, {"trips": 2**62, "x": [0]}, stop)
    assert session.run(None, {"trips": 5, "x": [0]})[0].tolist() == [5]
