"""Non-maximum suppression."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from cliffless.codegen.function import Variable
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.tensors.folding import reduce_row
from cliffless.cpu.kernels.tensors.heaps import Entry, Heap
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import INT64
from cliffless.graph.sizes import Dim

_AREA = 4  # a box is its top, left, bottom and right, and then its area


def _row_cycles(task: CpuTask) -> Dim:
    """A guess, since the scores decide how many boxes are tried."""
    return 4 * task.inputs[1].shape[2] + 200 * sizes.minimum(task.output.shape[2], 64)


def _cost(task: CpuTask) -> Dim:
    return costs.STEP_CYCLES + sizes.product(task.output.shape[:2]) * _row_cycles(task)


@algorithm("suppress", p.Suppress, _cost)
def suppress(task: CpuTask) -> None:
    """Candidates leave a heap only until the output is full, and each meets all the kept boxes a vector at a time."""
    boxes, scores, most_overlap, least_score = task.inputs
    boxes = task.dense(boxes)
    output = task.rows(task.output)
    _, classes, count = scores.shape
    rows, most = output.shape
    together, chunks = even_blocks(rows, per_chunk(_row_cycles(task)))

    kernel = task.kernel()
    heap = Heap(kernel, kernel.scratch(count, scores.dtype), kernel.scratch(count, INT64))
    kept = [kernel.scratch(most, scores.dtype) for _ in range(_AREA + 1)]  # a plane for each of a box's numbers
    room = kernel.argument(most)
    stride = kernel.size(scores.strides[2])
    threshold = kernel.pointer(most_overlap)[0]
    lowest = kernel.pointer(least_score)[0]
    with kernel.loop(*kernel.span(kernel.chunk, together, rows)) as row:
        image, label = kernel.unravel(row, [kernel.argument(classes)])
        offset = image * kernel.argument(scores.strides[0]) + label * kernel.argument(scores.strides[1])
        results = kernel.pointer(output) + row * kernel.argument(output.strides[0])
        waiting = Variable(kernel.index(0))
        taken = Variable(kernel.index(0))
        with kernel.loop(0, kernel.argument(count)) as position:
            score = kernel.pointer(scores)[offset + position * stride]
            with kernel.when(score > lowest):
                heap[waiting.value] = Entry(-score, -position)  # negated, to put the best on top
                waiting.value += 1
        _heapify(kernel, heap, waiting)
        with kernel.forever():
            kernel.leave_if((waiting.value <= 0) | (taken.value >= room))
            position = _pop_best(heap, waiting)
            box = [kernel.pointer(boxes)[(image * kernel.argument(count) + position) * 4 + i] for i in range(4)]
            box.append((box[2] - box[0]) * (box[3] - box[1]))
            collisions = reduce_row(kernel, "sum", scores.dtype, taken.value, partial(_collides, box, kept, threshold))
            with kernel.when(collisions.equals(0)):
                for plane, number in zip(kept, box):
                    plane[taken.value] = number
                results[taken.value] = position
                taken.value += 1
        with kernel.loop(taken.value, room) as place:
            results[place] = -1
    task.add(kernel, chunks, "a heap of candidates, each tested against the kept boxes", flops=scores.count)


def _heapify(kernel: Kernel, heap: Heap, size: Variable[Register]) -> None:
    with kernel.loop(0, size.value // 2) as done:
        parent = size.value // 2 - 1 - done
        heap.sink(heap[parent], parent, size.value)


def _pop_best(heap: Heap, size: Variable[Register]) -> Register:
    """Takes the best candidate off the heap, and returns its position."""
    position = -heap[0].position
    size.value -= 1
    heap.sink(heap[size.value], 0, size.value)
    return position


def _collides(
    box: Sequence[Register],
    kept: Sequence[Pointer],
    threshold: Register,
    index: Register,
    lanes: int,
    real: Index | None,
) -> Register:
    """1 in the lane of each kept box whose intersection over union with `box` passes the threshold, else 0."""
    others = [(plane + index).load(lanes, real) for plane in kept]
    height, width = ((others[i + 2].at_most(box[i + 2]) - others[i].at_least(box[i])).at_least(0) for i in (0, 1))
    shared = height * width
    return (shared / (others[_AREA] + box[_AREA] - shared) > threshold).select(shared.like(1), 0)
