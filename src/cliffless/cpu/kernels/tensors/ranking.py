"""Kernels that pick a few of many: top-k and non-maximum suppression, each with a heap, and a mask's positions."""

from __future__ import annotations

import operator
from functools import partial

import numpy as np

from cliffless.codegen.function import Function, Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register, split
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.loops import widths
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.tensors.reductions import reduce_row
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import INT64

_FLAGS_AT_ONCE = 16  # of a mask, which are passed over together if none is set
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
def rank(task: CpuTask) -> None:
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


@algorithm("suppress", p.Suppress)
def suppress(task: CpuTask) -> None:
    """Candidates leave a heap only until the output is full, and each meets all the kept boxes a vector at a time."""
    boxes, scores, overlap, least = task.inputs
    boxes, output, dtype = task.dense(boxes), task.rows(task.output), scores.dtype
    (_, classes, count), (rows, most) = scores.shape, output.shape
    together, chunks = even_blocks(rows, per_chunk(4 * count + 200 * sizes.minimum(most, 64)))
    kernel = task.kernel()
    heap = _Heap(kernel, kernel.scratch(count, dtype), kernel.scratch(count, INT64))
    planes = [kernel.scratch(most, dtype) for _ in range(5)]  # the kept boxes' coordinates and areas
    room, stride = kernel.argument(most), kernel.size(scores.strides[2])
    threshold, lowest = kernel.pointer(overlap)[0], kernel.pointer(least)[0]

    def collides(box: list[Register], index: Register, lanes: int) -> Register:
        kept = [(plane + index).load(lanes) for plane in planes]
        height, width = ((kept[i + 2].at_most(box[i + 2]) - kept[i].at_least(box[i])).at_least(0) for i in (0, 1))
        shared = height * width
        return (shared / (kept[4] + box[4] - shared) > threshold).select(shared.like(1), 0)

    with kernel.loop(*kernel.span(kernel.chunk, together, rows)) as row:
        image, label = kernel.unravel(row, [kernel.argument(classes)])
        offset = image * kernel.argument(scores.strides[0]) + label * kernel.argument(scores.strides[1])
        results = kernel.pointer(output) + row * kernel.argument(output.strides[0])
        waiting, taken = Variable(kernel.index(0)), Variable(kernel.index(0))
        with kernel.loop(0, kernel.argument(count)) as position:
            score = kernel.pointer(scores)[offset + position * stride]
            with kernel.when(score > lowest):
                heap[waiting.value] = -score, -position  # which puts the best on top
                waiting.value += 1
        with kernel.loop(0, waiting.value // 2) as done:
            parent = waiting.value // 2 - 1 - done
            heap.sink(heap[parent], parent, waiting.value)
        with kernel.forever():
            kernel.leave_if((waiting.value <= 0) | (taken.value >= room))
            position, waiting.value = -heap[0][1], waiting.value - 1
            heap.sink(heap[waiting.value], 0, waiting.value)
            box = [kernel.pointer(boxes)[(image * kernel.argument(count) + position) * 4 + i] for i in range(4)]
            box.append((box[2] - box[0]) * (box[3] - box[1]))
            with kernel.when(reduce_row(kernel, "sum", dtype, taken.value, partial(collides, box)).equals(0)):
                for plane, number in zip(planes, box):
                    plane[taken.value] = number
                results[taken.value] = position
                taken.value += 1
        with kernel.loop(taken.value, room) as place:
            results[place] = -1
    task.add(kernel, chunks, "a heap of candidates, each tested against the kept boxes", flops=scores.count)


@algorithm("locate", p.Locate)
def locate(task: CpuTask) -> None:
    """Within a group of flags no branch depends on the data: each position is stored, and kept only if it is set."""
    mask, kernel = task.dense(task.inputs[0]), task.kernel()
    flags, results = kernel.pointer(mask).as_type(np.uint8), kernel.pointer(task.output)
    room, spare, found = kernel.argument(task.output.count), kernel.stack(INT64, 1), Variable(kernel.index(0))
    for low, high, wide in widths(kernel.argument(mask.count), (_FLAGS_AT_ONCE, 1)):
        with kernel.loop(low, high, wide) as first:
            group = (flags + first).load(wide)
            merged = operator.or_(*split(group.bitcast(INT64), 2)) if wide > 1 else group
            with kernel.when(~merged.equals(0)):
                count = found.value
                for lane in range(wide):
                    (results + count).only_if(count < room, spare).store(first + lane)
                    count += group.lane(lane).to(np.bool_).to(INT64)
                found.value = count
    with kernel.loop(found.value, room) as place:
        results[place] = 0
    task.add(kernel, 1, "lists the positions that a mask sets", flops=mask.count)
