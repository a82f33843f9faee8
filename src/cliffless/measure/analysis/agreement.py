"""Tells whether two sides computed the same outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cliffless.measure.inputs.feeds import Array

_FLOAT_TOLERANCE = 1e-3
_BYTE_TOLERANCE = 2
_LEAST_SCALE = 0.01  # an output of nearly nothing is not held to its own rounding errors


@dataclass
class Agreement:
    """Whether the outputs agree. `difference` is the largest, over its output's largest magnitude."""

    agree: bool | None
    detail: str
    difference: float | None = None


def check_outputs(old: Sequence[Array], new: Sequence[Array]) -> Agreement:
    """Compare outputs in order. Floats agree within 0.1% of the largest magnitude, and bytes within two steps."""
    if not old or not new:
        return Agreement(None, "not checked: an engine returns none")
    if len(old) != len(new):
        return Agreement(False, f"differ: there are {len(old)} on the old side and {len(new)} on the new")
    agree = True
    worst = 0.0
    for index, (before, after) in enumerate(zip(old, new)):
        if before.shape != after.shape:
            return Agreement(False, f"differ: output {index} has the shapes {before.shape} and {after.shape}")
        expected = before.astype(np.float64)
        actual = after.astype(np.float64)
        finite = np.isfinite(expected) & np.isfinite(actual)
        if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
            return Agreement(False, f"differ: output {index} has infinities or NaNs in other places")
        gap = float(np.abs(expected[finite] - actual[finite]).max(initial=0))
        scale = float(np.abs(expected[finite]).max(initial=_LEAST_SCALE))
        agree = agree and gap <= _tolerance(before, scale)
        worst = max(worst, gap / scale)
    detail = f"{'agree' if agree else 'differ'}: the largest difference is {worst:.1e} of the largest value"
    return Agreement(agree, detail if worst else "agree exactly", worst)


def _tolerance(output: Array, scale: float) -> float:
    if output.dtype.kind == "f":
        return _FLOAT_TOLERANCE * scale
    return _BYTE_TOLERANCE if output.dtype.name.endswith("int8") else 0
