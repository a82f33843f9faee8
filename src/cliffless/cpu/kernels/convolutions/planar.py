"""Convolution with vectors along a line of pixels, for too few channels to fill a vector.

It reads and writes planes, one for each channel. That is how a model's inputs and outputs usually lie, and how any
image of one channel does.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Register
from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.arithmetic import convert
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.convolutions.depthwise import is_depthwise
from cliffless.cpu.kernels.convolutions.images import Sweep, new_planes, sweeps
from cliffless.cpu.kernels.epilogue import Epilogue, Matrix, Sum
from cliffless.cpu.kernels.products.microkernel import Sums
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.weights.operands import as_type, is_plain
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import BFLOAT16, FLOAT32, INT32
from cliffless.graph.sizes import Dim, Shape, nominal
from cliffless.plan.views import View

_MOST_CHANNELS = 15  # of the image or of a group's output, whichever has fewer
_MOST_PLANES = 64  # that a group reads where nothing is transposed. More may push each other out of the cache.
_LONGEST_STRIDE = 4  # since the pixels that a stride skips are loaded too
_MOST_COLUMNS, _MOST_VECTORS = 4, 8  # of a tile
_LINE_CYCLES = 40  # to find a line and start its loops


def _has_planes(view: View) -> bool:
    return view.shape[-2] == 1 or view.strides[-2] == 1


def _in_planes(task: CpuTask, view: View) -> View:
    return view if _has_planes(view) else task.copy(view, new_planes(view))


def _as_one_line(view: View) -> View | None:
    """Each plane as a single line, if it has no gaps."""
    batch, *sides, channels = view.shape
    line = view.reshaped((batch, sizes.product(sides), channels))
    return line if line and _has_planes(line) else None


def _joining_lines(task: CpuTask) -> CpuTask:
    """A layer that reads each pixel alone need not stop at the end of each line."""
    assert isinstance(task.primitive, p.Convolution)
    if not replace(task.primitive, groups=1).is_pointwise:
        return task
    lines = [_as_one_line(view) for view in (task.inputs[0], task.output, *task.operands)]
    if None in lines:
        return task
    image, output, *operands = filter(None, lines)
    primitive = replace(task.primitive, window=p.Window((1,), (1,), (1,), (0,), (0,)))
    return replace(task, primitive=primitive, inputs=[image, task.inputs[1]], output=output, operands=operands)


@dataclass(frozen=True)
class _Layer:
    """A tile is `vectors` along a line for each of `tile_columns` output channels."""

    groups: int
    channels: int  # that a group reads
    columns: int  # that it writes
    tile_columns: int
    vectors: int
    lanes: int

    @staticmethod
    def of(task: CpuTask) -> _Layer:
        assert isinstance(task.primitive, p.Convolution)
        groups = task.primitive.groups
        channels, outputs = map(nominal, task.inputs[1].shape[-2:])
        columns = outputs // groups
        tile_columns = math.ceil(columns / math.ceil(columns / _MOST_COLUMNS))
        vectors = min((task.target.registers - 4) // (tile_columns + 1), _MOST_VECTORS)
        power_of_two = 1 << vectors.bit_length() - 1
        return _Layer(groups, channels, columns, tile_columns, power_of_two, task.lanes)

    @property
    def outputs(self) -> int:
        return self.groups * self.columns

    @property
    def group_tiles(self) -> int:
        return math.ceil(self.columns / self.tile_columns)


class _Line:
    """Emits the tiles along one line of the output."""

    def __init__(self, task: CpuTask, kernel: Kernel, layer: _Layer, sample: Register, y: Register):
        image, down, across = sweeps(task)
        self._kernel = kernel
        self._layer = layer
        self._down, self._across = down, across
        self._width = kernel.argument(across.size)
        self._left_pad = kernel.argument(across.before)
        self._top = y * down.stride - kernel.argument(down.before)
        self._rows = down.taps_within(self._top, kernel.argument(down.size))
        self._row_stride = kernel.argument(image.strides[1])
        self._plane_stride = kernel.argument(image.strides[3])
        self._image = kernel.pointer(image) + sample * kernel.argument(image.strides[0])
        self._weights = kernel.pointer(task.inputs[1])
        shape = (image.shape[0], down.positions, across.positions, task.output.shape[-1])
        output, *operands = (_line_of(kernel, view, shape, sample, y) for view in (task.output, *task.operands))
        self._epilogue = Epilogue(kernel, task.epilogue, output, operands)

    def emit(self, left: Register, right: Register) -> None:
        kernel, layer = self._kernel, self._layer
        x = Variable(left)
        for vectors in sorted({layer.vectors, 2, 1}, reverse=True):
            with kernel.forever():
                start = x.value
                kernel.leave_if(start + vectors * layer.lanes > right)
                self._emit_tiles(start, vectors, None)
                x.value = start + vectors * layer.lanes
        with kernel.when(x.value < right):
            self._emit_tiles(x.value, 1, right - x.value)

    def _emit_tiles(self, x: Register, vectors: int, real: Register | None) -> None:
        """For all output channels."""
        kernel, layer = self._kernel, self._layer
        zero = kernel.constant(0, self._weights.dtype, layer.lanes)
        with kernel.loop(0, layer.groups * layer.group_tiles) as tile:
            group, within = kernel.unravel(tile, [layer.group_tiles])
            sums = [[Variable(zero) for _ in range(vectors)] for _ in range(layer.tile_columns)]
            # A group's last tile is moved back, so as to end on the group's last channel.
            first = group * layer.columns + (within * layer.tile_columns).at_most(layer.columns - layer.tile_columns)
            self._accumulate(sums, x, group * layer.channels, self._weights + first)
            finished = [
                Sum(total.value, column, vector * layer.lanes, real)
                for column, totals in enumerate(sums)
                for vector, total in enumerate(totals)
            ]
            self._epilogue.at(first, x).store(finished)

    def _accumulate(self, sums: Sums, x: Register, first_channel: Register, weights: Pointer) -> None:
        kernel, layer, down, across = self._kernel, self._layer, self._down, self._across
        reach = len(sums[0]) * layer.lanes * across.stride  # the pixels that the tile loads for one tap
        left = x * across.stride - self._left_pad
        taps = across.taps_within(left + (reach - 1), self._width + (reach - 1))
        with kernel.loop(*self._rows) as row, kernel.loop(*taps) as tap:
            start = left + tap * across.dilation
            line = self._image + (self._top + row * down.dilation) * self._row_stride
            own = weights + (row * across.taps + tap) * (layer.channels * layer.outputs)
            for is_inside in kernel.either((start >= 0) & (start + reach <= self._width)):
                with kernel.loop(0, layer.channels) as channel:
                    plane = line + (first_channel + channel) * self._plane_stride
                    loaded = self._load(plane, start, len(sums[0]), is_inside)
                    for column, totals in enumerate(sums):
                        factor = own[channel * layer.outputs + column]
                        for total, vector in zip(totals, loaded):
                            total.value = vector.multiply_add(factor, total.value)

    def _load(self, line: Pointer, start: Register, vectors: int, is_inside: bool) -> list[Register]:
        """One tap's pixel for each lane, with zeros for those in the padding."""
        stride = self._across.stride
        span = self._layer.lanes * stride
        loaded = []
        for offset in range(0, vectors * span, span):
            place = line + (start + offset)
            vector = place.load(span) if is_inside else place.load_where(self._inside(start, offset, span))
            vector = convert(vector, self._weights.dtype)
            loaded.append(vector if stride == 1 else vector.shuffle(range(0, span, stride)))
        return loaded

    def _inside(self, start: Register, offset: int, count: int) -> Register:
        """Which of `count` pixels from `start + offset` are in the line. A tile's reach always overlaps the line."""
        numbers = self._kernel.vector(range(offset, offset + count), INT32)
        low = (-start).at_least(0)
        high = (self._width - start).at_most(2**30)
        return (numbers >= low.to(INT32)) & (numbers < high.to(INT32))


