"""Sampling an image at places that come from data: grids, regions and deformable windows."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce

import numpy as np

from cliffless.formats.layers.movement import along, fold_positions, move_axis, pick, positions, unsqueeze
from cliffless.formats.layers.resize import cubic_weights
from cliffless.formats.onnx.context import Context, Ints
from cliffless.formats.onnx.operators.convolutions import make_window, static_weights
from cliffless.formats.onnx.registry import MICROSOFT, operator
from cliffless.graph import sizes
from cliffless.graph.formula import INT64
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant
from cliffless.graph.sizes import Dim

Tap = tuple[Value, Value]  # indices along one axis, all in range, and their weights
_FAR = 2.0**40  # places are held within this, so that they convert to integers
_MOST_TAPS = 256
_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic", "bicubic": "cubic"}


def _taps(b: Context, places: Value, size: Dim, mode: str = "linear", border: str = "zeros") -> list[Tap]:
    """`border` is `zeros`, or a mode of `fold_positions`."""
    places = b.clip(places, -_FAR, _FAR)
    base = b.map("round" if mode == "nearest" else "floor", places)
    fraction, first, taps = b.subtract(places, base), b.cast(base, INT64), []
    for offset in {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]:
        distance = b.map("abs", b.subtract(fraction, offset))
        weight = cubic_weights(b, distance, -0.75) if mode == "cubic" else b.subtract(1, distance)
        weight = constant(1, places.dtype) if mode == "nearest" else weight
        index = b.add(first, offset)
        inside = fold_positions(b, index, size, "edge" if border == "zeros" else border)
        taps.append(
            (inside, b.map("select", b.map("equal", index, inside), weight, 0) if border == "zeros" else weight)
        )
    return taps


def _blend(b: Context, image: Value, taps: Sequence[Sequence[Tap]]) -> Value:
    """Samples a channels-last image, given the taps for each spatial axis, each of shape (batch, *places)."""
    if sizes.nominal(sizes.product(map(len, taps))) > _MOST_TAPS:
        b.unsupported(f"sampling {len(taps)} spatial axes in this mode is past the limit of {_MOST_TAPS} taps")
    pixels, terms = b.reshape(image, (sizes.product(image.shape[:-1]), image.shape[-1])), []
    for corner in itertools.product(*taps):
        offset = along(b, b.iota(image.shape[0]), 0, corner[0][0].rank)
        for (index, _), size in zip(corner, image.shape[1:]):
            offset = b.add(b.multiply(offset, b.scalar(size)), index)
        weight = b.cast(reduce(b.multiply, [weight for _, weight in corner]), image.dtype)
        terms.append(b.multiply(b.gather(pixels, offset, 0), b.reshape(weight, (*weight.shape, 1))))
    return reduce(b.add, terms)


@operator("GridSample")
@operator("GridSample", domain=MICROSOFT)
def grid_sample(
    b: Context, x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    if x.rank < 3 or grid.rank != x.rank:
        b.fail(f"a grid of {grid} does not fit an input of {x}")
    mode, grid = (
        _MODES[b.choice("mode", mode, _MODES)],
        b.assume_shape(grid, (x.shape[0], *grid.shape[1:-1], x.rank - 2)),
    )
    borders = {"zeros": "zeros", "border": "edge", "reflection": "reflect" if align_corners else "symmetric"}
    border, taps = borders[b.choice("padding_mode", padding_mode, borders)], []
    for axis, size in enumerate(x.shape[2:]):
        unit = b.add(pick(b, grid, -1, x.rank - 3 - axis), 1)
        places = b.multiply(unit, b.real(size - bool(align_corners), unit))
        places = b.multiply(places if align_corners else b.subtract(places, 1), 0.5)
        if mode == "nearest" and padding_mode == "reflection":  # a tie rounds after the reflection
            places = _reflected(b, places, 0 if align_corners else -0.5, b.real(size - bool(align_corners), unit))
        taps.append(_taps(b, places, size, mode, border))
    result = _blend(b, b.cast(move_axis(b, x, 1, -1), x.dtype if x.dtype.kind == "f" else grid.dtype), taps)
    return move_axis(b, b.cast(result, x.dtype), -1, 1)


def _reflected(b: Context, places: Value, start: float, length: Value) -> Value:
    period = b.map("max", b.multiply(length, 2), 1)
    within = b.map("rem", b.map("abs", b.subtract(places, start)), period)
    return b.add(b.map("min", within, b.subtract(period, within)), start)


@operator("DeformConv")
def deformable_conv(
    b: Context,
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None,
    mask: Value | None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    outputs, inputs, *size = static_weights(b, x, weights, kernel_shape)
    (batch, _, *image), rank = x.shape, len(size)
    window = make_window(b, tuple(image), size, strides, dilations, pads)
    counts, planes = b.window_positions(tuple(image), window), batch * offset_group
    offsets, shape, taps = b.reshape(offsets, (planes, *size, rank, *counts)), (planes, *size, *counts), []
    for axis in range(rank):
        start = b.multiply(positions(b, shape, 1 + rank + axis), window.strides[axis])
        within = b.multiply(positions(b, shape, 1 + axis), window.dilations[axis])
        regular = b.cast(b.subtract(b.add(start, within), b.scalar(window.before[axis])), x.dtype)
        taps.append(_taps(b, b.add(regular, pick(b, offsets, 1 + rank, axis)), image[axis]))
    samples = _blend(b, move_axis(b, b.reshape(x, (planes, inputs * group // offset_group, *image)), 1, -1), taps)
    samples = samples if mask is None else b.multiply(samples, b.reshape(mask, (*shape, 1)))
    depth = inputs * sizes.product(size)
    columns = b.reshape(move_axis(b, samples, -1, 1), (batch, group, depth, sizes.product(counts)))
    result = b.matmul(b.reshape(weights, (group, outputs // group, depth)), columns)
    result = b.reshape(result, (batch, outputs, *counts))
    return result if bias is None else b.add(result, along(b, bias, 1, x.rank))


def _region_taps(b: Context, start: Value, length: Value, cells: int, samples: Dim, size: Dim) -> Tap:
    """Indices and weights of shape (cells, 2 * samples): each cell's samples, between their two neighbours."""
    cell = b.divide(length, cells)
    within = b.divide(b.multiply(b.add(b.cast(b.iota(samples), start.dtype), 0.5), cell), b.real(samples, start))
    places = b.add(b.add(start, b.multiply(along(b, b.cast(b.iota(cells), start.dtype), 0, 2), cell)), within)
    near = b.map("and", b.map("less_equal", -1, places), b.map("less_equal", places, b.real(size, start)))
    taps = _taps(b, b.clip(places, 0, b.real(size - 1, start)), size, border="edge")
    weights = [b.map("select", near, weight, 0) for _, weight in taps]
    return b.concat([index for index, _ in taps], 1), b.concat(weights, 1)


