"""Winograd convolution: patches of the image are transformed so that their outputs share multiplications.

A thread transforms a block of patches into its scratch. For each group of output channels it then does one
matrix product per position of the patch, and transforms the sums back, straight into the epilogue.
Bytes are transformed as int16, with matrices of whole numbers, so their sums are exact.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from cliffless.codegen.function import Function, Routine
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels.arithmetic import convert
from cliffless.cpu.kernels.chunks import even_blocks
from cliffless.cpu.kernels.convolutions.images import Span, reordering_cost, sweeps
from cliffless.cpu.kernels.epilogue import Epilogue, Sum
from cliffless.cpu.kernels.lookahead import Lookahead, tick_count
from cliffless.cpu.kernels.loops import vectors
from cliffless.cpu.kernels.products.packing import pack_array
from cliffless.cpu.kernels.products.tiles import PairedTile
from cliffless.cpu.kernels.spreading import spread_blocks
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.weights.operands import centered_weights, is_plain, padding_pixel
from cliffless.cpu.kernels.winograd.matrices import transform_inputs, transform_outputs, without_gain
from cliffless.cpu.kernels.winograd.patches import Plan, best_plan
from cliffless.cpu.kernels.winograd.product import multiply_position
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import bfloats
from cliffless.graph import primitives as p
from cliffless.graph.formula import BFLOAT16, FLOAT32, INT64, Array
from cliffless.graph.sizes import Dim
from cliffless.plan.views import View


def _transform_weights(plan: Plan, weights: Array, packed: Array) -> None:
    """Writes (groups, matrices, panels of a group, words, tile width): the order in which they are read."""
    both = np.kron(plan.vertical.weights, plan.horizontal.weights).astype(np.float32)
    per_word = 2 if isinstance(plan.tile, PairedTile) else plan.weight_format.per_word
    taps = weights.reshape(both.shape[1], plan.depth, plan.columns)
    if plan.depth % per_word:
        taps = np.pad(taps, [(0, 0), (0, 1), (0, 0)])
    taps = pack_array(taps, plan.tile.width)
    taps = taps.reshape(*taps.shape[:2], -1, per_word, plan.tile.width).swapaxes(-1, -2)
    # Transformed integers are small enough for float32 to hold them exactly.
    for group, matrices in zip(np.split(taps, len(packed), axis=1), packed.view(plan.weight_format.element)):
        flat = group.reshape(len(taps), -1).astype(np.float32, copy=False)
        if matrices.dtype == BFLOAT16:
            matrices[...] = bfloats.narrowed(both @ flat).reshape(-1)
        else:
            np.matmul(both, flat, out=matrices.reshape(len(both), -1), casting="unsafe")


def _input_routine(task: CpuTask, plan: Plan) -> Routine:
    """(a table of the addresses of a patch's pixels, destination, a pixel of padding)."""
    height, width = plan.inputs
    code = Function(f"winograd_input_{height}x{width}", task.target, 3)
    stored = task.inputs[0].dtype
    element = plan.weight_format.element
    table, destination, padding = map(code.pointer_to, code.parameters, (INT64, element, stored))
    computed = FLOAT32 if is_plain(task) else element
    lanes = task.target.vector_bytes // computed.itemsize
    zero = None if is_plain(task) else padding.load().to(element)
    for channel, real in vectors(code, plan.channels, lanes):
        rows = []
        for y in range(height):
            pixels = [(code.pointer_to(table[y * width + x], stored) + channel).load(lanes, real) for x in range(width)]
            pixels = [convert(pixel, computed) if zero is None else pixel.to(element) - zero for pixel in pixels]
            rows.append(transform_inputs(plan.horizontal.inputs, pixels))
        for x, column in enumerate(zip(*rows)):
            for y, vector in enumerate(transform_inputs(plan.vertical.inputs, column)):
                (destination + channel + (y * len(rows[0]) + x) * plan.input_strides[1]).store(convert(vector, element))
    return code.finish()


def _locate(kernel: Kernel, plan: Plan, patch: Register) -> tuple[Register, Register, Register]:
    """A patch's sample, and its first output row and column."""
    sample, y, x = kernel.unravel(patch, [kernel.argument(count) for count in plan.grid])

    def start(index: Register, outputs: int, dilation: int) -> Register:
        """A dilated patch's pixels lie that far apart, and the next patches fill the gaps."""
        return index // dilation * ((outputs - 1) * dilation) + index

    return sample, start(y, plan.outputs[0], plan.down.dilation), start(x, plan.outputs[1], plan.across.dilation)


def _transform_patch(
    task: CpuTask, kernel: Kernel, plan: Plan, patch: Register, channel: Index, destination: Pointer
) -> None:
    """Lists the addresses of the patch's pixels, from this channel on, and has them transformed."""
    image = task.channels_last(sweeps(task)[0])
    height, width = plan.inputs
    zeros = kernel.pointer(padding_pixel(task, plan.channels))
    table = kernel.stack(INT64, height * width)
    sample, y, x = _locate(kernel, plan, patch)
    top = y * plan.down.stride - kernel.argument(plan.down.before)
    left = x * plan.across.stride - kernel.argument(plan.across.before)
    sample_stride, row_stride, pixel_stride = map(kernel.argument, image.strides[:3])
    corner = kernel.pointer(image) + (sample * sample_stride + left * pixel_stride + channel)
    with kernel.loop(0, height) as row:
        y = top + row * plan.down.dilation
        limit = y.within(kernel.argument(image.shape[1])).select(kernel.argument(image.shape[2]), 0)
        for column in range(width):
            step = column * plan.across.dilation
            pixel = corner + (y * row_stride + pixel_stride * step)
            table[row * width + column] = pixel.only_if((left + step).within(limit), zeros).address
    kernel.call_routine(_input_routine(task, plan), table, destination, zeros)


def _finish_patch(
    kernel: Kernel, plan: Plan, patch: Register, sums: Pointer, first: Register, epilogue: Epilogue
) -> None:
    """Transforms one patch's sums for the group of channels that starts at `first`."""
    lanes = plan.tile.lanes
    height, width = plan.outputs
    positions = len(plan.horizontal.inputs)  # in a row of the transformed patch
    down, across = plan.down.dilation, plan.across.dilation
    sample, y, x = _locate(kernel, plan, patch)
    image_height, image_width = kernel.argument(plan.down.positions), kernel.argument(plan.across.positions)
    corner = (sample * image_height + y) * image_width + x
    rows = ((image_height - y + (down - 1)) // down).at_most(height)
    # Pixels past the right edge land on the last real one, which is stored after them.
    offsets = [((image_width - x - 1) // across).at_most(column) * across for column in range(width)]
    halfway = kernel.stack(sums.dtype, height * positions * lanes)

    def transform_columns(channel: Register) -> None:
        for column in range(positions):
            places = range(column, plan.positions, positions)
            loaded = [(sums + (channel - first) + place * plan.sum_strides[1]).load(lanes) for place in places]
            for row, vector in enumerate(transform_outputs(plan.vertical.outputs, loaded)):
                (halfway + (row * positions + column) * lanes).store(vector)

    def finish(channel: Register, real: int | None) -> None:
        transform_columns(channel)
        with kernel.loop(0, rows) as row:
            loaded = [(halfway + row * (positions * lanes) + column * lanes).load(lanes) for column in range(positions)]
            results = [without_gain(total, plan.gain) for total in transform_outputs(plan.horizontal.outputs, loaded)]
            placed = [Sum(vector, offset, 0, real) for vector, offset in zip(results, offsets)]
            epilogue.at(corner + row * down * image_width, channel).store(placed[::-1])

    whole = plan.columns // lanes * lanes
    with kernel.loop(first, (first + plan.group_width).at_most(whole), lanes) as channel:
        finish(channel, None)
    if whole < plan.columns:
        with kernel.when((whole - first).within(plan.group_width)):
            finish(kernel.index(whole), plan.columns - whole)


def _next_rows(
    task: CpuTask, kernel: Kernel, plan: Plan, first: Register, last: Register, group: Register
) -> Lookahead:
    """Each block fetches its share of the rows that the next row of patches will read and write."""
    tiles = tick_count(last - first, plan.tile.rows)
    share = group, group + 1, plan.groups
    lookahead = Lookahead(kernel, tiles * (plan.positions * plan.group_panels), share)
    if plan.slices > 1:  # which each take only a part of every pixel
        return lookahead
    height, width = plan.outputs
    sample, y, x = kernel.unravel(first, [kernel.argument(count) for count in plan.grid])
    y, x = y * height, x * width
    count = (last - first) * (height * width)
    strides = plan.down.stride * plan.across.stride
    below = sample * kernel.argument(plan.down.size) + y * plan.down.stride - kernel.argument(plan.down.before)
    below += plan.inputs[0] * plan.down.dilation
    lookahead.add(task.inputs[0], below * kernel.argument(plan.across.size) + x * (height * strides), count * strides)
    row = sample * kernel.argument(plan.down.positions) + y + height * plan.down.dilation
    for view in (task.output, *task.operands):
        lookahead.add(view, row * kernel.argument(plan.across.positions) + x * height, count)
    return lookahead


def _cost(task: CpuTask, outputs: int) -> Dim | None:
    plan = best_plan(task, outputs) if "winograd" not in task.disabled else None
    return plan.cycles(plan.patches) + reordering_cost(task) if plan else None


def _multiply(
    task: CpuTask, kernel: Kernel, plan: Plan, patches: Span, group: Register, transformed: Pointer, sums: Pointer
) -> None:
    """One matrix product for each position. Positions that share their weights take their turns together."""
    first, last = patches
    word = plan.weight_format.word
    group_size = plan.weight_bytes // word.itemsize // plan.groups
    packed = View.of_recipe((plan.groups, group_size), word, partial(_transform_weights, plan, centered_weights(task)))
    order = np.array(sorted(enumerate(plan.weight_of), key=lambda pair: pair[1]), INT64)
    own = kernel.pointer(packed) + group * group_size
    ahead, streams = _next_rows(task, kernel, plan, first, last, group).stored()
    turns = kernel.pointer(task.constant(order))
    with kernel.loop(0, plan.positions) as turn:
        position = turns[2 * turn]
        weights = own + turns[2 * turn + 1] * (plan.words * plan.group_width)
        source = transformed + position * plan.input_strides[1]
        destination = sums + position * plan.sum_strides[1]
        multiply_position(plan, last - first, source, weights, destination, ahead, streams)


def _winograd(task: CpuTask, outputs: int) -> None:
    plan = best_plan(task, outputs)
    assert plan is not None
    block_size, _ = even_blocks(plan.patches, plan.most_patches, plan.tile.rows)
    patch_cycles = plan.positions * plan.words * plan.group_panels * plan.tile.vectors // 2
    block_size, blocks = spread_blocks(plan.patches, block_size, plan.groups, patch_cycles, plan.tile.last_rows)
    patch_stride = plan.input_strides[0]
    sums_stride = plan.sum_strides[0]
    sharing = plan.groups // plan.slices  # the chunks that use the same transformed patches

    kernel = task.kernel(f"{plan.down.taps}x{plan.across.taps}", plan.tile)
    transformed = kernel.scratch(block_size * patch_stride, plan.weight_format.element)
    sums = kernel.scratch(block_size * sums_stride, plan.weight_format.sums)
    part, block, group = kernel.unravel(kernel.chunk, [kernel.argument(blocks), sharing])
    first, last = kernel.span(block, block_size, plan.patches)
    is_transformed = (kernel.previous - (kernel.chunk - group)).within(sharing)
    with kernel.when(~is_transformed), kernel.loop(first, last) as patch:
        _transform_patch(task, kernel, plan, patch, part * plan.channels, transformed + (patch - first) * patch_stride)
    group += part * sharing
    _multiply(task, kernel, plan, (first, last), group, transformed, sums)
    epilogue = Epilogue.of(task, kernel, starts_from_bias=False)
    with kernel.loop(first, last) as patch:
        _finish_patch(kernel, plan, patch, sums + (patch - first) * sums_stride, group * plan.group_width, epilogue)

    taps = plan.down.taps * plan.across.taps
    share = plan.positions / (taps * math.prod(plan.outputs))
    reason = f"Winograd patches of {plan.outputs[0]}x{plan.outputs[1]} outputs need {share:.0%} of the multiplications"
    flops = 2 * taps * plan.depth * task.output.count
    task.add(kernel, blocks * plan.groups, reason, flops=flops, in_place=task.operands)


for _outputs in (2, 3, 4):
    _register = algorithm(f"winograd{_outputs}", p.Convolution, partial(_cost, outputs=_outputs))
    _register(partial(_winograd, outputs=_outputs))
