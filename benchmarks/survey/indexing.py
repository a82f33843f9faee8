"""Operators that move elements as indices or masks say."""

import numpy as np

from benchmarks.survey.cases import family


@family
def gather(case):
    data, shape = case.tensor(3, 5e5)
    axis = case.pick(0, 1, 2)
    count = max(round(shape[axis] ** case.pick(0, 0.5, 1, 1)), 1) * case.pick(1, 2)
    indices = case.random.integers(0, shape[axis], count).astype(case.pick(np.int32, np.int64))
    case.op("Gather", data, case.input(indices), axis=axis)


@family
def by_element(case):
    data, shape = case.tensor(3, 3e5)
    axis = case.pick(0, 1, 2)
    kept = [max(size // case.pick(1, 4), 1) if each == axis else size for each, size in enumerate(shape)]
    indices = case.input(case.random.integers(0, shape[axis], kept))
    if case.pick(0, 1):
        case.op("GatherElements", data, indices, axis=axis)
    else:
        dtype = case.feed[data].dtype
        reduction = case.pick("none", "add", "max") if dtype != np.float16 else "none"
        updates = case.input(case.noise(*kept, dtype=dtype))
        case.op("ScatterElements", data, indices, updates, axis=axis, reduction=reduction)


@family
def by_coordinates(case):
    data, shape = case.tensor(3, 3e5)
    depth = case.pick(1, 2, 3)
    places = int(np.prod(shape[:depth]))
    count = max(round(places ** case.pick(0.5, 0.9, 1)), 1)
    coordinates = np.stack(np.unravel_index(case.random.permutation(places)[:count], shape[:depth]), axis=-1)
    indices = case.input(coordinates, fixed=[1])
    if case.pick(0, 1):
        case.op("GatherND", data, indices)
    else:
        updates = case.input(case.noise(count, *shape[depth:], dtype=case.feed[data].dtype))
        case.op("ScatterND", data, indices, updates)


@family
def by_mask(case):
    shape, axis, share = case.axes(3, 3e5), case.pick(0, 1, 2), case.pick(0.01, 0.5, 0.99)
    if case.pick(0, 1):
        case.op("NonZero", case.input((case.random.random(shape) < share).astype(case.pick(np.bool_, np.float32))))
    else:
        mask = case.random.random(shape[axis]) < share
        case.op("Compress", case.input(case.noise(*shape)), case.input(mask), axis=axis)
    case.note(f"{share} set")


@family
def reversed_sequences(case):
    data, shape = case.tensor(3, 3e5)
    time_axis = case.pick(0, 1)
    lengths = case.input(case.random.integers(1, shape[time_axis] + 1, shape[1 - time_axis]))
    case.op("ReverseSequence", data, lengths, time_axis=time_axis, batch_axis=1 - time_axis)
