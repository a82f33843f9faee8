"""Copies a block of an image into a thread's scratch: channels-last, converted, and with its padding."""

from __future__ import annotations

from collections.abc import Sequence

from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register, join
from cliffless.cpu.kernels import arithmetic
from cliffless.cpu.kernels.convolutions.images import Sweep
from cliffless.cpu.kernels.loops import widths
from cliffless.cpu.kernels.weights.format import Stager
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import sizes
from cliffless.graph.formula import Formula
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.views import View

MOST_PLANES = 4  # that the copy interleaves itself


def staged_length(sweep: Sweep, positions: Dim) -> Dim:
    """The pixels along one axis that a block of this many window positions holds."""
    covered = (positions - 1) * sweep.stride + 1
    return covered + (sweep.taps - 1) * (1 if sweep.dilation == 1 else sizes.minimum(sweep.dilation, covered))


class Extent:
    """A block along one axis. Where dilation sets taps further apart than the block is long, it omits the gaps."""

    def __init__(self, kernel: Kernel, sweep: Sweep, index: Register, most: Dim):
        self.sweep = sweep
        self.size = kernel.argument(sweep.size)
        self.first, end = kernel.span(index, most, sweep.positions)
        self.positions = end - self.first
        self.origin = self.first * sweep.stride - kernel.argument(sweep.before)
        covered = (self.positions - 1) * sweep.stride + 1
        self.tap_step: Index = 1 if sweep.dilation == 1 else covered.at_most(sweep.dilation)
        self.length = covered + self.tap_step * (sweep.taps - 1)

    def pixel(self, staged: Register) -> Register:
        """The image's row or column for one of the block's."""
        if self.sweep.dilation == 1:
            return self.origin + staged
        return self.origin + staged + staged // self.tap_step * (self.sweep.dilation - self.tap_step)

    def pieces(self) -> Index:
        """How many runs of neighbouring pixels the block consists of."""
        if not isinstance(self.tap_step, Register):
            return 1
        return (self.tap_step < self.sweep.dilation).select(self.sweep.taps, 1)


def _copy_pixels(
    stager: Stager, image: View, conversions: Sequence[Formula], source: Pointer, destination: Pointer, count: Register
) -> None:
    kernel = stager.kernel
    channels = nominal(image.shape[3])
    pixel_stride, channel_stride = (kernel.size(stride) for stride in image.strides[2:])
    is_one_run = image.strides[2] == channels and (channels == 1 or image.strides[3] == 1)
    if is_one_run and not conversions:
        stager.move(source, destination, count * channels)
    elif not 0 < channels <= MOST_PLANES:
        with kernel.loop(0, count) as pixel:
            stager.move(source + pixel * pixel_stride, destination + pixel * channels, channels)
    else:
        for start, stop, wide in widths(count, (kernel.target.lanes(image.dtype), 1)):
            with kernel.loop(start, stop, wide) as pixel:
                first = source + pixel * pixel_stride
                planes = [(first + channel_stride * c).load_strided(wide, pixel_stride) for c in range(channels)]
                for channel, conversion in enumerate(conversions):
                    planes[channel] = arithmetic.compute(kernel, conversion, [planes[channel]], wide)
                pixels = _interleaved(planes)
                (destination + pixel * channels).store(stager.convert(pixels))


def _interleaved(planes: list[Register]) -> Register:
    """A vector for each channel, as one vector of whole pixels."""
    lanes = planes[0].lanes
    order = [channel * lanes + lane for lane in range(lanes) for channel in range(len(planes))]
    return join((planes * MOST_PLANES)[:MOST_PLANES]).shuffle(order)


def stage(
    stager: Stager,
    image: View,
    conversions: Sequence[Formula],
    sample: Register,
    block: Pointer,
    down: Extent,
    across: Extent,
) -> None:
    """Each piece of each row is padding, then pixels `first` to `last` of the image, then padding again."""
    kernel = stager.kernel
    channels = nominal(image.shape[3])
    pieces = across.pieces()
    source = kernel.pointer(image) + sample * kernel.argument(image.strides[0])
    width = across.length // pieces
    with kernel.loop(0, pieces) as piece:
        left = across.pixel(piece * width)
        first = (-left).at_least(0).at_most(width)
        last = (across.size - left).at_most(width).at_least(first)
        with kernel.loop(0, down.length) as row:
            destination = block + (row * across.length + piece * width) * channels
            y = down.pixel(row)
            end = y.within(down.size).select(last, first)
            start = source + (y * kernel.argument(image.strides[1]) + (left + first) * kernel.size(image.strides[2]))
            stager.move(None, destination, first * channels)
            _copy_pixels(stager, image, conversions, start, destination + first * channels, end - first)
            stager.move(None, destination + end * channels, (width - end) * channels)
