"""Recognises the layers around a depthwise convolution that can run band by band, and whether that pays."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from cliffless.cpu.kernels.convolutions.images import sweeps
from cliffless.cpu.kernels.products.tiles import Tile, choose_tile
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.weights.choice import choose_format
from cliffless.graph import formula, sizes
from cliffless.graph.formula import BFLOAT16, FLOAT32, DType
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.views import View

_FEWEST_PIXELS = 400  # of a block with a tail, since only its bands can be shared among threads
_TYPICAL_BAND_PIXELS = 120
_LARGEST_POOL = 4
_PARTS = ("pointwise", "depthwise", "pool")


def channels_of(layer: CpuTask) -> tuple[int, int]:
    """The input and output channels."""
    return nominal(layer.inputs[0].shape[-1]), nominal(layer.output.shape[-1])


def _part(layer: CpuTask) -> str | None:
    """Which of a block's parts the layer can be."""
    return next((name for name in _PARTS if layer.cycles(name) is not None), None)


def _keeps_to_its_band(pool: CpuTask) -> bool:
    """Whether bands of whole strides hold every window, and each starts within the image."""
    return all(way.before == way.after == 0 and way.span <= way.stride <= _LARGEST_POOL for way in sweeps(pool)[1:])


def _writing(layer: CpuTask, dtype: DType) -> CpuTask:
    """The layer with a result of this type, for one whose result stays within the block."""
    result = layer.epilogue
    if result.dtype == BFLOAT16:
        (result,) = result.arguments
    return replace(layer, epilogue=formula.cast(result, dtype), output=View.new(layer.output.shape, dtype))


def _reading(layer: CpuTask, dtype: DType) -> CpuTask:
    image, *others = layer.inputs
    return replace(layer, inputs=[View.new(image.shape, dtype), *others])


def pointwise_tile(layer: CpuTask, rows: int) -> Tile:
    """Never a narrow one, since a block goes panel by panel."""
    depth, columns = channels_of(layer)
    return choose_tile(layer.target, FLOAT32, rows, columns, nominal(choose_format(layer).words(depth)))


def projection_tile(layer: CpuTask, rows: int) -> Tile:
    depth, columns = channels_of(layer)
    return choose_format(layer).paired_tile(layer.target, columns, depth) or pointwise_tile(layer, rows)


@dataclass(frozen=True)
class Block:
    expand: CpuTask | None
    filter: CpuTask
    project: CpuTask | None = None
    pool: CpuTask | None = None

    @staticmethod
    def of(task: CpuTask) -> Block | None:
        layers = task.layers()
        if any(view.dtype not in (FLOAT32, BFLOAT16) for layer in layers for view in (*layer.inputs, layer.output)):
            return None
        # Between the layers there are no whole tensors for an operand to line up with.
        if any(sizes.product(view.shape[:-1]) != 1 for layer in layers[:-1] for view in layer.operands):
            return None
        expand = _writing(layers.pop(0), FLOAT32) if _part(layers[0]) == "pointwise" else None
        middle, *rest = layers
        if expand:  # the ring is in L1, where bfloat16 would only cost conversions
            middle = _reading(middle, FLOAT32)
        match [_part(layer) for layer in layers]:
            case ["depthwise"]:
                return Block(expand, middle)
            case ["depthwise", "pointwise"]:
                factors = rest[0].inputs[1].dtype
                return Block(expand, _writing(middle, factors), project=_reading(rest[0], factors))
            case ["depthwise", "pool"] if _keeps_to_its_band(rest[0]):
                return Block(expand, _writing(middle, FLOAT32), pool=_reading(rest[0], FLOAT32))
        return None

    @property
    def tail(self) -> CpuTask | None:
        return self.project or self.pool

    @property
    def shrinkage(self) -> tuple[int, ...]:
        """The rows and the columns of the filter's output for each of the block's."""
        return tuple(sweep.stride for sweep in sweeps(self.pool)[1:]) if self.pool else (1, 1)

    @property
    def channels(self) -> int:
        return channels_of(self.filter)[1]

    def expansion_tile(self) -> Tile:
        assert self.expand is not None
        return pointwise_tile(self.expand, _TYPICAL_BAND_PIXELS)

    def cycles(self) -> Dim:
        """What the layers' own kernels take while their images are in the cache."""
        parts = zip(
            (self.expand, self.filter, self.project, self.pool), ("pointwise", "depthwise", "pointwise", "pool")
        )
        estimates = [layer.cycles(name) for layer, name in parts if layer]
        return sum((cycles for cycles in estimates if cycles is not None), 0)

    def gains_from_bands(self) -> bool:
        image, down, across = sweeps(self.filter)
        room = self.filter.target.l2_bytes // 2 // FLOAT32.itemsize
        if image.shape[-1] != self.channels or len(self.filter.output.shape) != 4:
            return False
        if down.dilation > 2 or down.stride > down.span:
            return False
        if self.tail and nominal(down.positions * across.positions) < _FEWEST_PIXELS:
            return False
        if self.expand and 2 * channels_of(self.expand)[0] > self.channels:
            return False  # a ring pays only where it holds much more than the input does
        if not self.expand and self.project and math.prod(channels_of(self.project)) > room:
            return False  # every band passes over the projection's weights
        inner = image if self.expand else self.filter.output
        return nominal(sizes.product(inner.shape[1:])) >= room
