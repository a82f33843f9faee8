"""com.microsoft's GroupQueryAttention: the attention of a language model's decoder, with its cache."""

from __future__ import annotations

from dataclasses import replace

from cliffless.formats.layers import movement
from cliffless.formats.layers.movement import along, positions
from cliffless.formats.onnx.context import Context
from cliffless.formats.onnx.operators import kv_cache
from cliffless.formats.onnx.operators.attention import as_bias, attend, join_heads, rotate, split_heads
from cliffless.formats.onnx.operators.kv_cache import Span, Storage, Update
from cliffless.formats.onnx.registry import MICROSOFT, operator
from cliffless.graph import sizes
from cliffless.graph.formula import INT64
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Dim

_NO_SCORES, _BEFORE_SOFTMAX, _AFTER_SOFTMAX = range(3)  # the values of qk_output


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
    sinks: Value | None,
    key_scale: Value | None,
    value_scale: Value | None,
    query_gain: Value | None,
    key_gain: Value | None,
    query_lengths: Value | None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = _NO_SCORES,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[Value | None]:
    _check_attributes(b, causal, local_window_size, sliding_window_cache, qk_output)
    query, key, value = _split_into_heads(b, query, key, value, num_heads, kv_num_heads)
    query = _normalized(b, query, query_gain, q_norm_epsilon or qk_norm_epsilon)
    key = _normalized(b, key, key_gain, k_norm_epsilon or qk_norm_epsilon)
    span = _span(b, query, last_keys, total, query_lengths)
    if do_rotary:
        if cosines is None or sines is None:
            b.fail("do_rotary needs the inputs cos_cache and sin_cache")
        places = _rotary_places(b, places, span, query.shape[2], is_chunk=query_lengths is not None)
        query, key = _rotated(b, [query, key], cosines, sines, places, bool(rotary_interleaved))

    def update(past: Value | None, fresh: Value, storage: Storage) -> Update:
        fresh = storage.encode(b, fresh)
        past = b.slice(fresh, 2, 0, 0) if past is None else past
        _require_new_tokens(b, past, fresh, query.shape[2], span)
        if sliding_window_cache:
            stored = kv_cache.slide(b, past, fresh, span, local_window_size)
        elif query_lengths is not None:
            stored = kv_cache.append_unpadded(b, past, fresh, span)
        else:
            stored = kv_cache.append(b, past, fresh, span)
        return replace(stored, visible=storage.decode(b, stored.visible))

    bits = kv_cache_bit_width
    keys = update(past_key, key, kv_cache.choose_storage(b, "k", k_quant_type, key_scale, bits, past_key, key))
    values = update(
        past_value, value, kv_cache.choose_storage(b, "v", v_quant_type, value_scale, bits, past_value, value)
    )

    key_places = _key_places(b, keys)
    allowed = _allowed_keys(b, span, query.shape[2], key_places, bool(causal), local_window_size)
    biases = [as_bias(b, allowed, query)]
    if score_bias is not None:
        biases.append(_columns_at(b, score_bias, key_places, span) if sliding_window_cache else score_bias)
    # A window of 0 hides every key. A sink then takes all the weight, and the result is 0.
    if sinks is None and (smooth_softmax == 1 or local_window_size == 0):
        sinks = b.broadcast(constant(0, query.dtype), (num_heads,))
    result, (_, _, scores, weights) = attend(
        b, query, keys.visible, values.visible, biases, scale or None, softcap, sinks=sinks
    )

    reported = weights if qk_output == _AFTER_SOFTMAX else None
    if qk_output == _BEFORE_SOFTMAX:
        reported = b.map("select", allowed, scores, 0)
    return [join_heads(b, result), keys.present, values.present, reported]


def _check_attributes(b: Context, causal: int, window: int, slides: int, qk_output: int) -> None:
    if causal not in (0, 1):
        b.fail(f"causal must be 0 or 1, got {causal}")
    if not causal and window >= 0:
        b.fail(f"local_window_size must be -1 where causal is 0, got {window}")
    if slides and window < 1:
        b.fail(f"sliding_window_cache needs a positive local_window_size, got {window}")
    if qk_output not in (_NO_SCORES, _BEFORE_SOFTMAX, _AFTER_SOFTMAX):
        b.fail(f"qk_output must be 0, 1 or 2, got {qk_output}")
    if slides and qk_output:
        b.unsupported("qk_output is not supported with sliding_window_cache: export the model without one of them")


