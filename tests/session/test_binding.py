"""Bound buffers: which are written directly, and that no overlap gives a wrong result."""

import numpy as np
import pytest
from onnx import helper

from cliffless import InferenceSession, InputError, OrtValue
from cliffless.runtime.executor import Executor
from tests.formats.onnx.support import assert_close, floats, parse, peer_session, single
from tests.formats.onnx.test_group_query_attention import ROTARY, WIDTHS, layer, quantized

MIRROR = """(float[n] x) => (float[n] backwards, float[n] twice) <int64[1] last = {-1}, int64[1] end = {-9999999},
    int64[1] axis = {0}> { backwards = Slice(x, last, end, axis, last) twice = Add(x, x) }"""


@pytest.fixture(scope="module")
def mirror():
    return InferenceSession(parse(MIRROR).SerializeToString())


@pytest.fixture
def direct(monkeypatch):
    """For each call, the indices of the outputs that the program wrote into the caller's buffers."""
    calls, run = [], Executor.run

    def watched(self, inputs, objects, stop=None, trace=None, into=None):
        results = run(self, inputs, objects, stop, trace, into)
        calls.append([index for index, buffer in (into or {}).items() if results[index] is buffer])
        return results

    monkeypatch.setattr(Executor, "run", watched)
    return calls


def run_bound(session, inputs, outputs):
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for name, array in outputs.items():
        binding.bind_output(name) if array is None else binding.bind_ortvalue_output(name, OrtValue(array))
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


@pytest.mark.parametrize(("start", "written"), [(0, [0, 1]), (1, [1]), (100, [1]), (199, [1]), (200, [0, 1])])
def test_a_result_that_overlaps_an_input_is_copied_and_any_other_is_not(mirror, direct, start, written):
    memory = floats(400)
    x = memory[100:200]
    expected = [x[::-1].copy(), 2 * x]
    buffers = {"backwards": memory[start : start + 100], "twice": memory[300:]}
    run_bound(mirror, {"x": x}, buffers)
    np.testing.assert_array_equal(list(buffers.values()), expected)
    assert direct[-1] == written


def test_a_strided_or_misaligned_buffer_gets_a_copy(mirror, direct):
    x = floats(9)
    buffers = {"backwards": np.zeros(18, np.float32)[::2], "twice": np.zeros(37, np.uint8)[1:].view(np.float32)}
    run_bound(mirror, {"x": x}, buffers)
    np.testing.assert_array_equal(list(buffers.values()), [x[::-1], 2 * x])
    assert direct[-1] == []


def test_buffers_that_cannot_hold_the_results_are_refused_and_left_alone(mirror):
    memory = np.zeros(20, np.float32)
    for buffers, message in [
        ({"backwards": memory[:9], "twice": memory[8:17]}, "'backwards' and 'twice' are bound to overlapping"),
        ({"twice": np.broadcast_to(memory[:9], (9,))}, "'twice' must be bound to an array that can be written"),
        ({"twice": memory[:8]}, r"shape \[9\], but is bound to float32 of shape \[8\]"),
        ({"twice": memory[:9].view(np.int32)}, "bound to int32"),
    ]:
        with pytest.raises(InputError, match=message):
            run_bound(mirror, {"x": floats(9)}, buffers)
        assert not memory.any()


def typed_layer(length, end, dtype):
    parts = {name: floats(1, length, width, seed=seed) for seed, (name, width) in enumerate(WIDTHS.items())}
    arrays = parts | {name: floats(1, 2, 0, 16) for name in ("past_key", "past_value")}
    arrays |= {name: ROTARY[name] for name in ("cos_cache", "sin_cache")}
    return layer(length, [end], do_rotary=1, **{name: array.astype(dtype) for name, array in arrays.items()})


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 2e-3)])
def test_a_conversation_grows_in_one_buffer_and_touches_nothing_after_its_end(direct, dtype, tolerance):
    model, _ = typed_layer(1, 1, dtype)
    session, peer = InferenceSession(model.SerializeToString()), peer_session(model)
    shared = [np.full((1, 2, 30, 16), np.nan, dtype) for _ in range(2)]
    fed, end = [cache[:, :, :0] for cache in shared], 0
    for length in (11, 1, 1, 3, 1):
        end += length
        _, feeds = typed_layer(length, end, dtype)
        expected, *fed = peer.run(None, feeds | {"in3": fed[0], "in4": fed[1]})
        outputs = {"out0": None, "out1": shared[0], "out2": shared[1]}
        result, *_ = run_bound(session, feeds | {"in3": shared[0], "in4": shared[1]}, outputs)
        assert_close([result, *(cache[:, :, :end] for cache in shared)], [expected, *fed], tolerance)
        assert np.isnan(np.array(shared)[:, :, :, end:]).all()
        assert direct[-1] == [1, 2]


def multi_head_layer():
    parts = [floats(2, 1, 32, seed=seed) for seed in range(3)]
    inputs = *parts, None, None, None, floats(2, 2, 9, 16), floats(2, 2, 9, 16, seed=1), np.int32([4])
    return single("com.microsoft.MultiHeadAttention", *inputs, fed=(0, 1, 2, 6, 7, 8), outputs=3, num_heads=2)


SHARING = {
    "rows of two lengths": (layer(1, [7, 3], 12, local_window_size=4, **ROTARY), "in3", "in4"),
    "a cache of 4 bits": (layer(1, [3, 4], **quantized(4, "PER_CHANNEL")), "in3", "in4"),
    "MultiHeadAttention": (multi_head_layer(), "in6", "in7"),
}


@pytest.mark.parametrize("name", SHARING)
def test_a_shared_buffer_ends_as_a_returned_cache_does(direct, name):
    (model, feeds), keys, values = SHARING[name]
    session = InferenceSession(model.SerializeToString())
    expected = session.run(None, feeds)
    assert_close(run_bound(session, feeds, {"out0": None, "out1": feeds[keys], "out2": feeds[values]}), expected, 0)
    assert direct[-1] == [1, 2]


@pytest.mark.parametrize("overlap", ["crossed", "one past for both", "shifted"])
def test_a_cache_that_overlaps_in_another_way_is_copied(direct, overlap):
    model, feeds = layer(1, [5], 8)
    memory = floats(3, 1, 2, 8, 16)
    feeds |= {"in3": memory[0], "in4": memory[0 if overlap == "one past for both" else 2]}
    keys, values = {
        "crossed": (memory[2], memory[0]),
        "one past for both": (memory[0], memory[1]),
        "shifted": (memory.ravel()[16:272].reshape(memory[0].shape), memory[2]),
    }[overlap]
    session = InferenceSession(model.SerializeToString())
    expected = session.run(None, feeds)
    assert_close(run_bound(session, feeds, {"out0": None, "out1": keys, "out2": values}), expected, 0)
    assert 1 not in direct[-1]


@pytest.mark.parametrize("is_read_again", [False, True])
def test_a_scattered_cache_grows_in_place_unless_something_else_reads_the_past(direct, is_read_again):
    model, feeds = single("TensorScatter", floats(2, 2, 6, 4), floats(2, 2, 1, 4), [3, 5], fed=(0, 1, 2), opset=24)
    model.graph.node.append(helper.make_node("Neg", ["in0" if is_read_again else "out0"], ["negated"]))
    model.graph.output.add().name = "negated"
    session = InferenceSession(model.SerializeToString())
    expected = session.run(None, feeds)
    assert_close(run_bound(session, feeds, {"out0": feeds["in0"], "negated": None}), expected, 0)
    assert direct[-1] == ([] if is_read_again else [0])
