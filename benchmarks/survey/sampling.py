"""Operators that sample an image between its pixels."""

import numpy as np

from benchmarks.survey.cases import family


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
def resize_to_sizes(case):
    """Linear only: ONNX Runtime finds the nearest pixel in float32, and so misses ties along a long axis."""
    channels, factor = case.pick(1, 3, 64), case.pick(0.3, 1, 1, 1.7)
    image = case.image(channels, 2e5 / channels)
    wanted = np.array([max(round(side * factor), 1) for side in case.feed[image].shape[2:]])
    case.op("Resize", image, "", "", case.input(wanted, fixed=[0]), axes=[2, 3], mode="linear")
    case.note(f"to {wanted}")
    case.tolerance = 0.02  # positions along a huge axis are rounded to float32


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
