"""The attention operators of the com.microsoft domain."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cliffless.formats.layers import movement
from cliffless.formats.layers.movement import along, pick
from cliffless.formats.onnx.context import Context, Ints
from cliffless.formats.onnx.operators.attention import (
    as_bias,
    attend,
    join_heads,
    key_distances,
    rotary_embedding,
    rotate,
    split_heads,
    with_past,
)
from cliffless.formats.onnx.operators.indexing import tensor_scatter
from cliffless.formats.onnx.operators.microsoft_quantized import matmul_integer_to_float
from cliffless.formats.onnx.registry import MICROSOFT, operator
from cliffless.graph import sizes
from cliffless.graph.formula import INT64
from cliffless.graph.model import Value
from cliffless.graph.sizes import Dim


def _refuse(b: Context, **features: object) -> None:
    if used := [name for name, given in features.items() if given]:
        b.unsupported(f"{' and '.join(used)} cannot be used here: export the model without that")


def _allowed_keys(b: Context, mask: Value, batch: Dim, keys: Dim) -> Value:
    """A mask holds each row's length, or its end and then its start, or a flag for each key, or for each pair."""
    if mask.rank > 1:
        return b.map("less", 0, mask if mask.rank == 4 else movement.unsqueeze(b, mask, range(1, 5 - mask.rank)))
    count = mask.shape[0]
    fits = sizes.maximum(sizes.equal(count, batch), sizes.equal(count, 2 * batch))
    b.require(fits, "expected a mask of one or two numbers for each of {} rows, got {}", batch, count)
    bounds = b.reshape(b.pad(b.cast(mask, INT64), [0], [2 * batch - count]), (2, batch, 1, 1, 1))
    index = b.iota(keys)
    return b.map("and", b.map("less", index, pick(b, bounds, 0, 0)), b.map("less_equal", pick(b, bounds, 0, 1), index))


def _attend_masked(
    b: Context,
    heads: Sequence[Value],
    mask: Value | None,
    bias: Value | None,
    causal: int,
    penalty: float,
    scale: float,
) -> Value:
    query, key, value = heads
    queries, keys, biases = query.shape[2], key.shape[2], [bias] if bias else []
    if mask is not None:
        biases.append(as_bias(b, _allowed_keys(b, mask, query.shape[0], keys), query, penalty))
    if causal:
        biases.append(
            as_bias(b, b.map("less_equal", key_distances(b, queries, keys, b.scalar(keys - queries)), 0), query)
        )
    return join_heads(b, attend(b, query, key, value, biases, scale or None)[0])


