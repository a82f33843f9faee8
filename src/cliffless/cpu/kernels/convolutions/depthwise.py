"""Depthwise convolution: a run of pixels by one vector of channels, loading each input column once per row of taps."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels import arithmetic, costs
from cliffless.cpu.kernels.chunks import even_blocks, even_chunks
from cliffless.cpu.kernels.convolutions.images import Span, Sweep, reordering_cost, sweeps
from cliffless.cpu.kernels.epilogue import Epilogue, Sum
from cliffless.cpu.kernels.lookahead import Lookahead, tick_count
from cliffless.cpu.kernels.loops import runs, tall_count, vectors, widths
from cliffless.cpu.kernels.products.microkernel import rows_of_tile
from cliffless.cpu.kernels.products.packing import pack
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.weights.float_sums import fits_float_sums, with_float_sums
from cliffless.cpu.kernels.weights.operands import is_plain, padding_pixel
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.views import View

_MOST_UNROLLED_TAPS = 7
_MOST_UNROLLED_WINDOW = 9  # in a larger one, finding each row costs little beside its sums
_PIECE = 5  # the taps of a longer row that are unrolled together
_LAST_RUN = 3  # the pixels that are left over go so many at a time, since one alone would wait for its FMAs
_WIDEST_GROUP = 8
_LINE_CYCLES = 30  # to find a line and start its loops
_MOST_PIXELS_IN_A_STRIP = 512


def run_length(across: Sweep) -> int:
    """The run of pixels that covers a row of the nominal width in the fewest cycles."""

    def cycles(length: int) -> float:
        width = max(nominal(across.positions), 1)
        tall = tall_count(width, length)
        short, rest = divmod(width - tall * length, length - 1)
        return width - rest + 1.5 * (tall + short) + (_LAST_RUN + 2) * math.ceil(rest / _LAST_RUN)

    return min((8, 7, 6, 5), key=cycles)


@dataclass(frozen=True)
class DepthwiseRow:
    """Emits one row of output. Weights are packed as (vectors, taps, group, lanes)."""

    down: Sweep
    across: Sweep
    channels: int  # of the output
    lanes: int
    pixel_stride: Index
    height: Register
    width: Register
    top_pad: Register
    left_pad: Register
    zeros: Pointer
    multiplier: int = 1  # it divides the lanes, or they divide it
    zero_point: Register | None = None  # of an image of bytes, which `zeros` then holds
    group: int = 1  # neighbouring channels that are mixed among themselves; it divides the lanes
    tick: Callable[[], None] = lambda: None  # emitted before each run of each vector

    @staticmethod
    def of(task: CpuTask, kernel: Kernel, channels: int, pixel_stride: Index, multiplier: int = 1) -> DepthwiseRow:
        _, down, across = sweeps(task)
        height, width, top, left = map(kernel.argument, (down.size, across.size, down.before, across.before))
        zeros = kernel.pointer(padding_pixel(task, task.lanes))
        zero_point = None if is_plain(task) else zeros.load().to(np.int32)
        return DepthwiseRow(
            down, across, channels, task.lanes, pixel_stride, height, width, top, left, zeros, multiplier, zero_point
        )

    def emit(
        self,
        y: Register,
        left: Index,
        count: Register,
        row_at: Callable[[Register], Pointer],
        weights: Pointer,
        epilogue: Epilogue,
    ) -> None:
        """`count` pixels from column `left`, where `epilogue` stands."""
        code = y.function
        down, across = self.down, self.across
        rows = self._rows_within(y * down.stride - self.top_pad, row_at)
        for start, length, overshoots in runs(code, count, run_length(across), _LAST_RUN):
            x = (start + left) * across.stride - self.left_pad
            # Pixels past the end land on the last real one, which is stored after them.
            places = rows_of_tile(count, start, length, overshoots)
            accumulate = partial(self._accumulate, overshoots=overshoots)
            for channel, real in vectors(code, self.channels, self.lanes):
                here = epilogue.at(start, channel)
                self.tick()
                initial = here.initial(weights.dtype, self.lanes, 0, real)
                sums = [Variable(initial) for _ in range(length)]
                for tap, row in rows():
                    source = row + (x * self.pixel_stride + channel // self.multiplier)
                    taps = weights + (channel * down.taps + tap * self.lanes) * (across.taps * self.group)
                    if across.taps <= _MOST_UNROLLED_TAPS:
                        for member in range(self.group):
                            accumulate(sums, source, x, taps, across.taps, real, member)
                    else:
                        for shift, piece, piece_taps in self._pieces(taps):
                            accumulate(sums, source + shift * self.pixel_stride, x + shift, piece, piece_taps, real)
                finished = [Sum(total.value, place, 0, real) for place, total in zip(places, sums)]
                here.store(finished[::-1] if overshoots else finished)

    def _rows_within(
        self, top: Register, row_at: Callable[[Register], Pointer]
    ) -> Callable[[], Iterator[tuple[Index, Pointer]]]:
        """An emitter of the loop over a window's rows inside the image, which yields each one's tap and start."""
        code = top.function
        down = self.down
        if down.taps * self.across.taps * self.group > _MOST_UNROLLED_WINDOW:
            low, high = down.taps_within(top, self.height)

            def looped() -> Iterator[tuple[Index, Pointer]]:
                with code.loop(low, high) as tap:
                    yield tap, row_at(top + tap * down.dilation)

            return looped
        rows = [(y.within(self.height), row_at(y)) for y in (top + tap * down.dilation for tap in range(down.taps))]

        def unrolled() -> Iterator[tuple[Index, Pointer]]:
            for tap, (inside, row) in enumerate(rows):
                with code.when(inside):
                    yield tap, row

        return unrolled

    def _pieces(self, weights: Pointer) -> Iterator[tuple[Register, Pointer, int]]:
        """Emits loops over a long row of taps, yielding each piece's distance in pixels, weights and taps."""
        for start, stop, count in widths(self.across.taps, (_PIECE, 1)):
            with weights.function.loop(start, stop, count) as column:
                yield column * self.across.dilation, weights + column * self.lanes, count

    def _accumulate(
        self,
        sums: list[Variable[Register]],
        source: Pointer,
        x: Register,
        weights: Pointer,
        taps: int,
        real: Index | None,
        member: int = 0,
        *,
        overshoots: bool,
    ) -> None:
        across = self.across
        factors = [(weights + (tap * self.group + member) * self.lanes).load(self.lanes) for tap in range(taps)]
        users: dict[int, list[tuple[int, int]]] = {}  # for each column of the image, the (pixel, tap) that read it
        for pixel in range(len(sums)):
            for tap in range(taps):
                users.setdefault(pixel * across.stride + tap * across.dilation, []).append((pixel, tap))
        # If all the run's windows are real, only columns as near its ends as the padding is wide can be outside.
        safe = range(sizes.bounds(across.before)[1], max(users) + 1 - sizes.bounds(across.after)[1])
        totals = [total.value for total in sums]
        for column in sorted(users):
            pointer = source + self.pixel_stride * column
            if overshoots or column not in safe:
                pointer = pointer.only_if((x + column).within(self.width), self.zeros)
            vector = self._load(pointer, real, member)
            if self.zero_point is not None:
                vector = (vector.to(np.int32) - self.zero_point).to(weights.dtype)
            vector = arithmetic.convert(vector, weights.dtype)
            for pixel, tap in users[column]:
                totals[pixel] = vector.multiply_add(factors[tap], totals[pixel])
        for variable, total in zip(sums, totals):
            variable.value = total

    def _load(self, pointer: Pointer, real: Index | None, member: int) -> Register:
        """In each lane, the input channel that this output channel reads, or that `member` of its group."""
        if self.group == self.lanes:
            return pointer[member].splat(self.lanes)
        if self.group > 1:
            members = [lane - lane % self.group + member for lane in range(self.lanes)]
            return pointer.load(self.lanes, real).shuffle(members)
        if self.multiplier == 1:
            return pointer.load(self.lanes, real)
        count = math.ceil((real if isinstance(real, int) else self.lanes) / self.multiplier)
        return pointer.load(self.lanes, count).shuffle([lane // self.multiplier for lane in range(self.lanes)])


def is_depthwise(primitive: p.Primitive, weights_shape: sizes.Shape) -> bool:
    return isinstance(primitive, p.Convolution) and primitive.groups > 1 and weights_shape[-2] == 1


def _cycles(task: CpuTask, cycles_per_tap: float) -> Dim:
    """Rows of the window that lie in the padding are left out, and columns are not."""
    image, down, across = sweeps(task)
    group, channels = map(nominal, task.inputs[1].shape[-2:])
    row_cycles = math.ceil(channels / task.lanes) * across.taps * group * cycles_per_tap
    each_image = costs.times(down.reads * (across.positions + 1), row_cycles) + down.positions * _LINE_CYCLES
    return image.shape[0] * each_image + reordering_cost(task)


def _cost(task: CpuTask) -> Dim | None:
    weights = task.inputs[1]
    if not is_depthwise(task.primitive, weights.shape) or not (is_plain(task) or fits_float_sums(task)):
        return None
    return _cycles(task, 0.6)


def _narrow_groups_cost(task: CpuTask) -> Dim | None:
    """Groups narrower than a vector would leave lanes empty in a matrix product."""
    assert isinstance(task.primitive, p.Convolution)
    *_, taps, group, channels = map(nominal, task.inputs[1].shape)
    if not is_plain(task) or group * task.primitive.groups != channels or task.primitive.groups == 1:
        return None
    if not 1 < group <= _WIDEST_GROUP or task.lanes % group or taps > _MOST_UNROLLED_TAPS:
        return None
    return _cycles(task, 0.6)


def _spread_image(task: CpuTask, image: View, channels: int) -> tuple[View, int]:
    """The image channels-last, and how many neighbouring outputs read each of its channels."""
    multiplier = max(channels // nominal(image.shape[3]), 1)
    if task.lanes % multiplier and multiplier % task.lanes:  # no fixed shuffle spreads these channels over the lanes
        repeated = image.with_unit_axis(4).broadcast((*image.shape, multiplier))
        image = task.reshape(repeated, (*image.shape[:3], channels))
        multiplier = 1
    return task.channels_last(image), multiplier


def _fetch_next_row(
    task: CpuTask,
    kernel: Kernel,
    image: View,
    row: DepthwiseRow,
    line: Register,
    sample: Register,
    y: Register,
    strip: Span,
) -> Lookahead:
    """What output row `line + 1` will read and write in this strip."""
    down, across = row.down, row.across
    left, right = strip
    strides = across.stride * down.stride
    lookahead = Lookahead(kernel, tick_count(right - left, run_length(across)) * (row.channels // row.lanes))
    below = sample * row.height + y * down.stride - row.top_pad + down.span
    lookahead.add(image, below * row.width + left * strides, (right - left) * strides)
    lookahead.add(task.output, (line + 1) * kernel.argument(across.positions) + left, right - left)
    return lookahead


@algorithm("grouped", p.Convolution, _narrow_groups_cost)
@algorithm("depthwise", p.Convolution, _cost)
def depthwise(task: CpuTask) -> None:
    task = task if is_plain(task) else with_float_sums(task)
    image, down, across = sweeps(task)
    group, channels = map(nominal, task.inputs[1].shape[-2:])
    lanes = task.lanes
    taps = down.taps * across.taps * group
    image, multiplier = _spread_image(task, image, channels)
    packed = pack(task, task.reshape(task.inputs[1], (taps, channels)), lanes)
    lines = image.shape[0] * down.positions
    strip_width, strips = even_blocks(across.positions, _MOST_PIXELS_IN_A_STRIP)
    band_height, bands = even_chunks(lines, strip_width * channels * taps // lanes)

    kernel = task.kernel(f"{down.taps}x{across.taps}", f"{run_length(across)}x{lanes}")
    row = DepthwiseRow.of(task, kernel, channels, kernel.size(image.strides[2]), multiplier)
    band, strip = kernel.unravel(kernel.chunk, [kernel.argument(strips)])
    left, right = kernel.span(strip, strip_width, across.positions)
    epilogue = Epilogue.of(task, kernel)
    row_stride = kernel.argument(image.strides[1])
    with kernel.loop(*kernel.span(band, band_height, lines)) as line:
        sample, y = kernel.unravel(line, [kernel.argument(down.positions)])
        source = kernel.pointer(image) + sample * kernel.argument(image.strides[0])
        here = epilogue.at(line * kernel.argument(across.positions) + left, 0)
        lookahead = _fetch_next_row(task, kernel, image, row, line, sample, y, (left, right))
        row = replace(row, group=group, tick=lookahead.tick)
        row.emit(y, left, right - left, lambda y: source + y * row_stride, kernel.pointer(packed), here)
    reason = f"each output reads only {group} of the channels, so vectors run along channels"
    task.add(kernel, bands * strips, reason, flops=2 * taps * task.output.count, in_place=task.operands)
