"""A tensor's type, its constant elements and its quantisation."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from cliffless.errors import ModelError, UnsupportedError
from cliffless.formats.tflite import ggml
from cliffless.formats.tflite.schema import Tensor
from cliffless.graph.formula import FLOAT32, INT64, Array, DType

COMPLEX: DType = np.dtype(np.uint64)  # the bits of a complex64, so that it can be moved like any other element
NATIVE = ("bool", "float32", "float64", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
_STORAGE: dict[str, DType] = {name: np.dtype(name) for name in NATIVE} | {
    "float16": FLOAT32,
    "bfloat16": FLOAT32,
    "complex64": COMPLEX,
    "resource": INT64,  # a stand-in, since the importer knows which variable a handle names
    "int2": np.dtype(np.int8),
    "int4": np.dtype(np.int8),
    "uint4": np.dtype(np.uint8),
    **dict.fromkeys(ggml.LAYOUTS, FLOAT32),
}
_BITS = {"float16": 16, "bfloat16": 16, "int2": 2, "int4": 4, "uint4": 4}
_SPARSE_INDEX_TYPES = {1: "<i4", 2: "<u2", 3: "u1"}
_MOST_DENSIFIED = 2**26  # elements


class Quantization(NamedTuple):
    scales: Array
    zeros: Array
    axis: int


def storage(tensor: Tensor) -> DType:
    """The type in which the graph holds the tensor."""
    if tensor.type not in _STORAGE:
        raise UnsupportedError(f"tensor {tensor.label!r} has type {tensor.type}, which is not supported")
    return _STORAGE[tensor.type]


def port_type(tensor: Tensor) -> DType:
    if tensor.type not in (*NATIVE, "float16"):
        raise UnsupportedError(f"input or output {tensor.label!r} has type {tensor.type}, which is not supported")
    return np.dtype(tensor.type)


def declared_quantization(tensor: Tensor) -> Quantization:
    table = tensor.quantization
    return Quantization(table.array(2, "<f4"), table.array(3, "<i8"), table.number(6, "i"))


def integer_range(tensor: Tensor) -> tuple[int, int]:
    """The least and the greatest element of an integer type, which may be narrower than its storage."""
    dtype = storage(tensor)
    bits = _BITS.get(tensor.type, 8 * dtype.itemsize)
    return (0, 2**bits - 1) if dtype.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def quantization(tensor: Tensor, most_bytes: int = 2) -> Quantization | None:
    """How a tensor of narrow integers stands for real numbers, if it does.

    Wider ones are plain integers to most operators, whatever scale they have.
    """
    dtype, (scales, zeros, axis) = storage(tensor), declared_quantization(tensor)
    if tensor.quantization.number(4, "B"):
        raise UnsupportedError(
            f"tensor {tensor.label!r} is quantised by blocks or a custom scheme, which is not supported"
        )
    if dtype.kind not in "iu" or dtype.itemsize > most_bytes or not scales.any():
        return None
    limits = np.iinfo(dtype)
    zeros = zeros if zeros.size else np.zeros(1, dtype)
    if not (np.isfinite(scales).all() and scales.min() >= 0 and limits.min <= zeros.min() <= zeros.max() <= limits.max):
        raise ModelError(f"tensor {tensor.label!r} has a scale or a zero point that is out of range")
    along_axis = 0 <= axis < len(tensor.shape) and tensor.shape[axis] == scales.size
    if zeros.size not in (1, scales.size) or (scales.size > 1 and not along_axis):
        raise ModelError(
            f"tensor {tensor.label!r} of shape {list(tensor.shape)} has {scales.size} scales"
            f" and {zeros.size} zero points for axis {axis}"
        )
    return Quantization(scales, (zeros[:1] if (zeros == zeros[0]).all() else zeros).astype(dtype), axis)


def blank(tensor: Tensor) -> Array:
    """What a variable starts from: zeros, as they are stored."""
    if min(tensor.shape, default=0) < 0 or math.prod(size or 1 for size in tensor.shape) > _MOST_DENSIFIED:
        raise ModelError(f"variable {tensor.label!r} of shape {list(tensor.shape)} is past the limit of 2^26 elements")
    found = quantization(tensor)
    return np.full(tensor.shape, found.zeros[0] if found else 0, storage(tensor))


def elements(tensor: Tensor) -> Array | None:
    """The tensor's elements, if the file holds them."""
    if tensor.is_external:
        raise UnsupportedError(
            f"tensor {tensor.label!r} lies in another file: convert the model with its weights inside"
        )
    if tensor.is_compressed:
        raise UnsupportedError(f"tensor {tensor.label!r} has HUFFMAN compression: convert the model without it")
    if not tensor.content.size and not tensor.sparsity and 0 not in tensor.shape:
        return None
    if min(tensor.shape, default=0) < 0 or math.prod(size or 1 for size in tensor.shape) > 2**48:
        raise ModelError(f"constant {tensor.label!r} has the impossible shape {list(tensor.shape)}")
    if tensor.type in ggml.LAYOUTS:
        return ggml.widened(tensor)
    if not tensor.sparsity:
        return _decoded(tensor, math.prod(tensor.shape)).reshape(tensor.shape)
    try:
        return _densified(tensor)
    except (ValueError, LookupError) as error:
        raise ModelError(f"sparse tensor {tensor.label!r} of shape {list(tensor.shape)} is damaged: {error}") from error


