"""Convolutions as implicit products: each step loads its part of the windows straight from the image."""

from __future__ import annotations

from collections.abc import Callable

from cliffless.cuda.kernels import tiles
from cliffless.cuda.kernels.images import Sweep
from cliffless.cuda.kernels.products import multiply_matrices
from cliffless.cuda.kernels.task import GpuTask, algorithm
from cliffless.cuda.kernels.writer import Kernel, Span
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import nominal

_LEAST_GROUP = 8  # channels or outputs. With fewer, a tile would be mostly padding.
_LEAST_CHANNELS_OF_A_STEP = 16


def has_narrow_groups(task: GpuTask) -> bool:
    assert isinstance(task.primitive, p.Convolution)
    groups = task.primitive.groups
    channels, outputs = map(nominal, task.inputs[1].shape[-2:])
    return groups > 1 and min(channels, outputs // groups) < _LEAST_GROUP


def _is_pointwise(task: GpuTask) -> bool:
    assert isinstance(task.primitive, p.Convolution)
    return tiles.takes_floats(task) and task.primitive.is_pointwise


def _has_windows(task: GpuTask) -> bool:
    return tiles.takes_floats(task) and not _is_pointwise(task) and not has_narrow_groups(task)


@algorithm("matmul", p.Convolution, _is_pointwise)
def pointwise(task: GpuTask) -> None:
    image, weights = task.inputs
    multiply_matrices(task, image, task.reshape(weights, weights.shape[-2:]))


def _step_within_a_tap(kernel: Kernel, sweep: Sweep, channels: int, depth: int) -> None:
    """Leaves each level's `channel`, its row of the weights as `level`, and `level_inside`."""
    count = kernel.aligned_size("channels", channels)
    kernel.write(f"""
        tap = step // tl.cdiv({count}, {depth})
        channel = step % tl.cdiv({count}, {depth}) * {depth} + tl.arange(0, {depth})
        level = tap * {count} + channel
        level_inside = channel < {count}
    """)
    sweep.reach(kernel, "tap")


def _step_across_taps(kernel: Kernel, sweep: Sweep, channels: int, depth: int) -> None:
    """The same for an image of few channels, such as a picture."""
    kernel.write(f"""
        level = step * {depth} + tl.arange(0, {depth})
        channel = level % {channels}
        level_inside = level < {sweep.taps * channels}
    """)
    sweep.reach(kernel, f"level[None, :] // {channels}")


@algorithm("convolution", p.Convolution, _has_windows)
def convolve(task: GpuTask) -> None:
    """Each group is a batch of the product."""
    assert isinstance(task.primitive, p.Convolution)
    groups = task.primitive.groups
    shape = task.output.shape
    sweep = Sweep.of(task.inputs[0], task.primitive.window, task.output)
    channels, outputs = map(nominal, task.inputs[1].shape[-2:])
    weights = tiles.packed(task, task.reshape(task.inputs[1], (sweep.taps * channels, outputs)))
    crosses_taps = channels < _LEAST_CHANNELS_OF_A_STEP
    if crosses_taps:
        depth = tiles.step_depth(task, sweep.taps * channels)
        steps = sizes.ceil_divide(sweep.taps * channels, depth)
    else:
        depth = tiles.step_depth(task, channels)
        steps = sweep.taps * sizes.ceil_divide(channels, depth)

    def prepare(kernel: Kernel) -> Callable[[], None]:
        sweep.locate(kernel, "row")
        if groups > 1:
            first_channel = f"batch * {kernel.aligned_size('group_channels', channels)}"
            kernel.write(f"corner += {sweep.channel_offset(kernel, first_channel)}")
        kernel.write(f"""
            output_channel = {"batch * columns + " if groups > 1 else ""}column
            filters = {kernel.address("weights", weights, Span("output_channel", None, [1]))}
        """)

        def load_factors() -> None:
            (_step_across_taps if crosses_taps else _step_within_a_tap)(kernel, sweep, channels, depth)
            lefts = f"tap_pixel + {sweep.channel_offset(kernel, 'channel[None, :]')}"
            rights = f"filters + {kernel.times('level[:, None]', 'weights_step', weights.strides[0])}"
            kernel.write(f"""
                left = {tiles.factor(task, lefts, "row_inside & in_image & level_inside[None, :]", sweep.image.dtype)}
                right = {tiles.factor(task, rights, "level_inside[:, None] & column_inside", weights.dtype)}
            """)

        return load_factors

    last = len(shape) - 1
    product = tiles.Product(
        batches=groups,
        rows=sizes.product(shape[:last]),
        columns=outputs // groups,
        steps=steps,
        flops=2 * sweep.taps * channels * task.output.count,
        variant="x".join(map(str, sweep.window.size)),
        reason="an implicit product",
        prepare=prepare,
        output_spans=(Span("row", "row_inside", range(last)), Span("output_channel", "column_inside", [last])),
    )
    tiles.multiply(task, product)
