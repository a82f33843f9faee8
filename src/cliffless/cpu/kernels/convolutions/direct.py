"""Convolution for any window, stride, dilation, padding and grouping.

A thread copies a small block of the image into its scratch, with its border of zeros. The tiles then need
no test for padding, and the copy is where a planar input becomes channels-last.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index
from cliffless.cpu.kernels import arithmetic
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.convolutions.images import Sweep, sweeps
from cliffless.cpu.kernels.convolutions.staging import MOST_PLANES, Extent, stage, staged_length
from cliffless.cpu.kernels.epilogue import Epilogue
from cliffless.cpu.kernels.lookahead import Lookahead
from cliffless.cpu.kernels.loops import panels
from cliffless.cpu.kernels.products.microkernel import prefetches_for
from cliffless.cpu.kernels.products.tiles import Tile
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.weights.choice import choose_format
from cliffless.cpu.kernels.weights.operands import is_plain
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import INT64, Formula, literal, operand
from cliffless.graph.sizes import nominal
from cliffless.plan.views import View

_LONGEST_CONVERSION = 16  # in instructions, since blocks overlap and so convert some pixels twice


def _runs(task: CpuTask) -> int:
    """How many runs of neighbouring elements a window consists of. Often a row of taps is one."""
    assert isinstance(task.primitive, p.Convolution)
    _, down, across = sweeps(task)
    return down.taps * (1 if task.primitive.groups == across.dilation == 1 else across.taps)


def _problem(task: CpuTask) -> tuple[Tile, int, int, int, int]:
    """(tile, groups, pixels, columns per group, depth)."""
    assert isinstance(task.primitive, p.Convolution)
    groups, weights = task.primitive.groups, task.inputs[1]
    pixels, columns = nominal(sizes.product(task.output.shape[:-1])), nominal(weights.shape[-1]) // groups
    depth = nominal(sizes.product(weights.shape[:-1]))
    return choose_format(task).tile(task.target, pixels, columns, depth, _runs(task)), groups, pixels, columns, depth


def _cost(task: CpuTask) -> float | None:
    tile, groups, pixels, columns, depth = _problem(task)
    return groups * choose_format(task).cycles(tile, pixels, columns, depth) + nominal(task.inputs[0].count) / 4 + 1


def _skipping_unread(image: View, axis: int, sweep: Sweep) -> tuple[View, Sweep]:
    """A strided window of one tap reads only some pixels: view just those."""
    if sweep.taps > 1 or (sweep.before, sweep.after) != (0, 0):
        return image, sweep
    shape = [sweep.positions if index == axis else size for index, size in enumerate(image.shape)]
    steps = [sweep.stride if index == axis else 1 for index in range(4)]
    return image.sliced([0] * 4, shape, steps), replace(sweep, stride=1, size=sweep.positions)


@algorithm("direct", p.Convolution, _cost)
def direct(task: CpuTask, raw: View | None = None, conversions: Sequence[Formula] = ()) -> None:
    """With `raw`, each channel of the image is its conversion of that view's channel."""
    image, down, across = sweeps(replace(task, inputs=[raw or task.inputs[0]]))
    image, down = _skipping_unread(image, 1, down)
    image, across = _skipping_unread(image, 2, across)
    weight_format = choose_format(task)
    channels, item, task = nominal(image.shape[3]), weight_format.element.itemsize, weight_format.corrected(task)
    if channels > MOST_PLANES:
        image = task.channels_last(image)
    tile, groups, pixels, columns, depth = _problem(task)
    runs = _runs(task)
    packed, outliers = weight_format.pack(
        task, lambda weights: task.reshape(weights, (depth, groups, columns)).transposed((1, 0, 2)), runs, tile
    )

    # A block is some whole rows or, of a very wide image, part of one. Large weights want many pixels per pass.
    weight_bytes, target = depth * columns * groups * item, task.target
    room = target.l2_bytes // (8 if weight_bytes < target.l2_bytes // 2 else 2)
    pixel_bytes = max(channels * item * across.stride, 1)
    block_width, strips = even_blocks(across.positions, max(target.l2_bytes // (pixel_bytes * down.taps), 64))
    most_rows = sizes.clamp(room // (block_width * pixel_bytes * down.stride), 48 // block_width, 1024 // block_width)
    block_height, bands = even_blocks(down.positions, sizes.select(sizes.less(1, strips), 1, most_rows))
    count = math.ceil(columns / tile.width)
    together, parts = even_blocks(groups * count, per_chunk(block_height * block_width * depth * tile.vectors // 2))

    kernel = task.kernel(f"{down.taps}x{across.taps}", tile)
    staged = staged_length(down, block_height) * staged_length(across, block_width)
    block = kernel.scratch(staged * channels + weight_format.per_word - 1, weight_format.element)
    offsets = kernel.scratch(block_height * block_width, INT64)
    part_count = kernel.argument(parts)
    sample, band, strip, part = kernel.unravel(
        kernel.chunk, [kernel.argument(bands), kernel.argument(strips), part_count]
    )
    vertical, horizontal = Extent(kernel, down, band, block_height), Extent(kernel, across, strip, block_width)
    height, width, row_size = vertical.positions, horizontal.positions, horizontal.length * channels
    with kernel.when(~(kernel.previous - (kernel.chunk - part)).within(part_count)):
        stage(weight_format.stager(kernel), image, conversions, sample, block, vertical, horizontal)
    with kernel.when((kernel.previous < 0) | (kernel.argument(strips) > 1)):  # else the last chunk's offsets hold
        with kernel.loop(0, kernel.argument(block_height)) as y, kernel.loop(0, width) as x:
            offsets[y * width + x] = y * down.stride * row_size + x * (across.stride * channels)

    segments: list[tuple[int, Index]] = [(down.taps, row_size * vertical.tap_step)]
    if runs > down.taps:
        segments.append((across.taps, horizontal.tap_step * channels))
    prefetches = prefetches_for(tile, nominal(block_height * block_width), weight_bytes, target)
    first_pixel = (sample * kernel.argument(down.positions) + vertical.first) * kernel.argument(across.positions)
    first_pixel += horizontal.first
    low, high = kernel.span(part, together, groups * count)
    lookahead = Lookahead(kernel, (high - low) * (height * width // tile.rows), (low, high, max(groups * count, 1)))
    unread = (sample * vertical.size + vertical.pixel(vertical.length - 1) + 1) * horizontal.size + horizontal.first
    wanted = height * width * (down.stride * across.stride)
    if image.is_dense or not image.transposed((0, 3, 1, 2)).is_dense:
        lookahead.add(image, unread, wanted)
    else:  # a planar image is a stream for each channel
        plane, elements = vertical.size * horizontal.size, replace(image, shape=(image.count, 1), strides=(1, 1))
        for channel in range(channels):
            lookahead.add(elements, unread + (sample * (channels - 1) + channel) * plane, wanted)
    for view in (task.output, *task.operands):
        lookahead.add(view, first_pixel + height * width, height * width)
    words, most = weight_format.words(depth // runs), block_height * block_width
    product = weight_format.microkernel(
        kernel, tile, most, words, segments, prefetches=prefetches, columns=columns * groups, tick=lookahead.tick
    )
    epilogue = Epilogue.of(task, kernel).at(first_pixel, 0)

    def pixel_at(pixel: Index) -> Pointer:
        return source + offsets[pixel]

    with kernel.loop(low, high) as index:
        group, within = kernel.unravel(index, [max(count, 1)])
        source, weights = block + group * (channels // groups), kernel.pointer(packed) + index * product.panel_size
        for panel, real in panels(kernel, within, within + 1, columns, tile.width):
            here = epilogue.at(0, group * columns + panel * tile.width)
            replace(product, extra=partial(outliers.steps, kernel, index)).emit(
                height * width, pixel_at, weights, real, here
            )

    reason = f"direct convolution; the {tile} tile wastes least on {pixels} pixels by {columns} channels"
    slow = groups > 1 and 4 * columns <= min(tile.lanes, tile.width)
    if slow:
        reason += ", though its groups fill few of a vector's lanes"
    chunks = image.shape[0] * bands * strips * parts
    task.add(kernel, chunks, reason, flops=2 * depth * task.output.count, slow=slow, in_place=task.operands)


def _conversions(task: CpuTask) -> list[Formula] | None:
    """For a picture's scaling and the direct convolution after it, the scaling of each channel."""
    match task.layers():
        case [CpuTask(p.Map(formula), [raw, *others], image), convolution] if is_plain(convolution):
            channels = image.shape[-1]
        case _:
            return None
    arrays = [
        array for view in others if view.count == view.shape[-1] == channels and (array := view.array) is not None
    ]
    if len(arrays) < len(others) or raw.shape != image.shape or nominal(channels) > MOST_PLANES:
        return None
    if arithmetic.instructions(formula) > _LONGEST_CONVERSION or convolution.candidates()[0][1].name != "direct":
        return None
    numbers = [[literal(array.item(channel), array.dtype) for array in arrays] for channel in range(nominal(channels))]
    return [formula.substitute([operand(0, raw.dtype), *own]) for own in numbers]


@algorithm("converting", p.Chain, lambda task: 0 if _conversions(task) else None)
def converting(task: CpuTask) -> None:
    direct(task.layers()[1], task.inputs[0], _conversions(task) or ())
