"""Attention, MultiHeadAttention and RotaryEmbedding of the com.microsoft domain."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cliffless.formats.layers import movement
from cliffless.formats.layers.movement import pick, positions
from cliffless.formats.onnx.context import Context, Ints
from cliffless.formats.onnx.operators.attention import (
    as_bias,
    attend,
    join_heads,
    rotary_embedding,
    split_heads,
    with_past,
)
from cliffless.formats.onnx.operators.microsoft_quantized import matmul_integer_to_float
from cliffless.formats.onnx.registry import MICROSOFT, operator
from cliffless.graph import sizes
from cliffless.graph.formula import INT64
from cliffless.graph.model import Value
from cliffless.graph.sizes import Dim


def _allowed_keys(b: Context, mask: Value, batch: Dim, keys: Dim) -> Value:
    """A mask holds a flag for each key, or for each pair of a query and a key. Or it is a list of each row's end.

    After the ends may come each row's start, or 2 * batch + 2 offsets that only kernels for packed rows need.
    """
    if mask.rank > 1:
        return b.map("less", 0, mask if mask.rank == 4 else movement.unsqueeze(b, mask, range(1, 5 - mask.rank)))
    count = mask.shape[0]
    has_starts = sizes.equal(count, 2 * batch)
    fits = sizes.maximum(has_starts, sizes.maximum(sizes.equal(count, batch), sizes.equal(count, 3 * batch + 2)))
    b.require(fits, "expected a mask of N, 2 N or 3 N + 2 numbers for N = {} rows, got {}", batch, count)
    kept = sizes.select(has_starts, 2 * batch, batch)
    padded = b.pad(b.slice(b.cast(mask, INT64), 0, 0, kept), [0], [2 * batch - kept])
    bounds = b.reshape(padded, (2, batch, 1, 1, 1))
    index = b.iota(keys)
    return b.map("and", b.map("less", index, pick(b, bounds, 0, 0)), b.map("less_equal", pick(b, bounds, 0, 1), index))


def _earlier_keys(b: Context, queries: Dim, keys: Dim, past_length: Dim) -> Value:
    """A query sees the past and the new keys up to its own index. The last query sees every key.

    The two rules part only where there are more new keys than queries. The operator's documentation does not cover
    that, so this follows ONNX Runtime's CPU kernel.
    """
    shape = (1, 1, queries, keys)
    query_index = positions(b, shape, 2)
    last_seen = b.add(query_index, b.scalar(past_length))
    if past_length + queries != keys:
        last_seen = b.map("select", b.map("equal", query_index, b.scalar(queries - 1)), b.scalar(keys), last_seen)
    return b.map("less_equal", positions(b, shape, 3), last_seen)


def _attend_masked(
    b: Context,
    heads: Sequence[Value],
    past_length: Dim,
    mask: Value | None,
    bias: Value | None,
    causal: int,
    penalty: float,
    scale: float,
) -> tuple[Value, Value]:
    """The result, and the scores that went into the softmax."""
    query, key, value = heads
    queries = query.shape[2]
    keys = key.shape[2]
    biases = [bias] if bias else []
    if mask is not None:
        biases.append(as_bias(b, _allowed_keys(b, mask, query.shape[0], keys), query, penalty))
    if causal:
        biases.append(as_bias(b, _earlier_keys(b, queries, keys, past_length), query))
    result, (_, _, scores, _) = attend(b, query, key, value, biases, scale or None)
    return join_heads(b, result), scores


def _past_length(b: Context, past: Value | None, filled: Value | None) -> Dim:
    """`filled`, where it is given, says how much of the past's buffer is in use."""
    if past is None or filled is None:
        return 0 if past is None else past.shape[-2]
    (length,) = b.dims(filled)
    b.require(sizes.at_most(0, length), "past_sequence_length must not be negative, got {}", length)
    return length


def _remember(b: Context, past: Value | None, fresh: Value, past_length: Dim, in_place: bool) -> tuple[Value, Value]:
    """The cache after this call, and the part of it that is in use."""
    if past is None or not in_place:
        present = with_past(b, past, fresh)
        return present, present
    length, capacity = past_length + fresh.shape[2], past.shape[2]
    b.require(sizes.at_most(length, capacity), "a cache of {} tokens has no room for {}", capacity, length)
    starts = b.broadcast(b.scalar(past_length), past.shape[:1])
    present = b.append(past, fresh, starts, capacity, "past_sequence_length")
    return present, b.slice(present, 2, 0, length)


