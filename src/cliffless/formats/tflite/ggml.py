"""Circle's GGML weight types: blocks of 32 integers along the last axis, each with a float16 scale."""

from __future__ import annotations

import math

import numpy as np

from cliffless.errors import ModelError
from cliffless.formats.tflite.schema import Tensor
from cliffless.graph.formula import Array
from cliffless.graph.stored import Coding, StoredMatrix, pack_codes

_BLOCK = 32
LAYOUTS = {
    "ggml_q4_0": np.dtype([("scale", "<f2"), ("nibbles", "u1", _BLOCK // 2)]),
    "ggml_q4_1": np.dtype([("scale", "<f2"), ("minimum", "<f2"), ("nibbles", "u1", _BLOCK // 2)]),
    "ggml_q8_0": np.dtype([("scale", "<f2"), ("codes", "i1", _BLOCK)]),
    "ggml_q8_1": np.dtype([("scale", "<f2"), ("sum", "<f2"), ("codes", "i1", _BLOCK)]),
}


def stored_matrix(tensor: Tensor) -> StoredMatrix | None:
    """A matrix that kernels can read at its own width. The minimum of Q4_1 is no exact zero point."""
    if tensor.type not in LAYOUTS or tensor.type == "ggml_q4_1" or len(tensor.shape) != 2 or min(tensor.shape) < 1:
        return None
    if not tensor.content.size or tensor.is_external or tensor.is_compressed:
        return None
    rows, columns = tensor.shape
    blocks = _blocks(tensor)
    bits = 4 if tensor.type == "ggml_q4_0" else 8
    codes = pack_codes(_codes(blocks).reshape(rows, columns), bits)
    return StoredMatrix(Coding("signed", bits, _BLOCK), (rows, columns), codes, blocks["scale"].reshape(rows, -1))


def _codes(blocks: Array) -> Array:
    """int8, with the zero point of Q4_0 taken off."""
    fields = blocks.dtype.names or ()
    if "codes" in fields:
        return blocks["codes"]
    # The low nibbles are a block's first half, and the high ones its second.
    codes = np.concatenate([blocks["nibbles"] & 15, blocks["nibbles"] >> 4], 1).view(np.int8)
    return codes if "minimum" in fields else codes - np.int8(8)


def widened(tensor: Tensor) -> Array:
    """The real numbers that a constant of one of these types stands for."""
    blocks = _blocks(tensor)
    with np.errstate(invalid="ignore"):  # a scale may be infinite
        values: Array = _codes(blocks) * blocks["scale"].astype(np.float32)[:, None]
        if tensor.type == "ggml_q4_1":
            values += blocks["minimum"][:, None]
    return values.reshape(tensor.shape)


def _blocks(tensor: Tensor) -> Array:
    layout = LAYOUTS[tensor.type]
    kind = f"constant {tensor.label!r} of {tensor.type}{list(tensor.shape)}"
    if tensor.sparsity or not tensor.shape or tensor.shape[-1] % _BLOCK:
        raise ModelError(f"{kind} must be dense, with rows that are whole blocks of {_BLOCK}")
    needed = math.prod(tensor.shape) // _BLOCK * layout.itemsize
    if tensor.content.size != needed:
        raise ModelError(f"{kind} needs {needed} bytes, but has {tensor.content.size}")
    return tensor.content.view(layout)