def _line_of(kernel: Kernel, view: View, shape: Shape, sample: Register, y: Register) -> Matrix:
    """A line of the output or of an operand, as a matrix of channels by pixels."""
    if len(view.shape) < len(shape):
        view = view.with_unit_axis(1)
    strides = [0 if size == 1 else stride for size, stride in zip(view.shape, view.strides)]
    sample_stride, row_stride, channel_stride = (kernel.size(strides[axis]) for axis in (0, 1, 3))
    pointer = kernel.pointer(view) + (sample * sample_stride + y * row_stride)
    return Matrix(pointer, channel_stride, 1 if view.shape[2] == shape[2] else 0)


def _step_cycles(layer: _Layer, across: Sweep) -> float:
    """For one vector of a tile, one tap and one channel. Most loads straddle two lines of the cache."""
    loading = across.stride * (1 if across.stride == 1 else 1.5)
    return max(layer.tile_columns / 2, loading) + 0.2


def _may_pay(task: CpuTask) -> bool:
    """Planes pay where channels would leave lanes empty, or where they save transposing."""
    assert isinstance(task.primitive, p.Convolution)
    image, weights = task.inputs[:2]
    if _has_planes(image) and _has_planes(task.output) and nominal(weights.shape[-2]) <= _MOST_PLANES:
        return True
    if is_depthwise(task.primitive, weights.shape) and not (_has_planes(image) or _has_planes(task.output)):
        return nominal(image.shape[-1]) <= _MOST_CHANNELS
    return min(nominal(image.shape[-1]), nominal(weights.shape[-1]) // task.primitive.groups) <= _MOST_CHANNELS


def _cost(task: CpuTask) -> Dim | None:
    weights = task.inputs[1]
    if not is_plain(task) or 0 in weights.shape or not _may_pay(task):
        return None
    if sweeps(task)[2].stride > _LONGEST_STRIDE:
        return None
    if nominal(weights.count) * weights.dtype.itemsize > task.target.l2_bytes // 4:
        return None  # every tile passes over them all
    copied = [view for view in (task.inputs[0], task.output, *task.operands) if not _has_planes(view)]
    copying = sum(map(costs.copying, copied), 0)
    image, down, across = sweeps(_joining_lines(task))
    layer = _Layer.of(task)
    vectors = sizes.ceil_divide(across.positions, layer.lanes) + 2  # the short tiles at the end wait for their FMAs
    steps = vectors * down.reads * across.live_count
    each_tile = costs.times(steps, layer.channels * _step_cycles(layer, across) + 0.5)
    each_tile += vectors * down.positions * layer.tile_columns
    return image.shape[0] * (each_tile * (layer.groups * layer.group_tiles) + down.positions * _LINE_CYCLES) + copying


@algorithm("planar", p.Convolution, _cost, writes_anywhere=True, suits="long lines of few channels")
def planar(task: CpuTask) -> None:
    image, weights = task.inputs
    if weights.dtype == BFLOAT16:  # there are no pairs of channels in planes
        weights = as_type(task, weights, FLOAT32)
    planes = task.output if _has_planes(task.output) else new_planes(task.output)
    operands = [_in_planes(task, view) for view in task.operands]
    in_planes = replace(task, inputs=[_in_planes(task, image), task.dense(weights)], output=planes, operands=operands)
    _convolve_planes(_joining_lines(in_planes))
    if planes is not task.output:
        task.copy(planes, task.output)


def _convolve_planes(task: CpuTask) -> None:
    image, down, across = sweeps(task)
    layer = _Layer.of(task)
    depth = down.taps * across.taps * layer.channels
    vector_cycles = (depth + 2) * layer.outputs
    tile_pixels = layer.vectors * layer.lanes
    width, strips = even_blocks(across.positions, per_chunk(vector_cycles) * layer.lanes, tile_pixels)
    lines = image.shape[0] * down.positions
    height, bands = even_blocks(lines, per_chunk(across.positions * vector_cycles // layer.lanes + _LINE_CYCLES))

    kernel = task.kernel(f"{down.taps}x{across.taps}", f"{layer.tile_columns}x{tile_pixels}")
    band, strip = kernel.unravel(kernel.chunk, [kernel.argument(strips)])
    left, right = kernel.span(strip, width, across.positions)
    with kernel.loop(*kernel.span(band, height, lines)) as line:
        sample, y = kernel.unravel(line, [kernel.size(down.positions)])
        _Line(task, kernel, layer, sample, y).emit(left, right)
    reason = "there are too few channels to fill a vector, so vectors run along the pixels"
    task.add(kernel, bands * strips, reason, flops=2 * depth * task.output.count)