def _projected_attention(
    b: Context,
    parts: Sequence[Value],
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    filled: Value | None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    if do_rotary:
        b.unsupported("do_rotary is not supported: export the model with RotaryEmbedding and MultiHeadAttention")
    in_place = bool(past_present_share_buffer)
    if in_place and past is not None and filled is None:
        b.unsupported("past_present_share_buffer is not supported without the input past_sequence_length")
    query, key, value = (split_heads(b, part, num_heads) for part in parts)
    past_length = _past_length(b, past, filled if in_place else None)
    present_key, key = _remember(b, past and pick(b, past, 0, 0), key, past_length, in_place)
    present_value, value = _remember(b, past and pick(b, past, 0, 1), value, past_length, in_place)
    result, _ = _attend_masked(
        b, [query, key, value], past_length, mask, bias, unidirectional, mask_filter_value, scale
    )
    return [result, movement.stack(b, [present_key, present_value], 0)] if b.wants(1) else [result]


@operator("Attention", domain=MICROSOFT, attributes_of=_projected_attention)
def attention(
    b: Context,
    x: Value,
    weights: Value,
    bias: Value | None,
    mask: Value | None,
    past: Value | None,
    score_bias: Value | None,
    filled: Value | None,
    *,
    qkv_hidden_sizes: Ints = (),
    **common: Any,
) -> list[Value]:
    projected = b.matmul(x, weights) if bias is None else b.add(b.matmul(x, weights), bias)
    parts = movement.split(b, projected, 2, qkv_hidden_sizes or [projected.shape[2] // 3] * 3)
    return _projected_attention(b, parts, mask, past, score_bias, filled, **common)


@operator("QAttention", domain=MICROSOFT, attributes_of=_projected_attention, typed_like=(2,))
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
    return _projected_attention(b, movement.split_evenly(b, projected, 2, 3), mask, past, None, None, **common)


def _along_beams(b: Context, cache: Value, beams: Value, past_length: Dim, queries: Dim) -> Value:
    """Each past token from the row of the beam that made it. `beams` is (batch, beams, capacity).

    Beams part only after the prompt, so a call with several queries reads each row's own past.
    """
    rows, _, keys, _ = cache.shape
    width = b.scalar(beams.shape[1])
    beams = b.reshape(b.slice(b.cast(beams, INT64), 2, 0, keys), (rows, 1, keys, 1))
    own_row = positions(b, cache.shape, 0)
    beam_row = b.add(b.multiply(b.divide(own_row, width), width), beams)
    is_moved = b.map("less", positions(b, cache.shape, 2), b.scalar(past_length * sizes.equal(queries, 1)))
    return b.gather_elements(cache, b.broadcast(b.map("select", is_moved, beam_row, own_row), cache.shape), 0)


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
    filled: Value | None,
    beams: Value | None,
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
        if value is None:
            b.unsupported("the input bias is not supported with packed inputs: add it before they are packed")
        widths = [part.shape[2] if part.rank == 3 else part.shape[1] * part.shape[3] for part in parts]
        shares = movement.split(b, bias, 0, widths)
        parts = [b.add(part, share) if part.rank == 3 else part for part, share in zip(parts, shares)]
    query, key, value = (split_heads(b, part, num_heads) for part in parts)
    past_length = _past_length(b, past_key, filled)
    present_key, key = _remember(b, past_key, key, past_length, in_place=filled is not None)
    present_value, value = _remember(b, past_value, value, past_length, in_place=filled is not None)
    if beams is not None and past_key is not None:
        key, value = (_along_beams(b, cache, beams, past_length, query.shape[2]) for cache in (key, value))
    heads = [query, key, value]
    result, scores = _attend_masked(b, heads, past_length, mask, score_bias, unidirectional, mask_filter_value, scale)
    if b.wants(3) and unidirectional:  # ONNX Runtime marks a hidden key with the lowest finite number
        scores = b.map("max", scores, float(np.finfo(scores.dtype).min))
    return [result, present_key, present_value, scores]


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
    """`is_packed_batching` only lifts a limit of ONNX Runtime's, that the input is no longer than the tables."""
    if scale != 1:
        b.unsupported(f"a scale of {scale:g} is not supported, since what it would scale is not specified")
    if places.rank < 2:  # just the first position
        places = b.add(b.iota(x.shape[-2]), b.reshape(places, ()))
    heads = num_heads or b.static(x.shape[-1] // (2 * cosines.shape[-1]), "the number of heads")
    options = {"interleaved": interleaved, "num_heads": heads, "rotary_embedding_dim": rotary_embedding_dim}
    return rotary_embedding(b, x, cosines, sines, places, **options)
