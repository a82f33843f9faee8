"""Stored matrices whose products with small integers are exact in any order."""

import math

import numpy as np

from cliffless.cpu.passes.stored import use_stored_weights
from cliffless.graph.stored import StoredMatrix, pack_codes

LEVELS = tuple(float(level) for level in (0, 1, -2, 3, 5, -7, 8, 11, -1, 2, -3, 4, -5, 6, -9, 13))


def stored(coding, shape, zeros=None, scales=np.float32):
    """`zeros` is the type of each block's own zero point. Without it they share the one in the middle."""
    random = np.random.default_rng(shape)
    if coding.is_float:
        numbers = random.integers(-9, 10, shape).astype(np.float16 if str(coding) == "float16" else np.float32)
        return StoredMatrix(
            coding, shape, (numbers.view("u2")[:, 1::2] if coding.code == "bfloat" else numbers).copy().view("u1")
        )
    per_block = [math.ceil(size / coding.block) if axis == coding.axis else size for axis, size in enumerate(shape)]
    codes = pack_codes(random.integers(0, 2**coding.bits, shape, np.uint8), coding.bits)
    low = -(2 ** (coding.bits - 1)) if coding.code == "signed" else 0
    points = np.full((1, 1), 2 ** (coding.bits - 1) if coding.code == "unsigned" else 0, np.uint8)
    if zeros:
        points = random.integers(low, low + 2**coding.bits, per_block).astype(zeros)
    return StoredMatrix(coding, shape, codes, random.choice([-1, 0.5, 1], per_block).astype(scales), points)


def with_stored_weights(builder, output):
    """The builder goes on from the graph that the pass makes. Gives the new `output`."""
    graph = use_stored_weights(builder.finish([], [output]))
    builder.nodes = list(graph.nodes)
    return graph.outputs[0]
