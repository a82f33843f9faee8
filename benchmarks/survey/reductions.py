"""Layers that combine the elements of an axis or a window: reductions, normalisations, pools, scans and sorting."""

import numpy as np

from benchmarks.survey.cases import family

_AXES = [0], [1], [2], [0, 1], [1, 2], [0, 2], [0, 1, 2]


def _tensor(case, total=5e5, dtype=np.float32):
    return case.input(case.noise(*case.axes(3, total), dtype=dtype))


def _reduce(case, kind, x):
    axes = case.pick(*_AXES)
    case.note(f"axes={axes}")
    return case.op(kind, x, case.constant(axes), keepdims=case.pick(0, 1))


@family
def extreme_position(case):
    x = _tensor(case, dtype=case.pick(np.float32, np.float32, np.int32, np.uint8, np.float64))
    case.op(case.pick("ArgMax", "ArgMin"), x, axis=case.pick(0, 1, 2), select_last_index=case.pick(0, 0, 1))


@family
def compound_reduction(case):
    kind = case.pick("ReduceLogSumExp", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum")
    case.tolerance = 5e-3  # ONNX Runtime adds a long axis in one chain
    _reduce(case, kind, case.input(case.noise(*case.axes(3, 5e5)) / 1000 + 1))


@family
def typed_reduction(case):
    kind = case.pick("ReduceSum", "ReduceMax", "ReduceMin")
    narrow = [] if kind == "ReduceSum" else [np.uint8, np.int8]
    _reduce(case, kind, _tensor(case, dtype=case.pick(np.int32, np.int64, np.float64, *narrow)))


@family
def softmax_of_doubles(case):
    x = _tensor(case, 2e5, np.float64)
    case.op(case.pick("Softmax", "LogSoftmax"), x, axis=case.pick(0, 1, 2, 2))


@family
def layer_normalization(case):
    width = case.pick(2, 3, 10, 48, 768, 20_000)
    x = case.input(case.noise(*case.axes(2, 5e5 / width), width), fixed=[2])
    case.tolerance = 5e-3  # where a short row's elements are almost equal
    case.op("LayerNormalization", x, case.constant(case.noise(width)), case.constant(case.noise(width)))


@family
def image_normalization(case):
    kind = case.pick("InstanceNormalization", "GroupNormalization")
    channels = case.pick(2, 6, 32, 256)
    x = case.image(channels, 5e5 / channels, case.pick(1, 2, 2, 3))
    groups = {"num_groups": case.pick(1, 2, channels // 2)} if kind == "GroupNormalization" else {}
    case.tolerance = 5e-3
    case.op(kind, x, case.constant(case.noise(channels)), case.constant(case.noise(channels)), **groups)


@family
def normalization_between_layers(case):
    channels = case.pick(8, 32, 320)
    rank = case.pick(1, 2, 2)
    x = case.image(8, 5e5 / channels, rank)
    x = case.op("Conv", x, case.constant(case.noise(channels, 8, *[1] * rank)))
    kind, groups = case.pick(("InstanceNormalization", {}), ("GroupNormalization", {"num_groups": 4}))
    x = case.op(kind, x, case.constant(case.noise(channels)), case.constant(case.noise(channels)), **groups)
    case.note(f"{channels} channels")
    case.tolerance = 5e-3
    case.op("Conv", case.op("Relu", x), case.constant(case.noise(8, channels, *[1] * rank)))


@family
def unit_length(case):
    case.op("LpNormalization", _tensor(case), axis=case.pick(0, 1, 2), p=case.pick(1, 2, 2))


@family
def local_response(case):
    channels = case.pick(3, 96)
    case.op("LRN", case.image(channels, 2e5 / channels), size=case.pick(3, 5, 11))


@family
def global_pool(case):
    channels = case.pick(1, 3, 64, 1280)
    x = case.image(channels, 5e5 / channels, case.pick(1, 2, 2, 3))
    case.op(case.pick("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"), x)


def _pool(case, kind, rank, dtype=np.float32, **attributes):
    channels = case.pick(1, 3, 20, 128)
    size, stride = case.pick((2, 2), (3, 1), (3, 2), (4, 4), (7, 3), *[(31, 1), (50, 50)] * (rank == 1))
    batch, *sides = case.axes(rank + 1, 3e5 / channels)
    sides = [max(side, size) for side in sides]
    batch = max(min(batch, round(3e5 / channels / np.prod(sides))), 1)
    x = case.input(case.noise(batch, channels, *sides, dtype=dtype), fixed=[1])
    pads = [case.pick(0, (size - 1) // 2)] * 2 * rank
    case.op(kind, x, kernel_shape=[size] * rank, strides=[stride] * rank, pads=pads, **attributes)


@family
def plain_pool(case):
    _pool(case, case.pick("MaxPool", "AveragePool", "LpPool"), case.pick(1, 2, 2, 3))


@family
def pool_of_bytes(case):
    _pool(case, "MaxPool", case.pick(1, 2), np.uint8)


@family
def quantised_pool(case):
    channels = case.pick(3, 24, 256)
    x = case.image(channels, 4e5 / channels, dtype=np.uint8)
    scale = case.constant(0.1, np.float32)
    zero = case.constant(20, np.uint8)
    x = case.op("DequantizeLinear", x, scale, zero)
    window = {"kernel_shape": [3, 3], "strides": [case.pick(1, 2)] * 2, "pads": [1] * 4}
    kind, attributes = case.pick(("AveragePool", window), ("MaxPool", window), ("GlobalAveragePool", {}))
    case.tolerance = 0.06  # a mean that lies halfway between two steps may round either way
    case.op("QuantizeLinear", case.op(kind, x, **attributes), scale, zero)


@family
def pool_with_indices(case):
    _pool(case, "MaxPool", case.pick(1, 2, 2), outputs=2)


@family
def pool_between_layers(case):
    """Here both engines keep the image in a layout of their own."""
    channels = case.pick(3, 16, 40, 256)
    size, stride = case.pick((2, 2), (3, 1), (3, 2), (7, 1), (13, 1), (9, 2))
    x = case.op("Conv", case.image(8, 4e5 / channels), case.constant(case.noise(channels, 8, 1, 1)))
    window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
    x = case.op(case.pick("MaxPool", "AveragePool"), x, **window)
    case.note(f"{channels} channels")
    case.op("Conv", x, case.constant(case.noise(8, channels, 1, 1)))


@family
def running_sum(case):
    x = _tensor(case, 3e5, case.pick(np.float32, np.float32, np.int64, np.float64))
    axis = case.pick(0, 1, 2)
    case.note(f"axis={axis}")
    case.op("CumSum", x, case.constant(axis), exclusive=case.pick(0, 0, 1), reverse=case.pick(0, 0, 1))


@family
def top_k(case):
    shape = case.axes(3, 2e5)
    axis = case.pick(0, 1, 2, 2)
    count = min(case.pick(1, 2, 5, 100, 3000, shape[axis]), shape[axis])
    x = case.input(case.noise(*shape, dtype=case.pick(np.float32, np.float32, np.float32, np.int64)))
    case.note(f"k={count}")
    case.op("TopK", x, case.constant([count]), axis=axis, largest=case.pick(1, 1, 0), outputs=2)
