"""Attention, as the chain of products and softmax that a pass fuses."""

from __future__ import annotations

import math
from functools import reduce

from cliffless.formats.layers import movement
from cliffless.formats.layers.movement import along, positions
from cliffless.formats.onnx.context import Context
from cliffless.formats.onnx.registry import operator
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Dim


def split_heads(b: Context, x: Value, heads: int) -> Value:
    """(batch, length, heads * depth) as (batch, heads, length, depth). Four axes are taken to be so already."""
    if x.rank == 4:
        return x
    if x.rank != 3 or heads < 1:
        b.fail(f"cannot split {x} into {heads} heads")
    return b.transpose(b.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def join_heads(b: Context, x: Value) -> Value:
    batch, heads, length, depth = x.shape
    return b.reshape(b.transpose(x, (0, 2, 1, 3)), (batch, length, heads * depth))


def with_past(b: Context, past: Value | None, present: Value) -> Value:
    return present if past is None else b.concat([past, present], 2)


def key_distances(b: Context, queries: Dim, keys: Dim, offset: Value) -> Value:
    """How far each key lies after each query, where query 0 is at key `offset`, a scalar or one for each batch row."""
    shape = (1, 1, queries, keys)
    return b.subtract(positions(b, shape, 3), b.add(positions(b, shape, 2), along(b, b.cast(offset, "int64"), 0, 4)))


def as_bias(b: Context, allowed: Value, like: Value, penalty: float = -math.inf) -> Value:
    return b.map("select", allowed, constant(0, like.dtype), penalty)


def attend(
    b: Context,
    query: Value,
    key: Value,
    value: Value,
    biases: list[Value],
    scale: float | None,
    softcap: float = 0.0,
    hidden: Value | None = None,
    sinks: Value | None = None,
) -> tuple[Value, list[Value]]:
    """The result by heads, and the scores as scaled, as capped, with the biases, and after the softmax.

    The keys that are `hidden` get no weight even from a query that sees no other, whose result is then 0. `sinks` has
    one more score for each head's softmax.
    """
    heads = query.shape[1]
    if key.shape[1] != heads:  # several query heads share each key head
        key, value = (movement.repeat(b, x, (1, heads // x.shape[1], 1, 1)) for x in (key, value))
    key, value = (b.assume_shape(x, (*query.shape[:2], key.shape[2], x.shape[3])) for x in (key, value))
    factor = b.divide(1, b.map("sqrt", b.real(query.shape[3], query))) if scale is None else scale
    scores = b.multiply(b.matmul(query, b.transpose(key, (0, 1, 3, 2))), factor)
    capped = b.multiply(b.map("tanh", b.divide(scores, softcap)), softcap) if softcap > 0 else scores
    biased = b.assume_shape(reduce(b.add, biases, capped), scores.shape)
    if sinks is None:
        weights = b.softmax(biased, -1)
    else:
        column = b.broadcast(b.reshape(sinks, (heads, 1, 1)), (*scores.shape[:3], 1))
        weights = b.slice(b.softmax(b.concat([biased, column], 3), -1), 3, 0, scores.shape[3])
    if hidden is not None:
        weights = b.assume_shape(b.map("select", hidden, 0, weights), scores.shape)
    return b.matmul(weights, value), [scores, capped, biased, weights]


@operator("Attention")
def attention(
    b: Context,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    lengths: Value | None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
) -> list[Value]:
    is_joined = query.rank == 3
    query = split_heads(b, query, q_num_heads)
    key = with_past(b, past_key, split_heads(b, key, kv_num_heads))
    value = with_past(b, past_value, split_heads(b, value, kv_num_heads))
    queries, keys, biases = query.shape[2], key.shape[2], []
    if mask is not None:
        mask = as_bias(b, mask, query) if mask.dtype == bool else b.cast(mask, query.dtype)
        missing = (*[0] * (mask.rank - 1), sizes.maximum(keys - mask.shape[-1], 0))
        biases.append(b.assume_shape(b.pad(mask, (0,) * mask.rank, missing, -math.inf), (*mask.shape[:-1], keys)))
    offset = b.subtract(lengths, b.scalar(queries)) if lengths else b.scalar(past_key.shape[2] if past_key else 0)
    distances = key_distances(b, queries, keys, offset)
    ahead = 0 if is_causal else right_window_size
    limits = [b.map("less_equal", distances, ahead)] if ahead >= 0 else []
    limits += [b.map("less_equal", -left_window_size, distances)] if left_window_size >= 0 else []
    limits += [b.map("less", b.iota(keys), along(b, lengths, 0, 4))] if lengths else []
    biases += [as_bias(b, allowed, query) for allowed in limits]
    total = [reduce(b.add, biases)] if biases else []
    may_be_blind = mask or lengths or left_window_size >= 0
    hidden = b.map("equal", total[0], -math.inf) if may_be_blind else None
    result, stages = attend(b, query, key, b.cast(value, query.dtype), total, scale, softcap, hidden)
    return [join_heads(b, result) if is_joined else result, key, value, stages[qk_matmul_output_mode]]


def rotate(b: Context, x: Value, cosines: Value, sines: Value, interleaved: bool) -> Value:
    """Turns pairs of the first features of each head, by angles of shape (batch, length, pairs)."""
    cosines, sines = (movement.unsqueeze(b, b.with_rank(table, 3), [1]) for table in (cosines, sines))
    return b.rotate(x, cosines, sines, p.Rotate(cosines.shape[-1], interleaved))


@operator("RotaryEmbedding")
def rotary_embedding(
    b: Context,
    x: Value,
    cosines: Value,
    sines: Value,
    places: Value | None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = split_heads(b, x, num_heads)
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    cosines, sines = (b.slice(b.gather(t, places, 0) if places else t, -1, 0, pairs) for t in (cosines, sines))
    turned = rotate(b, heads, cosines, sines, bool(interleaved))
    return turned if x.rank == 4 else join_heads(b, turned)
