"""Makes other sizes of a model's inputs, for the probes that change size."""

import itertools
import math
import random
from collections.abc import Sequence

import numpy as np

from cliffless.measure.inputs.axes import InputAxes, shape_of
from cliffless.measure.inputs.made_up import ValueMaker, follows_sizes
from cliffless.measure.inputs.specs import Feed, InputSpec

_FEWEST_SIZES, _MOST_SIZES = 6, 120
_MOST_BYTES = 2**28
_IMAGE_STEP = 32
_SMALLEST_SIDE, _LARGEST_SIDE = 64, 384

_TiedAxes = list[tuple[str, int]]
"""Axes that must have one size, each as an input's name and an index."""


def other_sizes(specs: Sequence[InputSpec], base: Feed) -> list[Feed]:
    """Return feeds of many sizes near `base`: the largest, then the rest shuffled. Static inputs give none."""
    groups = _tied_axes(specs, base)[:2]
    if not groups:
        return []
    choices = [_sizes_of_axis(base[name].shape, axis) for (name, axis), *_ in groups]
    largest, *rest = itertools.product(*choices)
    random.Random(0).shuffle(rest)
    feeds = []
    total_bytes = 0
    for sizes in [largest, *rest][:_MOST_SIZES]:
        feed = _resized(specs, base, groups, sizes)
        feeds.append(feed)
        total_bytes += sum(array.nbytes for array in feed.values())
        if total_bytes > _MOST_BYTES and len(feeds) >= _FEWEST_SIZES:
            break
    return feeds


def _resized(specs: Sequence[InputSpec], base: Feed, groups: Sequence[_TiedAxes], sizes: Sequence[int]) -> Feed:
    shapes = {name: list(array.shape) for name, array in base.items()}
    for group, size in zip(groups, sizes):
        for name, axis in group:
            shapes[name][axis] = size
    free = InputAxes(specs)
    own = [(spec, axis) for spec in specs for axis in spec.free_axes if not free.is_sum(spec.label(axis))]
    settled = free.settle({spec.place(axis): shapes[spec.name][axis] for spec, axis in own}, {}, {})
    maker = ValueMaker(specs, settled, seed=0)
    feed = {}
    for spec in specs:
        shape = tuple(shapes[spec.name]) if spec.shape is None else shape_of(spec, settled)
        feed[spec.name] = maker.make(spec, shape) if follows_sizes(spec) else np.resize(base[spec.name], shape)
    return feed


def _tied_axes(specs: Sequence[InputSpec], base: Feed) -> list[_TiedAxes]:
    """Group the free axes that must change together. The batch changes only if nothing else can."""
    groups: dict[object, _TiedAxes] = {}
    free = InputAxes(specs)
    for spec in specs:
        rank = base[spec.name].ndim
        declared = spec.shape or (None,) * rank
        for axis in _changeable_axes(spec, rank):
            if free.is_sum(spec.label(axis)):  # it follows from the others
                continue
            label = declared[axis]
            is_named = isinstance(label, str) and label != "?"
            # One name on two axes of an input, such as height and width, does not tie them.
            key = (label, declared[:axis].count(label)) if is_named else (rank, axis)
            groups.setdefault(key, []).append((spec.name, axis))
    inner = [group for group in groups.values() if all(axis and base[name].shape[axis] > 1 for name, axis in group)]
    return inner or list(groups.values())


def _changeable_axes(spec: InputSpec, rank: int) -> Sequence[int]:
    if spec.shape is not None:
        return spec.free_axes
    return (2, 3) if rank == 4 else range(rank)  # four axes are taken for an image, whose channels are fixed


def _sizes_of_axis(shape: Sequence[int], axis: int) -> list[int]:
    """Return sizes for one axis, largest first, in steps that strided networks accept."""
    size = max(shape[axis], 1)
    is_image_side = len(shape) == 4 and axis > 0 and size >= _SMALLEST_SIDE
    if is_image_side:
        steps_up = max(math.ceil((_LARGEST_SIDE - size) / _IMAGE_STEP), 0)
        return list(range(size + steps_up * _IMAGE_STEP, _SMALLEST_SIDE - 1, -_IMAGE_STEP))
    step = max(size // 64 * 4, 8) if size >= 16 else 1
    smaller = list(range(size, size // 4, -step))
    larger = [size + step * count for count in range(8 - len(smaller), 0, -1)]  # enough to make eight in all
    return larger + smaller
