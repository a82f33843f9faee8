"""Adds tokens to a KV cache. Where the new cache lies on the old one, it writes the new tokens and nothing else."""

from __future__ import annotations

from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index
from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.attention.pieces import INTERLEAVED, pieces
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.epilogue import Matrix
from cliffless.cpu.kernels.products.packing import matrix_at
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim
from cliffless.plan.steps import THREADS
from cliffless.plan.views import View


def _cost(task: CpuTask) -> Dim:
    return costs.streaming(2 * task.output.count * task.output.dtype.itemsize) + costs.STEP_CYCLES


@algorithm("append", p.Append, _cost, writes_anywhere=True)
def append(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Append)
    output = task.output
    if not output.is_dense:
        task.copy(task.perform(task.primitive, task.inputs, View.new(output.shape, output.dtype)), output)
        return
    past = task.dense(task.inputs[0])
    fresh = task.channels_last(task.inputs[1])
    starts = task.inputs[2]
    batch, heads, capacity, depth = output.shape
    length = fresh.shape[2]
    # Each thread gets a few parts at most, so that the chunks of an append in place do not grow with the capacity.
    token_cycles = costs.streaming(depth * output.dtype.itemsize) + 1
    size, parts = even_blocks(capacity, sizes.maximum(per_chunk(token_cycles), sizes.ceil_divide(capacity, THREADS)))
    count = batch * heads * parts
    together, chunks = even_blocks(count, per_chunk(size * token_cycles))

    kernel = task.kernel()
    width = kernel.size(depth)
    old_capacity = kernel.argument(past.shape[2])
    with kernel.loop(*kernel.span(kernel.chunk, together, count)) as number:
        row, head, part = kernel.unravel(number, [kernel.argument(heads), kernel.argument(parts)])
        start = kernel.pointer(starts)[row * kernel.argument(starts.strides[0])]
        with kernel.when((start < 0) | (start > old_capacity) | (start > kernel.argument(capacity - length))):
            kernel.fail(row, _complaint(task.primitive), length, past.shape[2], capacity)
        old, new, result = (matrix_at(kernel, view, [row, head]) for view in (past, fresh, output))
        first, last = kernel.span(part, size, capacity)
        is_in_place = old.address.equals(result.address) & old_capacity.equals(kernel.argument(capacity))
        with kernel.when(~is_in_place):
            middle = old_capacity.at_least(first).at_most(last)
            _copy(kernel, old + first * width, result + first * width, (middle - first) * width)
            _copy(kernel, None, result + middle * width, (last - middle) * width)
        tokens = Matrix(new, kernel.size(fresh.strides[2]))
        with kernel.loop(start.at_least(first), (start + kernel.argument(length)).at_most(last)) as token:
            _copy(kernel, tokens.moved(token - start, 0).pointer, result + token * width, width)
    reason = "adds tokens to a cache, which it copies unless the result is bound to the same buffer"
    task.add(kernel, chunks, reason)
    task.steps[-1].updates = past


def _complaint(primitive: p.Append) -> str:
    return (
        f"{primitive.lengths} is out of range in row {{}}: {{}} new tokens must follow a past of 0 to {{}} tokens,"
        " and fit in a total of {}"
    )


def _copy(kernel: Kernel, source: Pointer | None, destination: Pointer, count: Index) -> None:
    """Writes zeros where there is no source."""
    lanes = kernel.target.lanes(destination.dtype)
    for column, wide, real in pieces(kernel, count, INTERLEAVED * lanes, lanes):
        vector = (source + column).load(wide, real) if source else kernel.constant(0, destination.dtype, wide)
        (destination + column).store(vector, real)