def _split_into_heads(
    b: Context, query: Value, key: Value | None, value: Value | None, query_heads: int, key_heads: int
) -> list[Value]:
    if key is None or value is None:  # all three are packed into the query
        packed = split_heads(b, query, query_heads + 2 * key_heads)
        return movement.split(b, packed, 1, [query_heads, key_heads, key_heads])
    return [split_heads(b, query, query_heads), split_heads(b, key, key_heads), split_heads(b, value, key_heads)]


def _normalized(b: Context, heads: Value, gain: Value | None, epsilon: float) -> Value:
    if gain is None:
        return heads
    return b.multiply(b.normalize(heads, epsilon, centered=False), b.assume_shape(gain, heads.shape[3:]))


def _span(b: Context, query: Value, last_keys: Value, total: Value, query_lengths: Value | None) -> Span:
    """Without `query_lengths` every query counts, but for the padding of a row that ends before they do."""
    batch, _, length, _ = query.shape
    ends = b.add(b.cast(b.reshape(last_keys, (batch,)), INT64), 1)
    if query_lengths is None:
        starts = b.map("max", b.subtract(ends, b.scalar(length)), 0)
    else:
        starts = b.subtract(ends, b.cast(b.reshape(query_lengths, (batch,)), INT64))
    (longest,) = b.dims(total)
    return Span(starts, ends, longest)


def _require_new_tokens(b: Context, past: Value, fresh: Value, queries: Dim, span: Span) -> None:
    """A layer brings a token for each query, or none if it reads a cache that another layer has filled."""
    count = fresh.shape[2]
    only_reads = sizes.equal(count, 0) * sizes.at_most(span.total, past.shape[2])
    message = "expected a key and a value for each of {} queries, or none and a full cache, got {}"
    b.require(sizes.maximum(sizes.equal(count, queries), only_reads), message, queries, count)


def _rotary_places(b: Context, given: Value | None, span: Span, length: Dim, *, is_chunk: bool) -> Value:
    """The position of each query, as (batch, length). Padding repeats a row's last, to stay within the tables."""
    if given is None:
        counted = b.add(along(b, span.starts, 0, 2), b.iota(length))
        return b.map("min", counted, along(b, b.subtract(span.ends, 1), 0, 2)) if is_chunk else counted
    given = b.slice(given, 1, 0, length)
    if is_chunk:
        return given
    # As the operator specifies, every row of a first prompt counts on from the very first position that is given.
    counted = b.add(b.slice(b.slice(given, 0, 0, 1), 1, 0, 1), b.iota(length))
    return b.map("select", b.map("equal", b.scalar(span.total), b.scalar(length)), counted, given)


def _rotated(
    b: Context, parts: list[Value], cosines: Value, sines: Value, places: Value, interleaved: bool
) -> list[Value]:
    cosines, sines = b.gather(cosines, places, 0), b.gather(sines, places, 0)

    def turned(x: Value) -> Value:
        length = x.shape[2]  # which is 0 for the keys of a layer that brings none
        return rotate(b, x, b.slice(cosines, 1, 0, length), b.slice(sines, 1, 0, length), interleaved)

    return [turned(x) for x in parts]


def _key_places(b: Context, keys: Update) -> Value:
    """The position of each visible key, as (batch or 1, 1, 1, keys)."""
    index = along(b, b.iota(keys.visible.shape[2]), 3, 4)
    return index if keys.first is None else b.add(index, along(b, keys.first, 0, 4))


def _allowed_keys(b: Context, span: Span, queries: Dim, key_places: Value, causal: bool, window: int) -> Value:
    """A query that is only padding sees what its row's last token sees."""
    newest = along(b, b.subtract(span.ends, 1), 0, 4)
    if causal:
        newest = b.map("min", newest, b.add(along(b, span.starts, 0, 4), positions(b, (1, 1, queries, 1), 2)))
    allowed = b.map("less_equal", key_places, newest)
    if window < 0:
        return allowed
    return b.map("and", allowed, b.map("less", b.subtract(newest, window), key_places))


def _columns_at(b: Context, bias: Value, key_places: Value, span: Span) -> Value:
    """The bias has a column for each position, including those that a sliding cache has dropped."""
    batch, _, _, keys = key_places.shape
    rows = (batch, *bias.shape[1:3])
    columns = b.map("min", key_places, b.scalar(span.total - 1))
    return b.gather_elements(b.broadcast(bias, (*rows, span.total)), b.broadcast(columns, (*rows, keys)), 3)
