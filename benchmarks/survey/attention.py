"""Attention, as plain products and as each of its operators."""

import numpy as np

from benchmarks.survey.cases import family


def _sizes(case):
    """(batch, heads, queries, keys, depth), of which any of the lengths may be tiny."""
    heads, depth = case.pick(1, 2, 8), case.pick(4, 24, 64, 128)
    batch, queries, keys = case.axes(3, case.pick(1e6, 1e7) / heads / depth)
    return batch, heads, queries, keys, depth


@family
def masked_attention(case):
    """The keys may come transposed already, and the mask is for padding or for each pair."""
    batch, heads, queries, keys, depth = _sizes(case)
    query = case.input(case.noise(batch, heads, queries, depth), fixed=[1, 3])
    if case.pick(0, 1):
        key = case.input(case.noise(batch, heads, depth, keys), fixed=[1, 2])
    else:
        key = case.op("Transpose", case.input(case.noise(batch, heads, keys, depth), fixed=[1, 3]), perm=[0, 1, 3, 2])
    value = case.input(case.noise(batch, heads, keys, depth), fixed=[1, 3])
    mask = case.input(case.noise(batch, 1, case.pick(1, queries), keys), fixed=[1])
    case.op("MatMul", case.op("Softmax", case.op("Add", case.op("MatMul", query, key), mask)), value)


@family
def multi_head_attention(case):
    batch, heads, queries, keys, depth = _sizes(case)
    parts = [case.input(case.noise(batch, length, heads * depth), fixed=[2]) for length in (queries, keys, keys)]
    case.op("MultiHeadAttention", *parts, domain="com.microsoft", num_heads=heads)


@family
def group_query_attention(case):
    """A prompt, or one token after a past, with the rotary embedding and perhaps a window."""
    key_heads, group, depth = case.pick(1, 2, 8), case.pick(1, 4, 16), case.pick(32, 64, 128)
    is_prompt = case.pick(0, 1)
    batch, pairs = case.axes(2, (3e7 if is_prompt else 3e6) / key_heads / group / depth)
    new, past = (round(pairs**0.5), 0) if is_prompt else (1, pairs)
    packed = case.input(case.noise(batch, new, key_heads * (group + 2) * depth), fixed=[2])
    cache = [case.input(case.noise(batch, key_heads, past, depth), fixed=[1, 3]) for _ in range(2)]
    lengths = [case.input(np.full(batch, past + new - 1, np.int32)), case.input(np.array(past + new, np.int32))]
    angles = case.noise(past + new, depth // 2)
    tables = [case.constant(np.cos(angles)), case.constant(np.sin(angles))]
    options = {"num_heads": key_heads * group, "kv_num_heads": key_heads, "local_window_size": case.pick(-1, -1, 32)}
    inputs = [packed, "", "", *cache, *lengths, *tables]
    case.op("GroupQueryAttention", *inputs, outputs=3, domain="com.microsoft", do_rotary=1, **options)
