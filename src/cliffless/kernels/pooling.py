"""Max and average pooling."""

from __future__ import annotations

from collections.abc import Sequence

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register, split
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.evaluate import reduction_identity
from cliffless.graph.formula import FLOAT32
from cliffless.kernels.epilogue import Epilogue, Sum
from cliffless.kernels.images import Sweep, sweeps
from cliffless.kernels.loops import vectors
from cliffless.kernels.task import Task, algorithm
from cliffless.kernels.writer import even_blocks, per_chunk

_MOST_UNROLLED_TAPS = 5


@algorithm("pool", p.Pool)
def pool(task: Task) -> None:
    """A maximum passes over NaN."""
    assert isinstance(task.primitive, p.Pool)
    operation, counts_padding = task.primitive.operation, task.primitive.counts_padding
    image, down, across = sweeps(task)
    image, lanes = task.channels_last(image), task.lanes
    channels, taps = image.shape[3], down.taps * across.taps
    pixel_cycles, lines = channels * taps // lanes + 10, image.shape[0] * down.positions
    strip_width, strips = even_blocks(across.positions, per_chunk(pixel_cycles))
    band_height, bands = even_blocks(lines, per_chunk(pixel_cycles * strip_width))
    # Several vectors at once hide the latency of each one's chain of taps.
    group = next(
        count for count in (4, 2, 1) if count == 1 or sizes.exact_quotient(channels, count * lanes) is not None
    )

    dtype = FLOAT32 if operation == "average" and image.dtype.kind != "f" else image.dtype
    kernel = task.kernel(operation, f"{down.taps}x{across.taps}")
    epilogue = Epilogue.of(task, kernel, starts_from_bias=False)

    def window(sweep: Sweep, position: Register) -> tuple[Register, Index, Index, Index]:
        """Where the window starts, its range of taps inside the image, and how many taps an average counts."""
        first = position * sweep.stride - kernel.argument(sweep.before)
        low, high = sweep.taps_within(first, kernel.argument(sweep.size))
        if counts_padding:
            return first, low, high, sweep.taps_within(first, kernel.argument(sweep.size + sweep.after))[1]
        return first, low, high, high - low

    band, strip = kernel.unravel(kernel.chunk, [kernel.argument(strips)])
    row_stride, pixel_stride = kernel.argument(image.strides[1]), kernel.size(image.strides[2])

    def combine(corner: Pointer, rows: Sequence[Index], columns: Sequence[Index], real: Index | None) -> Register:
        start = reduction_identity("max" if operation == "max" else "sum", dtype)
        total = Variable(kernel.constant(start, dtype, group * lanes))

        def take(row: Index, column: Index) -> None:
            pointer = corner + (row * down.dilation * row_stride + column * across.dilation * pixel_stride)
            vector = pointer.load(group * lanes, real).to(dtype)
            total.value = total.value.at_least(vector) if operation == "max" else total.value + vector

        with kernel.loop(rows[0], rows[1]) as row:
            if isinstance(columns[1], int):
                for tap in range(columns[1]):
                    take(row, tap)
            else:
                with kernel.loop(columns[0], columns[1]) as column:
                    take(row, column)
        return total.value

    with kernel.loop(*kernel.span(band, band_height, lines)) as line:
        sample, y = kernel.unravel(line, [kernel.argument(down.positions)])
        top, *rows, height = window(down, y)
        source = kernel.pointer(image) + (sample * kernel.argument(image.strides[0]) + top * row_stride)
        with kernel.loop(*kernel.span(strip, strip_width, across.positions)) as x:
            left = x * across.stride - kernel.argument(across.before)
            inside = (left >= 0) & (left + across.span <= kernel.argument(across.size))
            for unrolled in kernel.either(inside) if across.taps <= _MOST_UNROLLED_TAPS else [False]:
                _, *columns, width = (left, 0, across.taps, across.taps) if unrolled else window(across, x)
                for channel, real in vectors(kernel, kernel.size(channels), group * lanes):
                    result = combine(source + (left * pixel_stride + channel), rows, columns, real)
                    if operation == "average":
                        result = result / kernel.index(height * width).at_least(1).to(dtype)
                    sums = [Sum(part, 0, index * lanes, real) for index, part in enumerate(split(result, group))]
                    epilogue.at(line * kernel.argument(across.positions) + x, channel).store(sums)
    task.add(
        kernel, bands * strips, "vectors run along channels, and padding is skipped", flops=taps * task.output.count
    )
