"""Windows that each output element walks by itself: pools, and convolutions of narrow groups."""

from __future__ import annotations

from contextlib import AbstractContextManager

from cliffless.cuda.kernels import formulas, tiles
from cliffless.cuda.kernels.convolutions import has_narrow_groups
from cliffless.cuda.kernels.images import Sweep
from cliffless.cuda.kernels.task import GpuTask, algorithm
from cliffless.cuda.kernels.writer import Kernel, Span
from cliffless.graph import primitives as p
from cliffless.graph.evaluate import reduction_identity
from cliffless.graph.formula import FLOAT32
from cliffless.graph.sizes import Dim, nominal

_PER_BLOCK = 512
_MOST_UNROLLED = 9


def _start(task: GpuTask, sweep: Sweep, *variant: str) -> tuple[Kernel, Span, Dim]:
    """A kernel that knows each element's `channel` and `corner`, with its span and its count of blocks."""
    kernel = task.kernel(*variant, "x".join(map(str, sweep.window.size)))
    span, blocks = task.each_element(kernel, _PER_BLOCK)
    kernel.write(f"""
        channel = element % {kernel.aligned_size("channels", task.output.shape[-1])}
        pixel = element // channels
    """)
    sweep.locate(kernel, "pixel")
    return kernel, span, blocks


def _repeat(kernel: Kernel, name: str, count: int) -> AbstractContextManager[None]:
    unrolls = count <= _MOST_UNROLLED
    return kernel.under(f"for {name} in {'tl.static_range' if unrolls else 'range'}({count})")


@algorithm("depthwise", p.Convolution, lambda task: tiles.takes_floats(task) and has_narrow_groups(task))
def depthwise(task: GpuTask) -> None:
    assert isinstance(task.primitive, p.Convolution)
    sweep = Sweep.of(task.inputs[0], task.primitive.window, task.output)
    depth, outputs = map(nominal, task.inputs[1].shape[-2:])
    group_outputs = outputs // task.primitive.groups
    weights = task.reshape(task.inputs[1], (sweep.taps * depth, outputs))
    kernel, span, blocks = _start(task, sweep)
    first_channel = "channel" if depth == group_outputs == 1 else f"channel // {group_outputs} * {depth}"
    kernel.write(f"corner += {sweep.channel_offset(kernel, first_channel)}")
    kernel.write("total = tl.zeros(element.shape, tl.float32)")
    with _repeat(kernel, "level", sweep.taps * depth):
        sweep.reach(kernel, f"level // {depth}")
        member = f" + {sweep.channel_offset(kernel, f'level % {depth}')}" if depth > 1 else ""
        weight = kernel.load("weights", weights, Span("level", None, [0]), Span("channel", None, [1]))
        kernel.write(f"""
            value = tl.load(tap_pixel{member}, inside & in_image, 0).to(tl.float32)
            total = tl.fma(value, {weight}.to(tl.float32), total)
        """)
    task.store(kernel, "total", FLOAT32, span)
    reason = "groups too narrow for tensor cores, one window to a thread"
    task.add(kernel, blocks, reason, flops=2 * sweep.taps * depth * task.output.count)


def _maximum(kernel: Kernel, sweep: Sweep) -> None:
    stored = sweep.image.dtype
    dtype = formulas.computed_as(stored)
    kernel.write(f"result = {formulas.literal(reduction_identity('max', dtype), dtype, 'element.shape')}")
    with _repeat(kernel, "tap", sweep.taps):
        sweep.reach(kernel, "tap")
        kernel.write(f"""
            value = {formulas.converted("tl.load(tap_pixel, inside & in_image, 0)", stored, dtype)}
            result = tl.where(in_image, {formulas.applied("max", dtype, "result", "value")}, result)
        """)


def _average(kernel: Kernel, sweep: Sweep, *, counts_padding: bool) -> None:
    image = sweep.image
    counted = "in_image"
    if counts_padding:
        bottom, right = (kernel.size("edge", size + pad) for size, pad in zip(image.shape[1:3], sweep.window.after))
        counted = f"((y < {bottom}) & (x < {right}))"
    kernel.write("""
        total = tl.zeros(element.shape, tl.float32)
        members = tl.zeros(element.shape, tl.float32)
    """)
    with _repeat(kernel, "tap", sweep.taps):
        sweep.reach(kernel, "tap")
        kernel.write(f"""
            total += tl.load(tap_pixel, inside & in_image, 0).to(tl.float32)
            members += {counted}.to(tl.float32)
        """)
    kernel.write("result = tl.div_rn(total, tl.maximum(members, 1.0))")


@algorithm("pool", p.Pool, lambda task: task.inputs[0].dtype.itemsize <= 4)
def pool(task: GpuTask) -> None:
    assert isinstance(task.primitive, p.Pool)
    operation = task.primitive.operation
    sweep = Sweep.of(task.inputs[0], task.primitive.window, task.output)
    kernel, span, blocks = _start(task, sweep, operation)
    kernel.write(f"corner += {sweep.channel_offset(kernel, 'channel')}")
    if operation == "max":
        _maximum(kernel, sweep)
        task.store(kernel, "result", formulas.computed_as(sweep.image.dtype), span)
    else:
        _average(kernel, sweep, counts_padding=task.primitive.counts_padding)
        task.store(kernel, "result", FLOAT32, span)
    task.add(kernel, blocks, "one window to a thread", flops=sweep.taps * task.output.count)
