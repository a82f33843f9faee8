"""Elementwise maps, and operators that only move elements."""

import numpy as np
from onnx import helper

from benchmarks.survey.cases import family

_END = 2**40


def _any_width(case):
    return case.pick(np.float32, np.float32, np.uint8, np.float16, np.int64)


def _tensor(case, rank, count):
    shape = case.axes(rank, count)
    return case.input(case.noise(*shape, dtype=_any_width(case))), shape


def _stretched(case, shape):
    """A shape that broadcasts to this one."""
    return [case.pick(size, size, 1) for size in shape]


@family
def image_layout(case):
    channels = case.pick(1, 2, 3, 4, 5, 8, 12, 21, 64, 255)
    batch, *sides = case.axes(3, case.pick(3e4, 1e6) / channels)
    dtype = _any_width(case)
    if case.pick(0, 1):
        case.op("Transpose", case.input(case.noise(batch, channels, *sides, dtype=dtype), [1]), perm=[0, 2, 3, 1])
    else:
        case.op("Transpose", case.input(case.noise(batch, *sides, channels, dtype=dtype), [3]), perm=[0, 3, 1, 2])


@family
def permutation(case):
    rank = case.pick(2, 4, 4, 5, 6)
    data, _ = _tensor(case, rank, 5e5)
    case.op("Transpose", data, perm=case.random.permutation(rank).tolist())


@family
def arithmetic(case):
    shape = case.axes(case.pick(2, 4), 5e5)
    kind = case.pick("Sub", "Div", "Greater", "Min", "Equal", "Mul")
    dtype = case.pick(np.float32, np.float32, np.float64, np.int32, np.int64)
    left, right = (case.noise(*_stretched(case, shape), dtype=dtype) + 1 for _ in range(2))
    case.op(kind, case.input(left), case.input(right))


@family
def where(case):
    shape = case.axes(3, 5e5)
    dtype = case.pick(np.float32, np.float32, np.uint8, np.int64)
    mask = case.input(case.noise(*_stretched(case, shape), dtype=bool))
    case.op("Where", mask, *(case.input(case.noise(*each, dtype=dtype)) for each in (shape, _stretched(case, shape))))


@family
def mask_logic(case):
    shape = case.axes(3, 1e6)
    masks = [case.input(case.noise(*each, dtype=bool)) for each in (shape, _stretched(case, shape))]
    case.op(case.pick("And", "Or", "Xor"), *masks)


@family
def cast(case):
    types = np.float32, np.float32, np.float16, np.float64, np.uint8, np.int8, np.int32, np.int64, np.bool_
    data = case.input(np.abs(case.noise(*case.axes(3, 5e5)) * 20).astype(case.pick(*types)))
    case.op("Cast", data, to=helper.np_dtype_to_tensor_dtype(np.dtype(case.pick(*types))))


@family
def repetition(case):
    shape = case.axes(3, 5e5)
    dtype = _any_width(case)
    if case.pick(0, 1):
        data = case.input(case.noise(*_stretched(case, shape), dtype=dtype))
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
    axis, count, dtype = case.pick(0, 1, 2, 2), case.pick(2, 3, 8), _any_width(case)
    shape[axis] = -(-shape[axis] // count)
    if case.pick(0, 1):
        case.op("Concat", *(case.input(case.noise(*shape, dtype=dtype)) for _ in range(count)), axis=axis)
    else:
        shape[axis] *= count
        case.op("Split", case.input(case.noise(*shape, dtype=dtype)), outputs=count, num_outputs=count, axis=axis)


@family
def stepped_slice(case):
    data, _ = _tensor(case, 3, 1e6)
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
def gather(case):
    data, shape = _tensor(case, 3, 5e5)
    axis = case.pick(0, 1, 2)
    count = max(round(shape[axis] ** case.pick(0, 0.5, 1, 1)), 1) * case.pick(1, 2)
    indices = case.random.integers(0, shape[axis], count).astype(case.pick(np.int32, np.int64))
    case.op("Gather", data, case.input(indices), axis=axis)


@family
def by_element(case):
    data, shape = _tensor(case, 3, 3e5)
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
    data, shape = _tensor(case, 3, 3e5)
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
def resize(case):
    channels, scale = case.pick(1, 3, 21, 64), case.pick(0.25, 0.5, 0.7, 1.3, 2, 4, 8)
    mode = case.pick("nearest", "linear", "linear", "cubic")
    dtype = np.float32 if mode == "cubic" else case.pick(np.float32, np.float32, np.uint8)
    batch, *sides = case.axes(3, 2e5 / channels / max(scale, 1) ** 2)
    sides = [side + 3 for side in sides]
    is_channels_last = mode != "cubic" and case.pick(0, 0, 1)
    shape = (batch, *sides, channels) if is_channels_last else (batch, channels, *sides)
    scales = (1, scale, scale, 1) if is_channels_last else (1, 1, scale, scale)
    image = case.input(case.noise(*shape, dtype=dtype), fixed=[3 if is_channels_last else 1])
    smoothing = {"antialias": 1} if mode != "nearest" and scale < 1 and case.pick(0, 1) else {}
    case.op("Resize", image, "", case.constant(scales, np.float32), mode=mode, **smoothing)
    case.note(f"by {scales}")
    case.tolerance = 0.02 if dtype == np.uint8 else 5e-3  # a last bit, and positions that are rounded to float32


@family
def grid_sample(case):
    channels = case.pick(1, 3, 32)
    batch, *sides = case.axes(3, 2e5 / channels)
    image = case.input(case.noise(batch, channels, *sides), fixed=[1])
    points = case.axes(2, np.prod(sides))
    grid = case.input(case.random.uniform(-1.1, 1.1, (batch, *points, 2)).astype(np.float32), fixed=[3])
    mode, padding_mode = case.pick("linear", "linear", "nearest", "cubic"), case.pick("zeros", "border", "reflection")
    case.op("GridSample", image, grid, mode=mode, padding_mode=padding_mode)
    case.tolerance = 0.02  # positions along a huge axis are rounded to float32


@family
def roi_align(case):
    channels, side, samples = case.pick(1, 16, 256), case.pick(2, 7, 14), case.pick(0, 2, 2)
    height, width = case.pick(8, 50), case.pick(12, 68)
    count = round((3e5 / (channels * side**2)) ** case.pick(0.3, 1))
    image = case.input(case.noise(1, channels, height, width), fixed=[1])
    corners = np.sort(case.random.uniform(0, (width, height), (count, 2, 2)), axis=1).reshape(count, 4)
    boxes = case.input(corners.astype(np.float32), fixed=[1])
    images = case.input(np.zeros(count, np.int64))
    case.op("RoiAlign", image, boxes, images, output_height=side, output_width=side, sampling_ratio=samples)