@operator("RoiAlign")
def roi_align(
    b: Context,
    x: Value,
    regions: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    allowed = "output_half_pixel", "half_pixel"
    given = coordinate_transformation_mode or allowed[b.version >= 16]
    shifted = b.choice("coordinate_transformation_mode", given, allowed) == "half_pixel"
    (batch, channels, height, width), count = x.shape, batch_indices.count
    corners = b.subtract(b.multiply(b.assume_shape(regions, (count, 4)), spatial_scale), 0.5 * shifted)
    pixels = b.reshape(move_axis(b, x, 1, -1), (batch * height * width, channels))
    images = b.gather(b.iota(batch), b.reshape(batch_indices, (count,)), 0)

    def one_region(index: Value, _: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        box, taps = b.gather(corners, index, 0), []
        for first, cells, size in (1, output_height, height), (0, output_width, width):
            start = pick(b, box, 0, first)
            length = b.subtract(pick(b, box, 0, first + 2), start)
            length = length if shifted else b.map("max", length, 1)
            samples: Dim = sampling_ratio
            if sampling_ratio <= 0:
                (samples,) = b.read_sizes(b.cast(b.map("ceil", b.divide(length, cells)), INT64), 2)
                samples = sizes.clamp(samples, 0, 2**20)
            taps.append(_region_taps(b, start, length, cells, samples, size))
        # Axes: output row, output column, row tap, column tap.
        rows, row_weights = (b.reshape(part, (output_height, 1, part.shape[1], 1)) for part in taps[0])
        columns, column_weights = (b.reshape(part, (1, output_width, 1, part.shape[1])) for part in taps[1])
        rows = b.add(rows, b.multiply(b.gather(images, index, 0), b.scalar(height)))
        places, weights = b.add(b.multiply(rows, b.scalar(width)), columns), b.multiply(row_weights, column_weights)
        flat = output_height * output_width, rows.shape[2] * columns.shape[3]
        places, weights = b.reshape(places, flat), b.reshape(weights, flat)
        if b.choice("mode", mode, ("avg", "max")) == "avg":
            pooled = b.resample(pixels, 0, places, b.divide(weights, b.real(sizes.maximum(flat[1] // 4, 1), x)))
        else:
            pooled = b.reduce("max", b.multiply(b.gather(pixels, places, 0), b.reshape(weights, (*flat, 1))), [1])
            pooled = b.map("select", b.map("equal", b.scalar(flat[1]), 0), 0, pooled)
        return constant(True), [], [b.reshape(pooled, (output_height, output_width, channels))]

    return move_axis(b, b.loop(b.scalar(count), None, [], one_region)[0], -1, 1)


@operator("MaxRoiPool")
def max_roi_pool(b: Context, x: Value, regions: Value, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Value:
    regions, pixels = b.assume_shape(regions, (regions.shape[0], 5)), move_axis(b, x, 1, -1)

    def one_region(index: Value, _: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        row = b.gather(regions, index, 0)
        box = b.map("floor", b.add(b.multiply(b.clip(row, -_FAR, _FAR), spatial_scale), 0.5))
        image, left, top, right, bottom = b.read_sizes(
            b.cast(b.concat([b.slice(row, 0, 0, 1), b.slice(box, 0, 1, 4)], 0), INT64), 0
        )
        pooled, firsts = pick(b, pixels, 0, image), []
        for axis, ends in enumerate([(top, bottom), (left, right)]):  # the last cell may reach one pixel further
            first, last = (sizes.clamp(end, -2, pooled.shape[axis]) for end in ends)
            start, stop = sizes.maximum(first, 0), sizes.minimum(sizes.maximum(first, last) + 2, pooled.shape[axis])
            pooled = b.slice(pooled, axis, start, sizes.maximum(stop - start, 0))
            firsts.append(start)
        for axis, (cells, first) in enumerate(zip(pooled_shape, firsts, strict=True)):
            corner = pick(b, box, 0, 2 - axis)
            cell = b.divide(b.map("max", b.add(b.subtract(pick(b, box, 0, 4 - axis), corner), 1), 1), cells)
            edges = b.multiply(b.cast(b.iota(cells + 1), x.dtype), cell)
            low = b.add(b.map("floor", along(b, b.slice(edges, 0, 0, cells), axis, 4)), corner)
            high = b.add(b.map("ceil", along(b, b.slice(edges, 0, 1, cells), axis, 4)), corner)
            place = b.cast(along(b, b.add(b.iota(pooled.shape[axis]), b.scalar(first)), axis + 1, 4), x.dtype)
            inside = b.map("and", b.map("less_equal", low, place), b.map("less", place, high))
            spread = unsqueeze(b, pooled, [axis])
            pooled = b.reduce("max", b.map("select", inside, spread, -np.inf), [axis + 1], keep=False)
        return constant(True), [], [b.map("select", b.map("equal", pooled, -np.inf), 0, pooled)]

    return move_axis(b, b.loop(b.scalar(regions.shape[0]), None, [], one_region)[0], -1, 1)
