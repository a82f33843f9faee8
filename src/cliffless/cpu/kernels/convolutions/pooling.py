"""Max and average pooling."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register, split
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.convolutions.images import Sweep, sweeps
from cliffless.cpu.kernels.epilogue import Epilogue, Sum
from cliffless.cpu.kernels.loops import vectors
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.evaluate import reduction_identity
from cliffless.graph.formula import FLOAT32

_MOST_UNROLLED_TAPS = 5  # of a row
_MOST_UNROLLED_WINDOW = 9


class PoolRow:
    """Emits one row of a pool's output. A maximum passes over NaN."""

    def __init__(self, task: CpuTask, kernel: Kernel, row_stride: Index, pixel_stride: Index):
        assert isinstance(task.primitive, p.Pool)
        image, self._down, self._across = sweeps(task)
        self._pool, self._kernel, self._lanes, self._channels = task.primitive, kernel, task.lanes, image.shape[3]
        self._row_stride, self._pixel_stride = row_stride, pixel_stride
        self._dtype = FLOAT32 if self._pool.operation == "average" and image.dtype.kind != "f" else image.dtype
        # Several vectors at once hide the latency of each one's chain of taps.
        fitting = (count for count in (4, 2) if sizes.exact_quotient(self._channels, count * task.lanes) is not None)
        self._group = next(fitting, 1)

    def emit(
        self, y: Register, left: Index, right: Index, row_at: Callable[[Register], Pointer], epilogue: Epilogue
    ) -> None:
        """Columns `left` to `right`, where `epilogue` stands at column 0."""
        kernel, down, across, lanes = self._kernel, self._down, self._across, self._lanes
        top, *rows_inside = self._window(down, y)
        source = row_at(top)
        is_small, is_whole = down.taps * across.taps <= _MOST_UNROLLED_WINDOW, self._is_inside(down, top)
        with kernel.loop(left, right) as x:
            first = x * across.stride - kernel.argument(across.before)
            inside = self._is_inside(across, first) & is_whole if is_small else self._is_inside(across, first)
            for unrolled in kernel.either(inside) if across.taps <= _MOST_UNROLLED_TAPS else [False]:
                *rows, height = (0, down.taps, down.taps) if unrolled and is_small else rows_inside
                _, *columns, width = (first, 0, across.taps, across.taps) if unrolled else self._window(across, x)
                for channel, real in vectors(kernel, kernel.size(self._channels), self._group * lanes):
                    result = self._combine(source + (first * self._pixel_stride + channel), rows, columns, real)
                    if self._pool.operation == "average":
                        result = result / kernel.index(height * width).at_least(1).to(self._dtype)
                    parts = enumerate(split(result, self._group))
                    epilogue.at(x, channel).store([Sum(part, 0, index * lanes, real) for index, part in parts])

    def _is_inside(self, sweep: Sweep, first: Register) -> Register:
        return (first >= 0) & (first + sweep.span <= self._kernel.argument(sweep.size))

    def _window(self, sweep: Sweep, position: Register) -> tuple[Register, Index, Index, Index]:
        """Where the window starts, its range of taps inside the image, and how many taps an average counts."""
        kernel = self._kernel
        first = position * sweep.stride - kernel.argument(sweep.before)
        low, high = sweep.taps_within(first, kernel.argument(sweep.size))
        if self._pool.counts_padding:
            return first, low, high, sweep.taps_within(first, kernel.argument(sweep.size + sweep.after))[1]
        return first, low, high, high - low

    def _combine(
        self, corner: Pointer, rows: Sequence[Index], columns: Sequence[Index], real: Index | None
    ) -> Register:
        is_max, lanes = self._pool.operation == "max", self._group * self._lanes
        identity = reduction_identity("max" if is_max else "sum", self._dtype)
        total = Variable(self._kernel.constant(identity, self._dtype, lanes))
        for row in self._taps(*rows):
            for column in self._taps(*columns):
                down, across = row * self._down.dilation, column * self._across.dilation
                pointer = corner + (down * self._row_stride + across * self._pixel_stride)
                vector = pointer.load(lanes, real).to(self._dtype)
                total.value = total.value.at_least(vector) if is_max else total.value + vector
        return total.value

    def _taps(self, low: Index, high: Index) -> Iterator[Index]:
        if isinstance(low, int) and isinstance(high, int):
            yield from range(low, high)
        else:
            with self._kernel.loop(low, high) as tap:
                yield tap


@algorithm("pool", p.Pool)
def pool(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Pool)
    image, down, across = sweeps(task)
    image, taps = task.channels_last(image), down.taps * across.taps
    pixel_cycles, lines = image.shape[3] * taps // task.lanes + 10, image.shape[0] * down.positions
    strip_width, strips = even_blocks(across.positions, per_chunk(pixel_cycles))
    band_height, bands = even_blocks(lines, per_chunk(pixel_cycles * strip_width))

    kernel = task.kernel(task.primitive.operation, f"{down.taps}x{across.taps}")
    epilogue, row_stride = Epilogue.of(task, kernel, starts_from_bias=False), kernel.argument(image.strides[1])
    row = PoolRow(task, kernel, row_stride, kernel.size(image.strides[2]))
    band, strip = kernel.unravel(kernel.chunk, [kernel.argument(strips)])
    with kernel.loop(*kernel.span(band, band_height, lines)) as line:
        sample, y = kernel.unravel(line, [kernel.argument(down.positions)])
        source = kernel.pointer(image) + sample * kernel.argument(image.strides[0])
        here = epilogue.at(line * kernel.argument(across.positions), 0)
        row.emit(y, *kernel.span(strip, strip_width, across.positions), lambda y: source + y * row_stride, here)
    reason = "vectors run along channels, and padding is skipped"
    task.add(kernel, bands * strips, reason, flops=taps * task.output.count)
