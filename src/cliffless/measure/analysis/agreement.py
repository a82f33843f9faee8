"""Tells whether two sides computed the same outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cliffless.measure.inputs.specs import Array

FLOAT_TOLERANCE = 1e-3
_BYTE_TOLERANCE = 2
_SHOWN_CHARACTERS = 40
_LEAST_SCALE = 0.01  # an output of nearly nothing is not held to its own rounding errors


@dataclass
class Agreement:
    """Whether the outputs agree. `difference` is the largest, over its output's largest magnitude."""

    agree: bool | None
    detail: str
    difference: float | None = None


def check_outputs(
    old: Sequence[Array], new: Sequence[Array], names: Sequence[str] = (), tolerance: float = FLOAT_TOLERANCE
) -> Agreement:
    """Compare outputs in order. `tolerance` is a share of the largest magnitude.

    Bytes may be two steps apart. Wider integers and strings must be equal.
    """
    if not old or not new:
        return Agreement(None, "not checked: an engine returns none")
    if len(old) != len(new):
        return Agreement(False, f"differ: there are {len(old)} on the old side and {len(new)} on the new")
    if len(names) != len(old):  # a sequence counts as several outputs
        names = [f"output {index}" for index in range(len(old))]
    worst = 0.0
    differing: dict[str, float] = {}
    for name, before, after in zip(names, old, new):
        if before.shape != after.shape:
            return Agreement(False, f"differ: {name} has the shapes {before.shape} and {after.shape}")
        if "U" in (before.dtype.kind, after.dtype.kind):
            if unequal := _unequal_strings(before, after):
                return Agreement(False, f"differ: {name} {unequal}")
            continue
        expected = before.astype(np.float64)
        actual = after.astype(np.float64)
        finite = np.isfinite(expected) & np.isfinite(actual)
        if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
            return Agreement(False, f"differ: {name} has infinities or NaNs in other places")
        gap = float(np.abs(expected[finite] - actual[finite]).max(initial=0))
        scale = float(np.abs(expected[finite]).max(initial=_LEAST_SCALE))
        worst = max(worst, gap / scale)
        if gap > _allowed_gap(before, tolerance * scale):
            differing[name] = max(gap / scale, differing.get(name, 0))
    if differing:
        return Agreement(False, _difference(differing), worst)
    detail = f"agree: the largest difference is {worst:.1e} of the largest value"
    return Agreement(True, detail if worst else "agree exactly", worst)


def _unequal_strings(before: Array, after: Array) -> str:
    if before.dtype.kind != after.dtype.kind:
        return "has strings on one side and numbers on the other"
    places = np.flatnonzero(before != after)
    if not places.size:
        return ""
    old, new = (str(array.flat[places[0]])[:_SHOWN_CHARACTERS] for array in (before, after))
    return f"has other strings in {places.size} of {before.size} places, first {old!r} and {new!r}"


def _difference(differing: dict[str, float]) -> str:
    name = max(differing, key=lambda name: differing[name])
    others = f"; {len(differing) - 1} more differ by less" if len(differing) > 1 else ""
    return f"differ: in {name}, the largest difference is {differing[name]:.1e} of the largest value{others}"


def _allowed_gap(output: Array, for_floats: float) -> float:
    if output.dtype.kind == "f":
        return for_floats
    return max(_BYTE_TOLERANCE, for_floats) if output.dtype.name.endswith("int8") else 0
