"""Matches class names to a model's scores, and finds the best classes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cliffless.cli.labels import LIST_KEYS, NAME_HEADINGS, Labels, plain_word
from cliffless.errors import InputError
from cliffless.measure.inputs.specs import Array

_BACKGROUNDS = ("background", "bg", "dummy")
_IMAGENET_CLASSES = 1000


class Ranking(NamedTuple):
    best: list[list[tuple[str, float]]]  # names and scores, for each item of the batch
    assumption: str  # what had to be assumed for the names to fit, if anything


def top_classes(outputs: Sequence[Array], labels: Labels, count: int = 5) -> Ranking:
    """Ranks the first output that has a score for each name, or else one that has one more or one less."""
    scored = [(output, _class_count(output)) for output in outputs if _class_count(output)]
    listed = _length(labels.names)
    for wanted in listed, _length(labels.with_blank_lines or labels.names), listed + 1, listed - 1:
        for output, classes in scored:
            if classes == wanted:
                names, assumption = _fitted(labels, classes)
                rows = output.reshape(-1, classes).astype(float)
                return Ranking([_best(row, names, count) for row in rows], assumption)
    counts = " or ".join(str(classes) for _, classes in scored) or "no"
    raise InputError(f"{labels.file} names {listed} classes, but the model gives {counts} scores")


def _class_count(output: Array) -> int:
    long_axes = [size for size in output.shape if size != 1]
    return long_axes[-1] if long_axes and output.dtype.kind in "fiu" else 0


def _length(names: dict[int, str]) -> int:
    return max(names) + 1


def _best(scores: Array, names: dict[int, str], count: int) -> list[tuple[str, float]]:
    order = np.argsort(-scores, kind="stable")[:count].tolist()
    return [(names.get(index) or f"(class {index})", scores[index]) for index in order]


def _is_background(name: str) -> bool:
    return plain_word(name) in _BACKGROUNDS


def _fitted(labels: Labels, classes: int) -> tuple[dict[int, str], str]:
    """The name of each score, and what that assumes.

    Models and lists each come with and without a first class for the background. A lost or a stray line also makes
    the counts differ by one, and then every name would be its neighbour's.
    """
    names, listed = labels.names, _length(labels.names)
    if listed == classes:
        return names, _doubt(labels)
    mismatch = f"{labels.file} names {listed} classes, and the model gives {classes} scores"
    if labels.with_blank_lines and _length(labels.with_blank_lines) == classes:
        return labels.with_blank_lines, f"{mismatch}. Each blank line is taken for a class without a name."
    return _with_background(names, mismatch) if listed < classes else _without_background(names, mismatch)


def _doubt(labels: Labels) -> str:
    """Counts may also agree because a line too many at the start makes up for one that is lost."""
    first = labels.names.get(0, "")
    if plain_word(first) in (*NAME_HEADINGS, *LIST_KEYS):
        return f"{first!r} in {labels.file} is taken for class 0. If it is a header, a line is missing."
    if _is_background(first) and _length(labels.names) == _IMAGENET_CLASSES:
        return (
            f"{first!r} in {labels.file} is taken for class 0, which leaves 999 others."
            " If they are ImageNet's 1000, a line is missing and these names are wrong."
        )
    return ""


def _with_background(names: dict[int, str], mismatch: str) -> tuple[dict[int, str], str]:
    if background := next(filter(_is_background, names.values()), None):
        raise InputError(f"{mismatch}. It lists {background!r} already, so a line is missing")
    if _length(names) == _IMAGENET_CLASSES - 1:
        raise InputError(
            f"{mismatch}. ImageNet has 1000 without a background, so a line seems to be missing."
            " If the model's class 0 is a background, add it to the file"
        )
    shifted = {0: "background"} | {position + 1: name for position, name in names.items()}
    return shifted, f"{mismatch}. Class 0 is taken for a background. If a line is missing, these names are wrong."


def _without_background(names: dict[int, str], mismatch: str) -> tuple[dict[int, str], str]:
    first, last = names.get(0, ""), names[max(names)]
    if _is_background(last) and not _is_background(first):
        return names, f"{mismatch}. The last, {last!r}, is left out."
    shifted = {position - 1: name for position, name in names.items()}
    if _is_background(first):
        return shifted, f"{mismatch}. The first, {first!r}, is left out."
    return shifted, (
        f"{mismatch}. The first, {first!r}, is taken for a background or a header, and left out."
        " If it is a class, these names are wrong."
    )