def _decoded(tensor: Tensor, count: int) -> Array:
    dtype, content = storage(tensor), tensor.content
    bits = _BITS.get(tensor.type, 8 * dtype.itemsize)
    if content.size < (needed := -(-count * bits // 8)):
        kind = f"{tensor.type}{list(tensor.shape)}"
        raise ModelError(f"constant {tensor.label!r} of {kind} needs {needed} bytes, but has {content.size}")
    content = content[:needed]
    if bits < 8:  # the lowest bits come first; shifting a field to the top and back extends its sign
        raised = content[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        return np.asarray(raised.view(dtype).reshape(-1)[:count] >> (8 - bits))
    if tensor.type == "bfloat16":
        return (content.view("<u2").astype(np.uint32) << 16).view(dtype)
    if tensor.type == "float16":
        return content.view("<f2").astype(dtype)
    return content.astype(dtype) if tensor.type == "bool" else content.view(dtype)


def _densified(tensor: Tensor) -> Array:
    """Levels are the axes and then the axes of blocks, in a traversal order. Each is dense, or lists its indices."""
    table, rank = tensor.sparsity, len(tensor.shape)
    order = table.integers(0)
    blocked = table.integers(1)
    levels = table.tables(2)
    if sorted(order) != list(range(rank + len(blocked))) or len(levels) != len(order) or not rank:
        raise ValueError(f"{list(order)} is not an order of its axes and blocks")
    if math.prod(tensor.shape) > _MOST_DENSIFIED:
        raise ValueError(f"it is past the limit of {_MOST_DENSIFIED} elements")
    count, places = 1, dict[int, Array]()
    for axis, level in zip(order, levels):
        if level.number(0, "b"):
            starts, indices = (
                level.table(slot + 1).array(0, _SPARSE_INDEX_TYPES[level.number(slot, "B")]).astype(np.int64)
                for slot in (2, 4)
            )
            lengths = np.diff(starts)
            if lengths.size != count or starts[0] != 0 or starts[-1] != indices.size or lengths.min(initial=0) < 0:
                raise ValueError("its segments do not match its indices")
        else:
            if not 0 <= (size := level.number(1, "i")) * max(count, 1) <= math.prod(tensor.shape):
                raise ValueError(f"a level has {size} entries")
            lengths, indices = np.full(count, size), np.tile(np.arange(size), count)
        count, places = (
            indices.size,
            {key: np.repeat(place, lengths) for key, place in places.items()} | {axis: indices},
        )
    for block, axis in enumerate(blocked, rank):
        places[axis] = places[axis] * levels[order.index(block)].number(1, "i") + places[block]
    dense = np.zeros(tensor.shape, storage(tensor))
    dense.flat[np.ravel_multi_index([places[axis] for axis in range(rank)], tensor.shape)] = _decoded(tensor, count)
    return dense
