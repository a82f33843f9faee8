"""Pooling with vectors along the lines of each channel's plane, one axis at a time.

A block of output lines goes through three stages in L1. The rows under each line are combined into one, between
padding. Then each element is combined with those after it, as if all those rows were one. Last, the elements at which
a window starts are picked out. So a window costs its height plus the logarithm of its width, and not its area.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Register
from cliffless.cpu.kernels import arithmetic, costs
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.convolutions.images import Sweep, new_planes, sweeps
from cliffless.cpu.kernels.pools.channels import TRANSPOSING, total_type
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.tensors.folding import COMBINE, identity, reduce_row
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import BFLOAT16, FLOAT32, INT32
from cliffless.graph.sizes import Dim
from cliffless.plan.views import View

_BLOCK = 2048  # elements of the combined rows
_RADIX = 4  # how many times wider each sweep makes the runs that it combines
_MOST_DIRECT_TAPS = 7  # that one sweep combines into finished windows
_MOST_UNROLLED_ROWS = 5
_FAR = 2**29  # further than any window of a block reaches, given the limit on spans and strides
_LINE_CYCLES = 14  # to find a line, in two of the stages
_WINDOW_CYCLES = 14  # to combine the lanes of one window
_BLOCK_CYCLES = 150


def _levels(taps: int) -> list[tuple[int, int]]:
    """(width, count) of the runs of taps that make up a window: the digits of its size, the lowest first."""
    levels = []
    width = 1
    while taps > _MOST_DIRECT_TAPS:
        taps, digit = divmod(taps, _RADIX)
        levels.append((width, digit))
        width *= _RADIX
    return [*levels, (width, taps)]


@dataclass(frozen=True)
class _Blocks:
    """A block is `height` output lines, of any planes, cut to a strip of `width` pixels."""

    across: Sweep
    lanes: int
    lines: Dim
    width: Dim
    strips: Dim

    @staticmethod
    def of(task: CpuTask) -> _Blocks:
        image, down, across = sweeps(task)
        widest = max(max(_BLOCK, 4 * across.span) // across.stride, 1)
        width, strips = even_blocks(across.positions, widest)
        return _Blocks(across, task.lanes, image.shape[0] * image.shape[3] * down.positions, width, strips)

    @property
    def pitch(self) -> Dim:
        """The elements of a combined row."""
        return (self.width - 1) * self.across.stride + self.across.span

    @property
    def height(self) -> Dim:
        return sizes.select(sizes.less(1, self.strips), 1, sizes.maximum(_BLOCK // self.pitch, 1))

    @property
    def count(self) -> Dim:
        return sizes.ceil_divide(self.lines, self.height) * self.strips

    @property
    def _sliding_cycles(self) -> float:
        """For each element of a combined row. Most loads straddle two lines of the cache."""
        return (6 * len(_levels(self.across.taps)) - 5 + _levels(self.across.taps)[-1][1]) / self.lanes

    @property
    def _window_cycles(self) -> float:
        return self.across.taps / self.lanes + _WINDOW_CYCLES

    @property
    def slides(self) -> bool:
        """Whether a window is combined at every element, or else only where the stride puts one."""
        return self.across.dilation > 1 or self._sliding_cycles * self.across.stride < self._window_cycles

    def line_cycles(self, rows: int) -> Dim:
        """For a strip of a line whose windows are this high."""
        combining = sizes.ceil_divide(self.pitch, self.lanes) * (rows + 3)
        picking = sizes.ceil_divide(self.width, self.lanes) * (4 + min(self.across.stride, self.lanes))
        if self.slides:
            return combining + costs.times(self.pitch, self._sliding_cycles) + picking + _LINE_CYCLES
        return combining + costs.times(self.width, self._window_cycles) + picking + _LINE_CYCLES


class _Block:
    """Emits the stages of one block."""

    def __init__(self, task: CpuTask, kernel: Kernel, blocks: _Blocks, number: Register):
        assert isinstance(task.primitive, p.Pool)
        self._task = task
        self._pool = task.primitive
        self._kernel = kernel
        self._image, self._down, self._across = sweeps(task)
        self._operation = "fmax" if self._pool.operation == "max" else "sum"
        self._dtype = total_type(task)
        self._lanes = blocks.lanes
        self._blocks = blocks
        band, strip = kernel.unravel(number, [kernel.argument(blocks.strips)])
        self._first_line, self._last_line = kernel.span(band, blocks.height, blocks.lines)
        self._left, self._right = kernel.span(strip, blocks.width, self._across.positions)
        self._pitch = kernel.argument(blocks.pitch)
        # The lanes past a row's end are loaded, combined and stored with the rest, and never picked.
        room = blocks.height * blocks.pitch + self._across.span + 6 * self._lanes
        self._rows = kernel.scratch(room, self._dtype)
        self._windows = kernel.scratch(room, self._dtype)

    def emit(self) -> None:
        self._combine_rows()
        if self._blocks.slides:
            self._slide_window()
        else:
            self._combine_each_window()
        self._write_lines()

    def _lines(self) -> Iterator[tuple[Register, Register, Register]]:
        """Emits a loop over the lines, yielding where each begins in the block, its plane, and its windows' top row."""
        kernel = self._kernel
        height = kernel.argument(self._down.positions)
        plane, y = map(Variable, kernel.unravel(self._first_line, [height]))
        with kernel.loop(0, self._last_line - self._first_line) as line:
            yield line, plane.value, y.value * self._down.stride - kernel.argument(self._down.before)
            ends_plane = (y.value + 1).equals(height)
            plane.value += ends_plane.select(1, 0)
            y.value = ends_plane.select(0, y.value + 1)

    def _combine_rows(self) -> None:
        kernel, down, lanes = self._kernel, self._down, self._lanes
        height = kernel.argument(down.size)
        width = kernel.argument(self._across.size)
        start = self._left * self._across.stride - kernel.argument(self._across.before)
        row_step = width * down.dilation
        # A load may take in pixels of the neighbouring rows, as long as it stays within the image.
        safe_corners = (kernel.argument(self._image.count) - self._pitch - lanes).at_least(0)
        whole_corners = (safe_corners - row_step * (down.taps - 1)).at_least(0)
        whole_tops = (height - (down.span - 1)).at_least(0)
        for line, plane, top in self._lines():
            corner = (plane * height + top) * width + start
            pixels = kernel.pointer(self._image) + corner
            is_whole = top.within(whole_tops) & corner.within(whole_corners)
            for unrolled in kernel.either(is_whole) if down.taps <= _MOST_UNROLLED_ROWS else [False]:
                if unrolled:
                    for offset, _, total in self._row_vectors(line, start, width):
                        for row in range(down.taps):
                            self._take(total, (pixels + (offset + row_step * row)).load(lanes))
                    continue
                low, high = map(kernel.index, down.taps_within(top, height))
                is_safe = (corner + low * row_step >= 0) & (corner + (high - 1) * row_step < safe_corners)
                for loads_all in kernel.either(is_safe):
                    for offset, inside, total in self._row_vectors(line, start, width):
                        with kernel.loop(low, high) as tap:
                            source = pixels + (offset + row_step * tap)
                            self._take(total, source.load(lanes) if loads_all else source.load_where(inside))

    def _row_vectors(
        self, line: Register, start: Register, width: Register
    ) -> Iterator[tuple[Register, Register, Variable[Register]]]:
        """Emits a loop along a combined row, yielding the offset, which lanes are in the image, and their totals."""
        kernel, lanes = self._kernel, self._lanes
        nothing = identity(kernel, self._operation, self._dtype, lanes)
        first, limit = _narrowed(start, width)
        columns = Variable(kernel.vector(range(lanes), INT32) + first)
        with kernel.loop(0, self._pitch, lanes) as offset:
            inside = columns.value.within(limit)
            total = Variable(nothing)
            yield offset, inside, total
            (self._rows + (line * self._pitch + offset)).store(inside.select(total.value, nothing))
            columns.value += lanes

    def _take(self, total: Variable[Register], pixels: Register) -> None:
        total.value = COMBINE[self._operation](total.value, pixels.to(self._dtype))

    def _slide_window(self) -> None:
        """Each sweep adds a digit's runs to the windows, and widens the runs in place."""
        kernel, lanes = self._kernel, self._lanes
        combine = COMBINE[self._operation]
        dilation = self._across.dilation
        levels = _levels(self._across.taps)
        done = 0
        for width, count in levels:
            with kernel.loop(0, (self._last_line - self._first_line) * self._pitch, lanes) as offset:
                runs, windows = self._rows + offset, self._windows + offset
                terms = [(runs + (done + run * width) * dilation).load(lanes) for run in range(count)]
                if terms:
                    windows.store(reduce(combine, [windows.load(lanes), *terms] if done else terms))
                if width < levels[-1][0]:
                    runs.store(reduce(combine, [(runs + run * width * dilation).load(lanes) for run in range(_RADIX)]))
            done += width * count

    def _combine_each_window(self) -> None:
        kernel, across = self._kernel, self._across
        with kernel.loop(0, self._last_line - self._first_line) as line, kernel.loop(0, self._right - self._left) as x:
            window = self._rows + (line * self._pitch + x * across.stride)
            self._windows[line * self._pitch + x] = reduce_row(
                kernel, self._operation, self._dtype, across.taps, lambda tap, *lanes: (window + tap).load(*lanes)
            )

    def _write_lines(self) -> None:
        kernel, lanes = self._kernel, self._lanes
        stride = self._across.stride if self._blocks.slides else 1
        width = self._right - self._left
        output_width = kernel.argument(self._across.positions)
        output = kernel.pointer(self._task.output) + (self._first_line * output_width + self._left)
        count = (self._last_line - self._first_line) * width
        columns = self._count_columns() if self._pool.operation == "average" else None
        for line, _, top in self._lines():
            rows = self._counted(self._down, top, self._limit(self._down))
            with kernel.loop(0, width, lanes) as x:
                windows = self._windows + (line * self._pitch + x * stride)
                totals = windows.load_strided(lanes, stride, None if stride <= _RADIX else width - x)
                if columns:
                    totals /= (columns + x).load(lanes) * rows
                results = arithmetic.compute(kernel, self._task.epilogue, [totals], lanes)
                place = line * width + x
                for is_overwritten in kernel.either(place + lanes <= count):  # what passes the line's end
                    (output + place).store(results, None if is_overwritten else count - place)

    def _count_columns(self) -> Pointer:
        """How many columns the average of each window of the strip divides by."""
        kernel, across, lanes = self._kernel, self._across, self._lanes
        counts = kernel.scratch(self._blocks.width + lanes, self._dtype)
        first, limit = _narrowed(self._left * across.stride - kernel.argument(across.before), self._limit(across))
        firsts = Variable(kernel.vector(range(0, lanes * across.stride, across.stride), INT32) + first)
        with kernel.loop(0, self._right - self._left, lanes) as x:
            (counts + x).store(self._counted(across, firsts.value, limit))
            firsts.value += lanes * across.stride
        return counts

    def _limit(self, sweep: Sweep) -> Register:
        return self._kernel.argument(sweep.size + (sweep.after if self._pool.counts_padding else 0))

    def _counted(self, sweep: Sweep, first: Register, limit: Register) -> Register:
        low, high = map(first.like, sweep.taps_within(first, limit))
        return (high if self._pool.counts_padding else high - low).at_least(1).to(self._dtype)


