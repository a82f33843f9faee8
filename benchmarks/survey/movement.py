"""Operators that move elements by a fixed rule."""

import numpy as np

from benchmarks.survey.cases import family

_END = 2**40


@family
def image_layout(case):
    channels = case.pick(1, 2, 3, 4, 5, 8, 12, 21, 64, 255)
    batch, *sides = case.axes(3, case.pick(3e4, 1e6) / channels)
    dtype = case.any_width()
    if case.pick(0, 1):
        case.op("Transpose", case.input(case.noise(batch, channels, *sides, dtype=dtype), [1]), perm=[0, 2, 3, 1])
    else:
        case.op("Transpose", case.input(case.noise(batch, *sides, channels, dtype=dtype), [3]), perm=[0, 3, 1, 2])


@family
def permutation(case):
    rank = case.pick(2, 4, 4, 5, 6)
    data, _ = case.tensor(rank, 5e5)
    case.op("Transpose", data, perm=case.random.permutation(rank).tolist())


@family
def repetition(case):
    shape = case.axes(3, 5e5)
    dtype = case.any_width()
    if case.pick(0, 1):
        data = case.input(case.noise(*case.stretched(shape), dtype=dtype))
        case.op("Expand", data, case.constant(shape))
    else:
        repeats = [min(case.pick(1, 1, 2, 3, 50), size) for size in shape]
        data = case.input(case.noise(*np.floor_divide(shape, repeats), dtype=case.pick(np.float32, np.uint8, np.int64)))
        case.op("Tile", data, case.constant(repeats))
        case.note(f"{repeats} times")


@family
def padding(case):
    shape = case.axes(3, 5e5)
    data = case.input(case.noise(*shape, dtype=case.pick(np.float32, np.float32, np.uint8, np.int64)))
    widths = [min(case.pick(0, 1, 3, 40), size - 1) for size in shape]
    case.op("Pad", data, case.constant(widths * 2), mode=case.pick("constant", "reflect", "wrap", "edge"))
    case.note(f"by {widths}")


@family
def pieces(case):
    shape = case.axes(3, 5e5)
    axis, count, dtype = case.pick(0, 1, 2, 2), case.pick(2, 3, 8), case.any_width()
    shape[axis] = -(-shape[axis] // count)
    if case.pick(0, 1):
        case.op("Concat", *(case.input(case.noise(*shape, dtype=dtype)) for _ in range(count)), axis=axis)
    else:
        shape[axis] *= count
        case.op("Split", case.input(case.noise(*shape, dtype=dtype)), outputs=count, num_outputs=count, axis=axis)


@family
def stepped_slice(case):
    data, _ = case.tensor(3, 1e6)
    steps = [case.pick(1, 1, -1, -1, 2, -2, 3, 7) for _ in range(3)]
    starts = [case.pick(0, 1) if step > 0 else -1 for step in steps]
    ends = [_END if step > 0 else -_END for step in steps]
    case.op("Slice", data, *map(case.constant, (starts, ends, [0, 1, 2], steps)))
    case.note(f"steps {steps}")


@family
def pixel_shuffle(case):
    side, channels = case.pick(2, 2, 3, 4), case.pick(1, 3, 16)
    batch, *sides = case.axes(3, 5e5 / (channels * side**2))
    if case.pick(0, 1):
        image = case.input(case.noise(batch, channels * side**2, *sides), fixed=[1])
        case.op("DepthToSpace", image, blocksize=side, mode=case.pick("DCR", "CRD"))
    else:
        image = case.input(case.noise(batch, channels, *np.multiply(sides, side)), fixed=[1])
        case.op("SpaceToDepth", image, blocksize=side)


@family
def columns_to_image(case):
    channels, side, stride = case.pick(1, 16), case.pick(2, 3), case.pick(1, 2)
    batch, *positions = case.axes(3, 3e5 / (channels * side**2))
    columns = case.input(case.noise(batch, channels * side**2, int(np.prod(positions))), fixed=[1])
    image = [(count - 1) * stride + side for count in positions]
    case.op("Col2Im", columns, case.constant(image), case.constant([side, side]), strides=[stride, stride])
