"""A step that only programs stored by earlier builds call, since kernels now do its work."""

from __future__ import annotations

import numpy as np

from cliffless.runtime.program import Array


def non_zero(x: Array) -> Array:
    return np.argwhere(x).T.astype(np.int64)