def _projected_attention(
    b: Context,
    parts: Sequence[Value],
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    _refuse(b, do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    query, *memory = (split_heads(b, part, num_heads) for part in parts)
    memory = [with_past(b, past and pick(b, past, 0, index), part) for index, part in enumerate(memory)]
    result = _attend_masked(b, [query, *memory], mask, bias, unidirectional, mask_filter_value, scale)
    return [result, movement.stack(b, memory, 0)] if b.wants(1) else [result]


@operator("Attention", domain=MICROSOFT, attributes_of=_projected_attention)
def attention(
    b: Context,
    x: Value,
    weights: Value,
    bias: Value | None,
    mask: Value | None,
    past: Value | None,
    score_bias: Value | None,
    *,
    qkv_hidden_sizes: Ints = (),
    **common: Any,
) -> list[Value]:
    projected = b.matmul(x, weights) if bias is None else b.add(b.matmul(x, weights), bias)
    parts = movement.split(b, projected, 2, qkv_hidden_sizes or [projected.shape[2] // 3] * 3)
    return _projected_attention(b, parts, mask, past, score_bias, **common)


@operator("QAttention", domain=MICROSOFT, attributes_of=_projected_attention)
def quantized_attention(
    b: Context,
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None,
    x_zero: Value | None,
    weight_zero: Value | None,
    past: Value | None,
    **common: Any,
) -> list[Value]:
    projected = matmul_integer_to_float(b, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _projected_attention(b, movement.split_evenly(b, projected, 2, 3), mask, past, None, **common)


@operator("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    b: Context,
    query: Value,
    key: Value | None,
    value: Value | None,
    bias: Value | None,
    mask: Value | None,
    score_bias: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    parts = list(filter(None, (query, key, value)))
    if parts[-1].rank == 5:  # packed as (batch, length, heads, 2 or 3, depth)
        packed = b.transpose(parts.pop(), (3, 0, 2, 1, 4))
        parts += [pick(b, packed, 0, index) for index in range(3 - len(parts))]
    if bias is not None:  # keys and values that come split into heads are already projected
        widths = [part.shape[2] if part.rank == 3 else part.shape[1] * part.shape[3] for part in parts]
        shares = movement.split(b, bias, 0, widths)
        _refuse(b, a_bias_with_packed_inputs=value is None)
        parts = [b.add(part, share) if part.rank == 3 else part for part, share in zip(parts, shares)]
    query, key, value = (split_heads(b, part, num_heads) for part in parts)
    key, value = with_past(b, past_key, key), with_past(b, past_value, value)
    return [
        _attend_masked(b, [query, key, value], mask, score_bias, unidirectional, mask_filter_value, scale),
        key,
        value,
    ]


@operator("RotaryEmbedding", domain=MICROSOFT)
def microsoft_rotary_embedding(
    b: Context,
    x: Value,
    places: Value,
    cosines: Value,
    sines: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    _refuse(b, is_packed_batching=is_packed_batching, scale=scale != 1)
    if places.rank < 2:  # just the first position
        places = b.add(b.iota(x.shape[-2]), b.reshape(places, ()))
    heads = num_heads or b.static(x.shape[-1] // (2 * cosines.shape[-1]), "the number of heads")
    options = {"interleaved": interleaved, "num_heads": heads, "rotary_embedding_dim": rotary_embedding_dim}
    return rotary_embedding(b, x, cosines, sines, places, **options)


@operator("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    b: Context,
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_keys: Value,
    total: Value,
    cosines: Value | None,
    sines: Value | None,
    places: Value | None,
    score_bias: Value | None,
    *,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> list[Value]:
    """Each row's new keys go after its own past, in a cache that is at least `total` long."""
    _refuse(b, qk_output=qk_output, smooth_softmax=smooth_softmax > 0)
    if key is None or value is None:
        packed = split_heads(b, query, num_heads + 2 * kv_num_heads)
        query, key, value = movement.split(b, packed, 1, [num_heads, kv_num_heads, kv_num_heads])
    query, key, value = split_heads(b, query, num_heads), *(split_heads(b, x, kv_num_heads) for x in (key, value))
    (batch, _, length, _), (keys,) = query.shape, b.dims(total)
    ends = b.add(b.cast(b.reshape(last_keys, (batch,)), INT64), 1)
    starts = b.map("select", b.map("equal", b.scalar(keys), b.scalar(length)), 0, b.subtract(ends, b.scalar(length)))
    if do_rotary:
        if cosines is None or sines is None:
            b.fail("do_rotary needs the inputs cos_cache and sin_cache")
        places = places or b.add(along(b, starts, 0, 2), b.iota(length))
        angles = b.gather(cosines, places, 0), b.gather(sines, places, 0)
        query, key = (rotate(b, x, *angles, bool(rotary_interleaved)) for x in (query, key))

    def cached(past: Value | None, fresh: Value) -> Value:
        past = b.slice(fresh, 2, 0, 0) if past is None else past
        room = b.pad(past, (0, 0, 0, 0), (0, 0, sizes.maximum(keys - past.shape[2], 0), 0))
        return tensor_scatter(b, room, fresh, starts)

    present = cached(past_key, key), cached(past_value, value)
    distances = key_distances(b, length, keys, starts)
    allowed = b.map("less_equal", distances, 0)
    if local_window_size > 0:
        allowed = b.map("and", allowed, b.map("less", -local_window_size, distances))
    biases = [as_bias(b, allowed, query), *filter(None, [score_bias])]
    key, value = (b.slice(x, 2, 0, keys) for x in present)
    return [join_heads(b, attend(b, query, key, value, biases, scale or None, softcap)[0]), *present]
