"""Pooling with vectors along the channels of each pixel."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register, split
from cliffless.cpu.kernels import arithmetic, costs
from cliffless.cpu.kernels.chunks import even_blocks, even_chunks, per_chunk
from cliffless.cpu.kernels.convolutions.images import Sweep, reordering_cost, sweeps
from cliffless.cpu.kernels.epilogue import Epilogue, Sum
from cliffless.cpu.kernels.loops import vectors
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.evaluate import reduction_identity
from cliffless.graph.formula import BFLOAT16, FLOAT32, DType
from cliffless.graph.sizes import Dim

_MOST_UNROLLED_TAPS = 5  # of a row
_MOST_UNROLLED_WINDOW = 9
MOST_TOGETHER = 4  # vectors of channels
_MOST_OVERLAPPED_TAPS = 25  # past that, the CPU no longer starts a window while it waits for the one before
_TAP_LATENCY = 6  # in the time of a tap that does not wait
TRANSPOSING = 1.5  # the cost of a copy between planes and pixels, over that of a plain one
_LINE_CYCLES = 30  # to find a line and start its loops


def total_type(task: CpuTask) -> DType:
    """That of a pool's results, before the epilogue."""
    assert isinstance(task.primitive, p.Pool)
    dtype = task.inputs[0].dtype
    is_average_of_bytes = task.primitive.operation == "average" and dtype.kind != "f"
    return FLOAT32 if is_average_of_bytes or dtype == BFLOAT16 else dtype


def _vectors_together(task: CpuTask) -> int:
    """Several vectors at once hide the latency of each one's chain of taps."""
    channels = task.inputs[0].shape[-1]
    counts = (MOST_TOGETHER, 2)
    return next((count for count in counts if sizes.exact_quotient(channels, count * task.lanes) is not None), 1)


class _Taps(NamedTuple):
    """A window's taps along one axis."""

    low: Index  # the range of those inside the image
    high: Index
    counted: Index  # how many an average divides by

    @staticmethod
    def all_of(sweep: Sweep) -> _Taps:
        return _Taps(0, sweep.taps, sweep.taps)


class PoolRow:
    """Emits one row of a pool's output. A maximum passes over NaN."""

    def __init__(self, task: CpuTask, kernel: Kernel, row_stride: Index, pixel_stride: Index):
        assert isinstance(task.primitive, p.Pool)
        image, self._down, self._across = sweeps(task)
        self._pool = task.primitive
        self._kernel = kernel
        self._lanes = task.lanes
        self._channels = image.shape[3]
        self._row_stride, self._pixel_stride = row_stride, pixel_stride
        self._dtype = total_type(task)
        self._group = _vectors_together(task)

    def emit(
        self, y: Register, left: Index, right: Index, row_at: Callable[[Register], Pointer], epilogue: Epilogue
    ) -> None:
        """Columns `left` to `right`, where `epilogue` stands at column 0."""
        kernel = self._kernel
        down, across = self._down, self._across
        top, rows_inside = self._window(down, y)
        source = row_at(top)
        is_small = down.taps * across.taps <= _MOST_UNROLLED_WINDOW
        has_all_rows = self._is_inside(down, top)
        with kernel.loop(left, right) as x:
            first = x * across.stride - kernel.argument(across.before)
            inside = self._is_inside(across, first)
            if is_small:
                inside &= has_all_rows
            # A window that lies wholly inside the image has its taps unrolled.
            for unrolled in kernel.either(inside) if across.taps <= _MOST_UNROLLED_TAPS else [False]:
                rows = _Taps.all_of(down) if unrolled and is_small else rows_inside
                columns = _Taps.all_of(across) if unrolled else self._window(across, x)[1]
                for channel, real in vectors(kernel, kernel.size(self._channels), self._group * self._lanes):
                    result = self._combine(source + (first * self._pixel_stride + channel), rows, columns, real)
                    parts = enumerate(split(result, self._group))
                    epilogue.at(x, channel).store([Sum(part, 0, index * self._lanes, real) for index, part in parts])

    def _is_inside(self, sweep: Sweep, first: Register) -> Register:
        return (first >= 0) & (first + sweep.span <= self._kernel.argument(sweep.size))

    def _window(self, sweep: Sweep, position: Register) -> tuple[Register, _Taps]:
        """Where the window starts, and its taps."""
        kernel = self._kernel
        first = position * sweep.stride - kernel.argument(sweep.before)
        low, high = sweep.taps_within(first, kernel.argument(sweep.size))
        if self._pool.counts_padding:
            _, counted = sweep.taps_within(first, kernel.argument(sweep.size + sweep.after))
            return first, _Taps(low, high, counted)
        return first, _Taps(low, high, high - low)

    def _combine(self, corner: Pointer, rows: _Taps, columns: _Taps, real: Index | None) -> Register:
        """The maximum or the average of one window, for a group of vectors."""
        is_max = self._pool.operation == "max"
        lanes = self._group * self._lanes
        identity = reduction_identity("max" if is_max else "sum", self._dtype)
        total = Variable(self._kernel.constant(identity, self._dtype, lanes))
        for row in self._each(rows):
            for column in self._each(columns):
                down, across = row * self._down.dilation, column * self._across.dilation
                pointer = corner + (down * self._row_stride + across * self._pixel_stride)
                vector = arithmetic.convert(pointer.load(lanes, real), self._dtype)
                total.value = total.value.at_least(vector) if is_max else total.value + vector
        if is_max:
            return total.value
        return total.value / self._kernel.index(rows.counted * columns.counted).at_least(1).to(self._dtype)

    def _each(self, taps: _Taps) -> Iterator[Index]:
        """Unrolls a known range, and loops over any other."""
        low, high = taps.low, taps.high
        if isinstance(low, int) and isinstance(high, int):
            yield from range(low, high)
        else:
            with self._kernel.loop(low, high) as tap:
                yield tap


