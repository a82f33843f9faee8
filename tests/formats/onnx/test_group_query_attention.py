"""GroupQueryAttention against ONNX Runtime, with four query heads over two key heads of 16 features."""

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn

from cliffless.errors import InputError, ModelError, UnsupportedError
from tests.formats.onnx.support import assert_agrees, assert_close, floats, peer_session, read, run, single, whole
from tests.passes.checking import primitives_after_passes

INPUTS = (
    *("query", "key", "value", "past_key", "past_value", "seqlens_k", "total_sequence_length", "cos_cache"),
    *("sin_cache", "position_ids", "attention_bias", "head_sink", "k_scale", "v_scale", "q_norm_weight"),
    *("k_norm_weight", "query_seqlens"),
)
WIDTHS = {"query": 64, "key": 32, "value": 32}
ROTARY = {"cos_cache": np.cos(floats(32, 8)), "sin_cache": np.sin(floats(32, 8)), "do_rotary": 1}


def layer(length, ends, capacity=None, total=None, **given):
    """`length` new tokens, after which the rows have `ends` tokens. Further inputs and attributes go by name."""
    batch = len(ends)
    arrays = {
        "query": floats(batch, length, 64),
        "key": floats(batch, length, 32),
        "value": floats(batch, length, 32, seed=1),
        "seqlens_k": np.int32(ends) - 1,
        "total_sequence_length": np.int32(total or max(ends)),
    }
    if capacity is not None:
        counts = given.get("query_seqlens", length)
        is_filled = np.arange(capacity)[:, None] < (np.array(ends) - counts).reshape(batch, 1, 1, 1)
        arrays["past_key"], arrays["past_value"] = (floats(batch, 2, capacity, 16, seed=n) * is_filled for n in (2, 3))
    arrays |= {name: given.pop(name) for name in INPUTS if name in given}
    inputs = [arrays.get(name) for name in INPUTS]
    fed = [index for index, array in enumerate(inputs) if array is not None and index not in (7, 8, 11, 12, 13)]
    options = {"outputs": 4 if given.get("qk_output") else 3, "num_heads": 4, "kv_num_heads": 2} | given
    return single("com.microsoft.GroupQueryAttention", *inputs, fed=fed, **options)


def quantized(bits, mode):
    codes = {"low": -99, "high": 99, "dtype": np.int8} if bits == 8 else {"low": 0, "high": 256, "dtype": np.uint8}
    shape, scale_shape = (2, 2, 4, 2 * bits), (1,) if mode == "PER_TENSOR" else (1, 2, 1, 16)
    options = {"kv_cache_bit_width": bits, "k_quant_type": mode, "v_quant_type": mode}
    for seed, name in enumerate(("key", "value")):
        options[f"past_{name}"] = np.random.default_rng(seed).integers(size=shape, **codes)
        options[f"{name[0]}_scale"] = (1 + abs(floats(*scale_shape, seed=seed))) / 2 ** (bits - 1)
    return options


NO_TOKENS = floats(1, 0, 32)
CASES = {
    "window of 0": layer(4, [4], local_window_size=0),
    "window of 1": layer(1, [5, 3], 4, local_window_size=1),
    "positions on a first prompt": layer(3, [3, 3], position_ids=np.int64([[4, 9, 2], [7, 7, 1]]), **ROTARY),
    "positions on a later prompt": layer(3, [5], 2, position_ids=np.int64([[4, 9, 2, 5]]), **ROTARY),
    "positions on a step": layer(1, [5, 3], 4, position_ids=np.int64([[9], [1]]), **ROTARY),
    "padded prompt": layer(5, [5, 3], **ROTARY),
    "bidirectional": layer(5, [5, 3], causal=0),
    "bidirectional with a past": layer(3, [5], 8, causal=0),
    "smooth softmax": layer(5, [5], smooth_softmax=1),
    "sinks": layer(3, [6], 3, head_sink=floats(4), attention_bias=floats(1, 4, 3, 6), softcap=2.0, local_window_size=4),
    "scores": layer(5, [5, 3], qk_output=1, attention_bias=floats(2, 1, 5, 5), softcap=2.0, local_window_size=2),
    "weights": layer(1, [5, 3], 8, qk_output=2, head_sink=floats(4)),
    "cache of another layer": layer(
        2, [5], key=NO_TOKENS, value=NO_TOKENS, past_key=floats(1, 2, 5, 16), past_value=floats(1, 2, 5, 16), **ROTARY
    ),
    **{
        f"cache of {bits} bits {mode}": layer(1, [5, 5], **quantized(bits, mode), **ROTARY)
        for bits, mode in ((8, "PER_TENSOR"), (4, "PER_CHANNEL"))
    },
}


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_onnx_runtime(name):
    assert_agrees(*CASES[name])


def test_a_float16_layer_keeps_the_type_of_its_quantised_cache():
    halves = {name: np.float16(floats(2, 1, width, seed=seed)) for seed, (name, width) in enumerate(WIDTHS.items())}
    assert_agrees(*layer(1, [5, 5], **halves, **quantized(8, "PER_CHANNEL")), tolerance=2e-3)


