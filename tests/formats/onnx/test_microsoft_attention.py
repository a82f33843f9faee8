"""com.microsoft's Attention, MultiHeadAttention and RotaryEmbedding against ONNX Runtime."""

import numpy as np
import onnx
import pytest

from cliffless.errors import InputError, UnsupportedError
from tests.formats.onnx.support import assert_agrees, assert_close, floats, peer_session, read, run, single, whole

PROJECTED = floats(2, 2, 12), floats(12, 36) / 3, floats(36)
TABLES = np.cos(floats(4, 8)), np.sin(floats(4, 8))


def multi_head(queries, keys, mask=None, past=0, filled=None, beams=None, *, batch=2, outputs=3, **attributes):
    tokens = floats(batch, queries, 24), floats(batch, keys, 24, seed=1), floats(batch, keys, 24, seed=2)
    caches = [floats(batch, 3, past, 8, seed=seed) if past else None for seed in (3, 4)]
    inputs = [*tokens, None, mask, None, *caches, None if filled is None else np.int32([filled]), beams]
    fed = [index for index, given in enumerate(inputs) if given is not None]
    return single("com.microsoft.MultiHeadAttention", *inputs, fed=fed, outputs=outputs, num_heads=3, **attributes)


@pytest.mark.parametrize("past", [0, 2])
@pytest.mark.parametrize(("queries", "keys"), [(3, 5), (1, 5), (5, 3), (4, 4)])
def test_a_unidirectional_mask_fits_unequal_lengths(queries, keys, past):
    assert_agrees(*multi_head(queries, keys, past=past, unidirectional=1))


def test_a_mask_may_carry_offsets_after_its_lengths():
    assert_agrees(*multi_head(3, 5, np.int32([2, 4, 0, 3, 6, 0, 5, 10])))


@pytest.mark.parametrize("unidirectional", [0, 1])
def test_the_scores_are_an_output(unidirectional):
    model, feeds = multi_head(3, 3, np.int32([[1, 0, 1], [1, 1, 0]]), outputs=4, unidirectional=unidirectional)
    model.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    np.testing.assert_allclose(run(model, feeds)[3], peer_session(model).run(None, feeds)[3], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("length", [1, 2])
def test_new_tokens_go_into_a_buffer_after_its_filled_part(length):
    assert_agrees(*multi_head(length, length, past=7, filled=3, unidirectional=1))


@pytest.mark.parametrize("length", [1, 2])
def test_a_step_of_a_beam_search_reads_the_past_of_other_beams(length):
    assert_agrees(*multi_head(length, length, past=7, filled=4, beams=whole(0, 3, 2, 3, 7, dtype=np.int32), batch=6))


def test_a_full_buffer_fails_the_run():
    with pytest.raises(InputError, match="a cache of 7 tokens has no room for 8"):
        run(*multi_head(2, 2, past=7, filled=6))


def test_attention_gives_the_same_from_a_buffer_as_from_its_filled_part():
    """ONNX Runtime shares the buffer only on GPUs."""
    past, options = floats(2, 2, 3, 7, 4), {"fed": (0, 4), "outputs": 2, "num_heads": 3, "unidirectional": 1}
    inputs = *PROJECTED, None, past, None, np.int32([3])
    result, present = run(*single("com.microsoft.Attention", *inputs, past_present_share_buffer=1, **options))
    model, feeds = single("com.microsoft.Attention", *PROJECTED, None, past[..., :3, :], **options)
    assert_close([result, present[..., :5, :]], peer_session(model).run(None, feeds))
    np.testing.assert_array_equal(present[..., 5:, :], past[..., 5:, :])


def test_packed_sequences_may_be_longer_than_the_rotary_tables():
    inputs = floats(1, 6, 32), [[0, 1, 2, 3, 0, 1]], *TABLES
    assert_agrees(*single("com.microsoft.RotaryEmbedding", *inputs, num_heads=2, is_packed_batching=1))


@pytest.mark.parametrize(
    ("operator", "inputs", "options", "name"),
    [
        ("Attention", PROJECTED, {"do_rotary": 1}, "do_rotary"),
        ("Attention", (*PROJECTED, None, floats(2, 2, 2, 7, 6)), {"past_present_share_buffer": 1}, "share_buffer"),
        ("MultiHeadAttention", (floats(1, 2, 2, 3, 4), None, None, floats(24)), {}, "bias"),
        ("RotaryEmbedding", (floats(1, 2, 32), [0], *TABLES), {"scale": 2.0}, "scale"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(operator, inputs, options, name):
    with pytest.raises(UnsupportedError, match=name):
        read(single(f"com.microsoft.{operator}", *inputs, num_heads=2, **options)[0])