def pooling_cycles(task: CpuTask) -> Dim:
    """Of an image that is channels-last already."""
    image, down, across = sweeps(task)
    vector_count = sizes.ceil_divide(image.shape[3], task.lanes)
    is_unrolled = across.taps <= _MOST_UNROLLED_TAPS
    tap_cycles = sizes.maximum(vector_count, 1 if is_unrolled else 2)  # a lone vector waits for each tap
    if down.taps * across.taps > _MOST_OVERLAPPED_TAPS:
        tap_cycles = sizes.ceil_divide(vector_count, _vectors_together(task)) * _TAP_LATENCY
    pixel_cycles = 2 * vector_count + (3 if is_unrolled else 8)
    taps = costs.times(down.reads * across.reads * tap_cycles, 0.7)
    each_image = taps + down.positions * (across.positions * pixel_cycles + _LINE_CYCLES)
    return costs.STEP_CYCLES + image.shape[0] * each_image


def _cost(task: CpuTask) -> Dim:
    return pooling_cycles(task) + costs.times(reordering_cost(task), TRANSPOSING)


@algorithm("pool", p.Pool, _cost)
def pool(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Pool)
    image, down, across = sweeps(task)
    image = task.channels_last(image)
    taps = down.taps * across.taps
    pixel_cycles = image.shape[3] * taps // task.lanes + 10
    lines = image.shape[0] * down.positions
    strip_width, strips = even_blocks(across.positions, per_chunk(pixel_cycles))
    band_height, bands = even_chunks(lines, pixel_cycles * strip_width)

    kernel = task.kernel(task.primitive.operation, f"{down.taps}x{across.taps}")
    epilogue = Epilogue.of(task, kernel, starts_from_bias=False)
    row_stride = kernel.argument(image.strides[1])
    row = PoolRow(task, kernel, row_stride, kernel.size(image.strides[2]))
    band, strip = kernel.unravel(kernel.chunk, [kernel.argument(strips)])
    with kernel.loop(*kernel.span(band, band_height, lines)) as line:
        sample, y = kernel.unravel(line, [kernel.argument(down.positions)])
        source = kernel.pointer(image) + sample * kernel.argument(image.strides[0])
        here = epilogue.at(line * kernel.argument(across.positions), 0)
        left, right = kernel.span(strip, strip_width, across.positions)
        row.emit(y, left, right, lambda y: source + y * row_stride, here)
    reason = "vectors run along channels, and padding is skipped"
    task.add(kernel, bands * strips, reason, flops=taps * task.output.count)
