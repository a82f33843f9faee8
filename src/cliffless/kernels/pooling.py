"""Max and average pooling."""

from __future__ import annotations

from cliffless.codegen.function import Variable
from cliffless.codegen.registers import Index, Register, split
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.evaluate import reduction_identity
from cliffless.kernels.depthwise import vectors
from cliffless.kernels.epilogue import Epilogue, Sum
from cliffless.kernels.images import Sweep, sweeps
from cliffless.kernels.task import Task, algorithm
from cliffless.kernels.writer import even_blocks, per_chunk


@algorithm("pool", p.Pool)
def pool(task: Task) -> None:
    """A maximum ignores NaN, as ONNX Runtime's does."""
    assert isinstance(task.primitive, p.Pool)
    operation, counts_padding = task.primitive.operation, task.primitive.counts_padding
    image, down, across = sweeps(task)
    image, lanes = task.channels_last(image), task.lanes
    channels, taps = image.shape[3], down.taps * across.taps
    pixels = sizes.product(task.output.shape[:-1])
    together, chunks = even_blocks(pixels, per_chunk(channels * taps // lanes + 30))
    # Several vectors at once hide the latency of each one's chain of taps.
    group = next(
        count for count in (4, 2, 1) if count == 1 or sizes.exact_quotient(channels, count * lanes) is not None
    )

    kernel = task.kernel(operation, f"{down.taps}x{across.taps}")
    epilogue = Epilogue.of(task, kernel, starts_from_bias=False)

    def window(sweep: Sweep, position: Register) -> tuple[Register, Index, Index, Index]:
        """Where the window starts, its range of taps inside the image, and how many taps an average counts."""
        first = position * sweep.stride - kernel.argument(sweep.before)
        low, high = sweep.taps_within(first, kernel.argument(sweep.size))
        if counts_padding:
            return first, low, high, sweep.taps_within(first, kernel.argument(sweep.size + sweep.after))[1]
        return first, low, high, high - low

    with kernel.loop(*kernel.span(kernel.chunk, together, pixels)) as pixel:
        sample, y, x = kernel.unravel(pixel, [kernel.argument(down.positions), kernel.argument(across.positions)])
        (top, *rows, height), (left, *columns, width) = window(down, y), window(across, x)
        source = kernel.pointer(image) + sample * kernel.argument(image.strides[0])
        for channel, real in vectors(kernel, kernel.size(channels), group * lanes):
            start = reduction_identity("max" if operation == "max" else "sum", image.dtype)
            total = Variable(kernel.constant(start, image.dtype, group * lanes))
            with kernel.loop(rows[0], rows[1]) as row, kernel.loop(columns[0], columns[1]) as column:
                offset = (top + row * down.dilation) * kernel.argument(image.strides[1]) + channel
                offset += (left + column * across.dilation) * kernel.size(image.strides[2])
                vector = (source + offset).load(group * lanes, real)
                total.value = total.value.at_least(vector) if operation == "max" else total.value + vector
            result = total.value
            if operation == "average":
                result = result / kernel.index(height * width).at_least(1).to(image.dtype)
            parts = enumerate(split(result, group))
            epilogue.at(pixel, channel).store([Sum(part, 0, index * lanes, real) for index, part in parts])
    task.add(kernel, chunks, "vectors run along channels, and padding is skipped", flops=taps * task.output.count)
