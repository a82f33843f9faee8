"""Importing this module registers every algorithm."""

import cliffless.kernels.accumulation
import cliffless.kernels.attention
import cliffless.kernels.banded
import cliffless.kernels.depthwise
import cliffless.kernels.direct
import cliffless.kernels.elementwise
import cliffless.kernels.few_rows
import cliffless.kernels.indexing
import cliffless.kernels.matmul
import cliffless.kernels.normalization
import cliffless.kernels.pooling
import cliffless.kernels.ranking
import cliffless.kernels.reductions
import cliffless.kernels.winograd  # noqa: F401
from cliffless.kernels.task import ALGORITHMS

__all__ = ["ALGORITHMS"]
