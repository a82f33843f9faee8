"""The geometry that convolutions and pools share. One spatial axis is treated as an image one row high."""

from __future__ import annotations

import math
from dataclasses import dataclass

from cliffless.codegen.registers import Index, Register, greatest
from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.task import CpuTask
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.views import View

Span = tuple[Register, Register]  # a start and an end


@dataclass(frozen=True)
class Sweep:
    """A window's movement along one axis."""

    taps: int
    stride: int
    dilation: int
    before: Dim
    after: Dim
    size: Dim  # of the input
    positions: Dim

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def live_taps(self) -> tuple[Dim, Dim]:
        """The range of the taps that are inside the image at some position. The others only ever read padding."""
        low = sizes.ceil_divide(self.before - (self.positions - 1) * self.stride, self.dilation)
        high = sizes.ceil_divide(self.size + self.before, self.dilation)
        return sizes.maximum(low, 0), sizes.minimum(high, self.taps)

    @property
    def live_count(self) -> Dim:
        low, high = self.live_taps
        return 1 if self.taps == 1 else sizes.maximum(high - low, 0)

    @property
    def reads(self) -> Dim:
        """About how many pairs of a position and a tap lie inside the image."""
        if self.taps == 1:
            return self.positions
        # How far each tap starts out in the padding. A model may have far more padding than taps.
        overhangs = (range(nominal(padding), 0, -self.dilation)[: self.taps] for padding in (self.before, self.after))
        lost = sum(math.ceil(overhang / self.stride) for side in overhangs for overhang in side)
        on_a_long_axis = self.positions * self.taps - lost
        each_window = sizes.minimum(self.live_count, sizes.ceil_divide(self.size, self.dilation))
        estimate = sizes.maximum(on_a_long_axis, (self.positions * self.live_count + 1) // 2)
        return sizes.clamp(estimate, self.positions, self.positions * each_window)

    def taps_within(self, first: Register, size: Index) -> tuple[Index, Index]:
        """The range of taps inside an axis of `size`, for the window whose tap 0 is at `first`."""
        low = (greatest(-first, 0) + (self.dilation - 1)) // self.dilation
        high = ((size - first).at_least(0) + (self.dilation - 1)) // self.dilation
        return low, high.at_most(self.taps)


def sweeps(task: CpuTask) -> tuple[View, Sweep, Sweep]:
    """The task's image as (batch, height, width, channels), and its window's movement down and across."""
    assert isinstance(task.primitive, p.Convolution | p.Pool)
    window = task.primitive.window
    image = task.inputs[0]
    moves = window.size, window.strides, window.dilations, window.before, window.after
    axes = [Sweep(*fields) for fields in zip(*moves, image.shape[1:-1], task.output.shape[1:-1])]
    if len(axes) == 1:
        return image.with_unit_axis(1), Sweep(1, 1, 1, 0, 0, 1, 1), axes[0]
    return image, axes[0], axes[1]


def new_planes(like: View) -> View:
    """A new image of this shape and type, whose channels lie one after another."""
    rank = len(like.shape)
    batch, *sides, channels = like.shape
    return View.new((batch, channels, *sides), like.dtype).transposed((0, *range(2, rank), 1))


def reordering_cost(task: CpuTask, *, reads_planes: bool = False) -> Dim:
    """The copies that a channels-last kernel needs, where its image or its output lies otherwise."""
    image = task.inputs[0]
    copied = [] if task.output.as_rows() else [task.output]
    if not (reads_planes or image.strides[-1] == 1 or image.shape[-1] == 1):
        copied.append(image)
    return sum(map(costs.copying, copied), 0)