@pytest.mark.parametrize("more", [{}, {"position_ids": whole(0, 32, 3, 4), "local_window_size": 3}])
def test_the_padding_of_a_chunk_stays_out_of_the_cache_and_the_results(more):
    counts = np.int32([4, 2, 0])
    model, feeds = layer(4, [4, 7, 3], 9, 9, query_seqlens=counts, **ROTARY, **more)
    is_token = np.arange(4) < counts[:, None]
    for name in ("in1", "in2"):
        feeds[name][~is_token] = np.nan
    (result, *caches), (expected, *expected_caches) = run(model, feeds), peer_session(model).run(None, feeds)
    assert_close([result[is_token], *caches], [expected[is_token], *expected_caches])


@pytest.mark.parametrize("capacity", [3, 5])
def test_a_sliding_cache_follows_a_conversation(capacity):
    past, end = [np.zeros((1, 2, capacity, 16), np.float32)] * 2, 0
    for length in (2, 1, 1, 1, 1, 7, 1, 2):
        end += length
        options = {"past_key": past[0], "past_value": past[1], "attention_bias": floats(1, 4, length, end)}
        model, feeds = layer(length, [end], sliding_window_cache=1, local_window_size=3, **options, **ROTARY)
        (result, *past), (expected, *expected_past) = run(model, feeds), peer_session(model).run(None, feeds)
        kept = end if end <= capacity else 3 + (end - capacity - 1) % (capacity - 2)
        assert_close([result, *(x[:, :, :kept] for x in past)], [expected, *(x[:, :, :kept] for x in expected_past)])


def test_each_row_of_a_sliding_cache_drops_its_own_tokens():
    counts = np.int32([3, 1, 2])
    model, feeds = layer(3, [12, 6, 2], 5, query_seqlens=counts, sliding_window_cache=1, local_window_size=3)
    (result, cache, _), (expected, expected_cache, _) = run(model, feeds), peer_session(model).run(None, feeds)
    for row, kept in enumerate((3, 3, 2)):
        ours = [result[row, : counts[row]], cache[row, :, :kept]]
        assert_close(ours, [expected[row, : counts[row]], expected_cache[row, :, :kept]])


def test_queries_and_keys_are_normalised_before_they_are_rotated():
    """ONNX Runtime has this only on GPUs, so it is given heads that are normalised already."""

    def normalized(x, gain, epsilon):
        heads = x.reshape(1, 3, -1, 16)
        return (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * gain).reshape(x.shape)

    query_gain, key_gain = floats(16), floats(16, seed=1)
    options = {"q_norm_weight": query_gain, "k_norm_weight": key_gain, "qk_norm_epsilon": 0.5, "k_norm_epsilon": 2.0}
    model, feeds = layer(3, [5], 2, **options, **ROTARY)
    query, key = normalized(feeds["in0"], query_gain, 0.5), normalized(feeds["in1"], key_gain, 2.0)
    plain, plain_feeds = layer(3, [5], 2, query=query, key=key, **ROTARY)
    assert_close(run(model, feeds), peer_session(plain).run(None, plain_feeds))


@pytest.mark.parametrize("name", ["padded prompt", "sinks", "cache of 8 bits PER_TENSOR"])
def test_the_scores_stay_in_the_fused_kernel(name):
    primitives = primitives_after_passes(read(CASES[name][0]).graph)
    assert "Attention" in primitives
    assert "Softmax" not in primitives


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (layer(1, [0], 4, 5), "out of range"),
        (layer(1, [6], 8, 5), "out of range"),
        (layer(1, [7], 4), "out of range"),
        (layer(2, [5], 4, key=floats(1, 1, 32), value=floats(1, 1, 32)), "for each of 2 queries"),
        (layer(2, [5], 8, query_seqlens=np.int32([3])), "query_seqlens does not fit"),
        (layer(1, [5], 2, sliding_window_cache=1, local_window_size=3), "cannot hold a window of 3"),
    ],
)
def test_lengths_that_do_not_fit_the_cache_fail_the_run(case, message):
    with pytest.raises(InputError, match=f"GroupQueryAttention.*{message}"):
        run(*case)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"causal": 2}, ModelError, "causal must be 0 or 1"),
        ({"causal": 0, "local_window_size": 2}, ModelError, "local_window_size must be -1"),
        ({"sliding_window_cache": 1}, ModelError, "positive local_window_size"),
        ({"sliding_window_cache": 1, "local_window_size": 2, "qk_output": 1}, UnsupportedError, "qk_output"),
        ({"k_quant_type": "PER_TOKEN"}, UnsupportedError, "k_quant_type 'PER_TOKEN'"),
        ({"v_quant_type": "PER_TENSOR"}, ModelError, "needs the input v_scale"),
        ({"past_key": floats(1, 2, 4, 16).astype(float8_e4m3fn)}, UnsupportedError, "a cache of float8e4m3fn"),
    ],
)
def test_what_cannot_run_is_refused_by_name(options, error, message):
    with pytest.raises(error, match=message):
        read(layer(1, [5], 4, **options)[0])
