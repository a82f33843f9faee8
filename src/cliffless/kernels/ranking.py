"""The greatest elements of each row, by a heap of the best so far. Most elements cost one comparison."""

from __future__ import annotations

from cliffless.codegen.function import Function, Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.graph import primitives as p
from cliffless.graph.formula import INT64
from cliffless.kernels.task import Task, algorithm
from cliffless.kernels.writer import even_blocks, per_chunk

Entry = tuple[Register, Register]  # an element, and its position in the row


def _is_worse(first: Entry, second: Entry) -> Register:
    return (first[0] < second[0]) | (first[0].equals(second[0]) & (first[1] > second[1]))


class _Heap:
    """No entry is worse than the one above it."""

    def __init__(self, code: Function, keys: Pointer, positions: Pointer):
        self._code, self._keys, self._positions = code, keys, positions

    def __getitem__(self, place: Index) -> Entry:
        return self._keys[place], self._positions[place]

    def __setitem__(self, place: Index, entry: Entry) -> None:
        self._keys[place], self._positions[place] = entry

    def sink(self, entry: Entry, start: Index, size: Register) -> None:
        """Puts `entry` in the place of the one at `start`, or as far below as it belongs."""
        code = self._code
        place = Variable(code.index(start))
        with code.forever():
            left = 2 * place.value + 1
            code.leave_if(left >= size)
            right = (left + 1).at_most(size - 1)
            child = _is_worse(self[right], self[left]).select(right, left)
            code.leave_if(~_is_worse(self[child], entry))
            self[place.value] = self[child]
            place.value = child
        self[place.value] = entry


@algorithm("rank", p.Rank)
def rank(task: Task) -> None:
    source, output = task.rows(task.inputs[0]), task.rows(task.output)
    (rows, columns), count = source.shape, output.shape[1]
    together, chunks = even_blocks(rows, per_chunk(2 * columns + 200 * count))
    kernel = task.kernel()
    heap, size = (
        _Heap(kernel, kernel.scratch(count, source.dtype), kernel.scratch(count, INT64)),
        kernel.argument(count),
    )
    with kernel.loop(*kernel.span(kernel.chunk, together, rows)) as row:
        keys = kernel.pointer(source) + row * kernel.argument(source.strides[0])
        with kernel.loop(0, size) as done:
            position = size - 1 - done
            heap.sink((keys[position], position), position, size)
        with kernel.loop(size, kernel.argument(columns)) as position, kernel.when(keys[position] > heap[0][0]):
            heap.sink((keys[position], position), 0, size)
        with kernel.loop(0, size) as done:
            last = size - 1 - done
            kernel.pointer(output)[row * kernel.argument(output.strides[0]) + last] = heap[0][1]
            heap.sink(heap[last], 0, last)
    task.add(kernel, chunks, "a heap of the greatest elements of each row so far", flops=source.count)
