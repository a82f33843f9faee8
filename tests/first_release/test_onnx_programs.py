"""The .cliff files that the first release made of ONNX models still give the right results."""

import json
import threading

import ml_dtypes
import numpy as np
import pytest

from cliffless import CliffError, InferenceSession, InputError, RunOptions, SessionOptions
from tests.cli.commands import command
from tests.formats.onnx.support import assert_close, floats, peer_session, whole


def texts(*items):
    return np.array(items, object)


def integers(*items):
    return np.array(items, np.int64)


def picture(batch, height, width):
    return {"image": floats(batch, 3, height, width), "prior": floats(batch, 10)}


def looping(twice, trips, limit):
    x = np.array([1, -2, 3], np.float32)
    return {"twice": np.array(twice), "trips": np.array(trips), "limit": np.array(limit, np.float32), "x": x}


def sized(count, k, shape, positions):
    return {"x": floats(count), "k": integers(k), "shape": integers(*shape), "positions": integers(*positions)}


def sequenced(position, lengths):
    given = [floats(1, 2), floats(3, 2), floats(2, 2)]
    return {"given": given, "x": floats(5, 2), "position": np.array(position), "lengths": integers(*lengths)}


SENTENCES = texts("the big cat sat", "the", "a cat,,the cat, é猫", "The", "the")
# Each model's feeds go through one session in turn, so that its memory must grow and be used again.
FEEDS = {
    "network": [picture(1, 9, 7), picture(3, 400, 350), picture(2, 1, 30)],
    "large": [{"x": floats(rows, 1024)} for rows in (1, 37)],
    # These sums are exact in float16, so it does not matter where an engine rounds.
    "half_precision": [{"x": whole(-1, 2, rows, 24).astype(np.float16)} for rows in (1, 21)],
    "quantized": [
        {"x": whole(0, 256, 1, 8, side, side + 3, dtype=np.uint8), "tokens": floats(side, 32)} for side in (1, 19)
    ],
    "control_flow": [looping(True, 4, 1000), looping(False, 1000, 9), looping(True, 100_000, 1e9)],
    "sizes_from_data": [sized(6, 2, (2, -1), (0, -1)), sized(90_000, 50, (300, 300), (89_999, 5, 5))],
    "numeric_steps": [
        {"matrices": floats(count, 3, 3), "signal": floats(1, length, 2), "pairs": whole(0, 3, 12, 2, seed=count)}
        for count, length in ((1, 8), (4, 15))
    ],
    "strings": [
        {
            "texts": SENTENCES,
            "numerals": texts("1.5", "-2e3", "INF", "7"),
            "numbers": np.array([0.25, -3, np.nan, 1e10], np.float32),
        }
    ],
    "tokenizers": [{"texts": SENTENCES}],
    "sequences": [sequenced(1, (2, 3)), sequenced(-1, (1, 3, 1))],
    "optionals": [{"maybe": maybe, "fallback": floats(2)} for maybe in (floats(3), None)],
    "maps": [
        {"features": {"größe": 2.0, "age": 40.0}, "names": texts("dog", "eel", "cat"), "codes": integers(5, 9, 6)}
    ],
}


def open_stored(stored, name, **fields):
    options = SessionOptions()
    for field, value in fields.items():
        setattr(options, field, value)
    return InferenceSession(stored / f"{name}.cliff", options)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", FEEDS)
def test_results_are_those_of_onnx_runtime_on_the_source_model(stored, name, threads):
    session = open_stored(stored, name, intra_op_num_threads=threads)
    peer = peer_session(stored / f"{name}.onnx")
    for feed in FEEDS[name]:
        assert_close(session.run(None, feed), peer.run(None, feed))


@pytest.mark.parametrize("name", FEEDS)
def test_inputs_and_outputs_keep_their_names_and_types(stored, name):
    def ports(session):
        sides = session.get_inputs(), session.get_outputs()
        return [[(port.name, port.type) for port in side] for side in sides]

    assert ports(open_stored(stored, name)) == ports(peer_session(stored / f"{name}.onnx"))


def test_shapes_and_metadata_are_kept(stored):
    session = open_stored(stored, "network")
    assert [port.shape for port in session.get_inputs()] == [["batch", 3, "height", "width"], ["batch", 10]]
    assert [port.shape for port in session.get_outputs()] == [["batch", 16, None, None], ["batch", 10], ["batch"]]
    expected = {
        "producer_name": "the first release's tests",
        "graph_name": "stored",
        "graph_description": "Its graph",
        "domain": "example",
        "description": "A network",
        "version": 7,
        "custom_metadata_map": {"names": '{0: "café", 1: "猫"}'},
    }
    assert {field: getattr(session.get_modelmeta(), field) for field in expected} == expected


