"""GroupQueryAttention's cache of keys or values: where a call's tokens go, and how they are stored.

A cache is (batch, heads, capacity, depth). A token's position counts from the start of its row's whole sequence.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cliffless.formats.layers.movement import along, pick, positions
from cliffless.formats.onnx.context import Context
from cliffless.formats.onnx.operators.microsoft_blocks import unpack_fields
from cliffless.graph import sizes
from cliffless.graph.formula import INT64
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Dim

_NIBBLE_ZERO = 8  # the 4-bit code of 0


@dataclass(frozen=True)
class Span:
    """The positions of a call's tokens. `starts` and `ends` have an int64 for each row."""

    starts: Value
    ends: Value
    total: Dim  # no row ends after it

    def fits(self, b: Context, longest_past: Dim) -> Value:
        """For each row, whether it has a token, ends within the total, and starts within its past."""
        has_tokens = b.map("less", 0, self.ends)
        ends_inside = b.map("less_equal", self.ends, b.scalar(self.total))
        starts_inside = b.map("equal", b.clip(self.starts, 0, b.scalar(longest_past)), self.starts)
        return b.map("and", has_tokens, b.map("and", ends_inside, starts_inside))


@dataclass(frozen=True)
class Update:
    present: Value  # the cache after the call
    visible: Value  # consecutive tokens, among which are all that the call's queries may see
    first: Value | None = None  # the position of each row's first visible token, where that is not 0


def append(b: Context, past: Value, fresh: Value, span: Span) -> Update:
    """Writes all of `fresh` after each row's past, in a cache that is at least the total long."""
    # A row that does not fit fails the run by its start. A check of its own would begin a stage in every layer.
    starts = b.map("select", span.fits(b, span.total), span.starts, -1)
    present = b.append(past, fresh, starts, sizes.maximum(span.total, past.shape[2]), "seqlens_k")
    return Update(present, b.slice(present, 2, 0, span.total))


def append_unpadded(b: Context, past: Value, fresh: Value, span: Span) -> Update:
    """Like `append`, but the rows of `fresh` are padded on the right, and the padding stays out of the cache."""
    _require_fit(b, span, fresh.shape[2], past.shape[2])
    zeros = b.broadcast(constant(0, INT64), span.starts.shape)
    present = _tokens(b, past, zeros, fresh, span, zeros, sizes.maximum(span.total, past.shape[2]))
    return Update(present, b.slice(present, 2, 0, span.total))


def slide(b: Context, past: Value, fresh: Value, span: Span, window: int) -> Update:
    """Adds to a cache that keeps its capacity. When it is full it drops all but the latest `window` tokens."""
    capacity = past.shape[2]
    b.require(sizes.at_most(window, capacity), "a cache of {} tokens cannot hold a window of {}", capacity, window)
    _require_fit(b, span, fresh.shape[2], span.total)
    stride = b.scalar(capacity - window + 1)

    def oldest(count: Value) -> Value:
        """The position of the cache's first token, once it has been given `count` tokens."""
        excess = b.map("max", b.subtract(count, b.scalar(capacity)), 0)
        return b.multiply(b.divide(b.add(excess, b.subtract(stride, 1)), stride), stride)

    before, after = oldest(span.starts), oldest(span.ends)
    present = _tokens(b, past, before, fresh, span, after, capacity)
    return Update(present, _tokens(b, past, before, fresh, span, before, capacity + fresh.shape[2]), before)


def _require_fit(b: Context, span: Span, length: Dim, longest_past: Dim) -> None:
    counts = b.subtract(span.ends, span.starts)
    fits = b.map("and", span.fits(b, longest_past), b.map("equal", b.clip(counts, 0, b.scalar(length)), counts))
    (misfits,) = b.read_sizes(b.reduce("sum", b.subtract(1, b.cast(fits, INT64)), [0]), hint=0)
    message = "seqlens_k or query_seqlens does not fit {} new tokens, the cache and a total_sequence_length of {}"
    b.require(sizes.equal(misfits, 0), message, length, span.total)


def _tokens(b: Context, past: Value, oldest: Value, fresh: Value, span: Span, first: Value, count: Dim) -> Value:
    """`count` tokens from position `first` on, with zeros after a row's end. `past` begins at position `oldest`."""
    batch, heads, capacity, depth = past.shape
    length = fresh.shape[2]
    fresh = b.assume_shape(fresh, (batch, heads, length, depth))
    source = b.pad(b.concat([past, fresh], 2), (0, 0, 0, 0), (0, 0, 1, 0))
    stride = capacity + length + 1

    shape = (batch, heads, count)
    oldest, first, starts, ends = (along(b, each, 0, 3) for each in (oldest, first, span.starts, span.ends))
    position = b.add(first, positions(b, shape, 2))
    in_fresh = b.add(b.subtract(position, starts), b.scalar(capacity))
    index = b.map("select", b.map("less", position, starts), b.subtract(position, oldest), in_fresh)
    index = b.map("select", b.map("less", position, ends), index, b.scalar(stride - 1))

    # One gather of whole tokens, from all the heads laid end to end.
    head_starts = b.multiply(b.reshape(b.iota(batch * heads), (batch, heads, 1)), b.scalar(stride))
    return b.gather(b.reshape(source, (batch * heads * stride, depth)), b.add(head_starts, index), 0)


@dataclass(frozen=True)
class Storage:
    """How a cache holds its numbers: as floats, or with a scale as int8 or as two 4-bit codes in a uint8."""

    scale: Value | None = None
    bits: int = 0

    def encode(self, b: Context, x: Value) -> Value:
        if self.scale is None:
            return x
        if self.bits == 8:
            return b.quantize(x, self.scale, constant(0, np.int8))
        codes = b.map("min", b.quantize(x, self.scale, constant(_NIBBLE_ZERO, np.uint8)), 15)
        pairs = b.reshape(codes, (*x.shape[:3], x.shape[3] // 2, 2))
        return b.map("or", pick(b, pairs, 4, 0), b.map("shift_left", pick(b, pairs, 4, 1), 4))

    def decode(self, b: Context, stored: Value) -> Value:
        if self.scale is None:
            return stored
        if self.bits == 8:
            return b.dequantize(stored, self.scale, constant(0, np.int8))
        return b.dequantize(unpack_fields(b, stored, 4), self.scale, constant(_NIBBLE_ZERO, np.uint8))


def choose_storage(
    b: Context, letter: str, mode: str, scale: Value | None, bits: int, past: Value | None, fresh: Value
) -> Storage:
    """`letter` is "k" or "v", as in the names of the operator's inputs and attributes."""
    if past is not None and b.kind(past).name.startswith("float8"):
        b.unsupported(f"a cache of {b.kind(past).name} is not supported: export the model with one of int8")
    if b.choice(f"{letter}_quant_type", mode, ("NONE", "PER_TENSOR", "PER_CHANNEL")) == "NONE":
        return Storage()
    if scale is None:
        b.fail(f"{letter}_quant_type {mode} needs the input {letter}_scale")
    if bits not in (4, 8):
        b.fail(f"kv_cache_bit_width must be 4 or 8 for a quantised cache, got {bits}")
    _, heads, _, depth = fresh.shape
    return Storage(b.reshape(scale, () if mode == "PER_TENSOR" else (1, heads, 1, depth)), bits)