def _narrowed(first: Register, limit: Register) -> tuple[Register, Register]:
    """A position and the end of its axis as int32. Both are moved back, which the windows near it cannot tell."""
    moved = limit - first.at_least(0)
    return first.at_most(0).at_least(-_FAR).to(INT32), moved.at_least(0).at_most(_FAR).to(INT32)


def _is_in_planes(view: View) -> bool:
    rank = len(view.shape)
    return view.transposed((0, rank - 1, *range(1, rank - 1))).is_dense


def _writes_directly(task: CpuTask) -> bool:
    return _is_in_planes(task.output) and not task.operands


def _cost(task: CpuTask) -> Dim:
    image, down, _ = sweeps(task)
    blocks = _Blocks.of(task)
    copied = [image] * (not _is_in_planes(image)) + [task.output] * (not _writes_directly(task))
    pooling = blocks.lines * blocks.strips * blocks.line_cycles(down.taps) + blocks.count * _BLOCK_CYCLES
    return costs.STEP_CYCLES + pooling + costs.times(sum(map(costs.copying, copied), 0), TRANSPOSING)


@algorithm("planar", p.Pool, _cost, writes_anywhere=True, suits="long lines that lie in planes, or have few channels")
def planar(task: CpuTask) -> None:
    (image,) = task.inputs
    if image.dtype == BFLOAT16:
        image = task.copy(image, new_planes(replace(image, dtype=FLOAT32)))
    elif not _is_in_planes(image):
        image = task.copy(image, new_planes(image))
    if _writes_directly(task):
        _pool_planes(replace(task, inputs=[image]))
        return
    planes = new_planes(replace(task.output, dtype=total_type(task)))
    _pool_planes(task.subtask(task.primitive, [image], planes))
    task.perform(p.Map(task.epilogue), [planes, *task.operands], task.output)


def _pool_planes(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Pool)
    _, down, across = sweeps(task)
    blocks = _Blocks.of(task)
    together, chunks = even_blocks(blocks.count, per_chunk(blocks.height * blocks.line_cycles(down.taps)))

    kernel = task.kernel(task.primitive.operation, f"{down.taps}x{across.taps}")
    with kernel.loop(*kernel.span(kernel.chunk, together, blocks.count)) as number:
        _Block(task, kernel, blocks, number).emit()
    reason = "vectors run along the lines of each plane, and the window goes one axis at a time"
    task.add(kernel, chunks, reason, flops=(down.taps + across.taps) * task.output.count)
