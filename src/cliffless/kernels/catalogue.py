"""Importing this module registers every algorithm."""

from cliffless.kernels import depthwise, direct, elementwise, indexing, matmul, normalization, pooling, reductions
from cliffless.kernels.task import ALGORITHMS

__all__ = [
    "ALGORITHMS",
    "depthwise",
    "direct",
    "elementwise",
    "indexing",
    "matmul",
    "normalization",
    "pooling",
    "reductions",
]
