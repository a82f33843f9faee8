"""Top-k: the positions of each row's greatest elements, in order."""

from __future__ import annotations

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Register
from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.tensors.heaps import Entry, Heap
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import INT64
from cliffless.graph.sizes import Dim

_SINKING_CYCLES = 50


def _row_cycles(task: CpuTask) -> Dim:
    """In a row of random order, a few times as many keys enter the heap as stay in it."""
    columns = task.inputs[0].shape[-1]
    count = task.output.shape[-1]
    return columns // 4 + sizes.minimum(columns + count, 6 * count) * _SINKING_CYCLES


def _cost(task: CpuTask) -> Dim:
    return costs.STEP_CYCLES + sizes.product(task.output.shape[:-1]) * _row_cycles(task)


@algorithm("rank", p.Rank, _cost)
def rank(task: CpuTask) -> None:
    source = task.rows(task.inputs[0])
    output = task.rows(task.output)
    rows, columns = source.shape
    count = output.shape[1]
    together, chunks = even_blocks(rows, per_chunk(_row_cycles(task)))

    kernel = task.kernel()
    heap = Heap(kernel, kernel.scratch(count, source.dtype), kernel.scratch(count, INT64))
    size = kernel.argument(count)
    with kernel.loop(*kernel.span(kernel.chunk, together, rows)) as row:
        keys = kernel.pointer(source) + row * kernel.argument(source.strides[0])
        _keep_greatest(kernel, heap, size, keys, columns)
        with kernel.loop(0, size) as done:  # the worst leaves first, so the row fills from its end
            last = size - 1 - done
            position = heap[0].position
            kernel.pointer(output)[row * kernel.argument(output.strides[0]) + last] = position
            heap.sink(heap[last], 0, last)
    task.add(kernel, chunks, "a heap of the greatest elements of each row so far", flops=source.count)


def _keep_greatest(kernel: Kernel, heap: Heap, size: Register, keys: Pointer, columns: Dim) -> None:
    """Makes a heap of the first `size` keys. Each later key that beats the worst then takes its place."""
    with kernel.loop(0, size) as done:
        position = size - 1 - done
        heap.sink(Entry(keys[position], position), position, size)
    lanes = kernel.target.lanes(keys.dtype)
    length = kernel.argument(columns)
    with kernel.loop(size, length, lanes) as start:
        is_whole = start + lanes <= length
        has_better = Variable(~is_whole)
        with kernel.when(is_whole):  # late in a long row, few vectors hold a key that counts
            has_better.value = ((keys + start).load(lanes) > heap[0].key).any()
        with kernel.when(has_better.value), kernel.loop(start, (start + lanes).at_most(length)) as position:
            with kernel.when(keys[position] > heap[0].key):
                heap.sink(Entry(keys[position], position), 0, size)