def test_types_that_numpy_lacks_pass_in_and_out(stored):
    brain = np.array([1, -2.5, 96], ml_dtypes.bfloat16)
    tiny = np.array([0.5, 1.25, -448], ml_dtypes.float8_e4m3fn)
    nibbles = np.array([-8, 0, 7], ml_dtypes.int4)
    results = open_stored(stored, "rare_types").run(None, {"brain": brain, "tiny": tiny, "nibbles": nibbles})
    assert [result.dtype for result in results] == [brain.dtype, tiny.dtype, nibbles.dtype]
    assert [result.tolist() for result in results] == [[1.5, -1.25, -352], tiny.tolist(), nibbles.tolist()]


def test_random_numbers_keep_their_distributions_and_seeds(stored):
    session, feed = open_stored(stored, "random_steps"), {"like": np.zeros(20_000, np.float32)}
    first, second = session.run(None, feed), session.run(None, feed)
    assert [np.array_equal(*pair) for pair in zip(first, second)] == [True, True, False]
    uniform, normal, unseeded = first
    np.testing.assert_allclose(np.quantile(uniform, [0, 0.25, 0.5, 1]), [2, 3, 4, 6], atol=0.1)
    np.testing.assert_allclose(np.quantile(normal, [0.1587, 0.5, 0.8413]), [8, 10, 12], atol=0.1)
    np.testing.assert_allclose(np.quantile(unseeded, [0, 0.5, 1]), [0, 0.5, 1], atol=0.05)
    # A seed reaches NumPy's generator as the bits of a float64.
    generator = np.random.default_rng(int(np.float64(1).view(np.uint64)))
    np.testing.assert_allclose(uniform, 2 + 4 * generator.random(20_000, np.float32), rtol=1e-6)


def test_patterns_that_only_python_reads_keep_their_meaning(stored):
    feed = {"texts": texts("one, two, three", "so, so", "é, é")}
    before_commas, doubled = open_stored(stored, "python_patterns").run(None, feed)
    assert before_commas.tolist() == [["one", "two"], ["so", "#"], ["#", "#"]]
    assert doubled.tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("name", "feed", "message"),
    [
        ("network", picture(2, 8, 8) | {"image": floats(2, 4, 8, 8)}, "'image'"),
        ("sizes_from_data", sized(6, 2, (4, 5), (0,)), r"Reshape.*\b6\b"),
        ("sizes_from_data", sized(6, 2, (2, 3), (77,)), r"Gather.*\b77\b"),
        ("sizes_from_data", sized(6, 2, (2**40, 2**40), (0,)), "64 bits"),
        ("sequences", sequenced(9, (2, 3)), "position 9 is out of range"),
    ],
    ids=["input", "size", "kernel", "overflow", "host step"],
)
def test_a_bad_input_is_named_and_the_next_call_works(stored, name, feed, message):
    session = open_stored(stored, name)
    with pytest.raises(InputError, match=message):
        session.run(None, feed)
    good = FEEDS[name][0]
    assert_close(session.run(None, good), peer_session(stored / f"{name}.onnx").run(None, good))


def test_a_long_loop_can_be_ended(stored):
    session, options = open_stored(stored, "control_flow"), RunOptions()
    feed = looping(False, 2**26, np.inf) | {"x": floats(4096)}
    threading.Timer(0.1, setattr, [options, "terminate", True]).start()
    with pytest.raises(CliffError, match="terminate"):
        session.run(None, feed, options)


def test_a_profile_names_each_operator(stored, tmp_path):
    session = open_stored(stored, "network", enable_profiling=True, profile_file_prefix=str(tmp_path / "profile"))
    session.run(None, picture(1, 9, 7))
    with open(session.end_profiling()) as file:
        operators = {event["args"]["op_name"] for event in json.load(file) if event["cat"] == "Node"}
    assert {"Conv", "Gemm", "Softmax", "ArgMax"} <= operators


def test_the_command_line_explains_and_runs_a_file(stored):
    assert "Softmax" in command("explain", stored / "network.cliff")
    assert "scores" in command("run", stored / "network.cliff", "--shape", "image=1,3,8,8", "--shape", "prior=1,10")
