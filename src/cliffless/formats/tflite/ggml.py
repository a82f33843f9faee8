"""Circle's GGML weight types: blocks of 32 integers along the last axis, each with a float16 scale."""

from __future__ import annotations

import math

import numpy as np

from cliffless.errors import ModelError
from cliffless.formats.tflite.schema import Tensor
from cliffless.graph.formula import Array

_BLOCK = 32
LAYOUTS = {
    "ggml_q4_0": np.dtype([("scale", "<f2"), ("nibbles", "u1", _BLOCK // 2)]),
    "ggml_q4_1": np.dtype([("scale", "<f2"), ("minimum", "<f2"), ("nibbles", "u1", _BLOCK // 2)]),
    "ggml_q8_0": np.dtype([("scale", "<f2"), ("codes", "i1", _BLOCK)]),
    "ggml_q8_1": np.dtype([("scale", "<f2"), ("sum", "<f2"), ("codes", "i1", _BLOCK)]),
}


def widened(tensor: Tensor) -> Array:
    """The real numbers that a constant of one of these types stands for."""
    blocks = _blocks(tensor)
    if tensor.type.startswith("ggml_q4"):  # the low nibbles are a block's first half, and the high ones its second
        codes = np.concatenate([blocks["nibbles"] & 15, blocks["nibbles"] >> 4], 1).view(np.int8)
    else:
        codes = blocks["codes"]
    if tensor.type == "ggml_q4_0":
        codes = codes - np.int8(8)
    with np.errstate(invalid="ignore"):  # a scale may be infinite
        values: Array = codes * blocks["scale"].astype(np.float32)[:, None]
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
