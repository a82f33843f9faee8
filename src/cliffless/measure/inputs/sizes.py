"""Makes other sizes of a model's inputs, for the probes that change size."""

import itertools
import math
import random
from collections.abc import Sequence

import numpy as np

from cliffless.measure.inputs.feeds import Feed, InputSpec

_MOST_SIZES, _MOST_BYTES = 120, 2**28
_IMAGE_STEP, _SMALLEST_SIDE, _LARGEST_SIDE = 32, 64, 384


def other_sizes(specs: Sequence[InputSpec], base: Feed) -> list[Feed]:
    """Return feeds of many sizes near `base`: the largest, then the rest shuffled. Static inputs give none."""
    groups = _free_axes(specs, base)[:2]
    ladders = [_ladder(base[name].shape, axis) for name, axis in (group[0] for group in groups)]
    largest, *rest = itertools.product(*ladders)
    random.Random(0).shuffle(rest)
    feeds, spent = [], 0
    for sizes in [largest, *rest][:_MOST_SIZES] if groups else []:
        shapes = {name: list(array.shape) for name, array in base.items()}
        for group, size in zip(groups, sizes):
            for name, axis in group:
                shapes[name][axis] = size
        feeds.append({name: np.resize(base[name], shape) for name, shape in shapes.items()})
        spent += sum(array.nbytes for array in feeds[-1].values())
        if spent > _MOST_BYTES and len(feeds) > 5:
            break
    return feeds


def _free_axes(specs: Sequence[InputSpec], base: Feed) -> list[list[tuple[str, int]]]:
    """Group the free axes that must change together. The batch changes only if nothing else can."""
    groups: dict[object, list[tuple[str, int]]] = {}
    for spec in specs:
        rank = base[spec.name].ndim
        declared = spec.shape or (None,) * rank
        for axis in range(2 if rank == 4 else 0, rank) if spec.shape is None else spec.free_axes:
            label = declared[axis]
            # One name on two axes of an input, such as height and width, does not tie them.
            key = (label, declared[:axis].count(label)) if isinstance(label, str) and label != "?" else (rank, axis)
            groups.setdefault(key, []).append((spec.name, axis))
    inner = [group for group in groups.values() if all(axis and base[name].shape[axis] > 1 for name, axis in group)]
    return inner or list(groups.values())


def _ladder(shape: Sequence[int], axis: int) -> list[int]:
    """Return sizes for one axis, largest first, in steps that strided networks accept."""
    size = max(shape[axis], 1)
    if len(shape) == 4 and axis and size >= _SMALLEST_SIDE:
        top = size + max(math.ceil((_LARGEST_SIDE - size) / _IMAGE_STEP), 0) * _IMAGE_STEP
        return list(range(top, _SMALLEST_SIDE - 1, -_IMAGE_STEP))
    step = max(size // 64 * 4, 8) if size >= 16 else 1
    smaller = list(range(size, size // 4, -step))
    return [size + step * count for count in range(8 - len(smaller), 0, -1)] + smaller
