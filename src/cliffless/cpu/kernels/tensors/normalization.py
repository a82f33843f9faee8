"""Softmax and layer normalisation: a few passes over each row while it is in cache."""

from __future__ import annotations

from collections.abc import Callable

from cliffless.codegen.mathematics import exp
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.epilogue import Epilogue, Sum
from cliffless.cpu.kernels.loops import widths
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.tensors.folding import reduce_row
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import formula
from cliffless.graph import primitives as p
from cliffless.graph.tensors import replaced
from cliffless.plan.views import View

_SHORTEST_ROW = 8  # shorter rows fill no vector, so they go side by side instead
Term = Callable[[Register, int], Register]


def _by_rows(task: CpuTask, reason: str, work: int, prepare: Callable[[Kernel, Pointer, Index], Term]) -> None:
    """`prepare` makes the passes over a row, and returns how to compute `lanes` results at an index."""
    source = task.rows(task.inputs[0])
    rows, columns = source.shape
    together, chunks = even_blocks(rows, per_chunk(columns * work // task.lanes + 60))
    kernel = task.kernel()
    epilogue = Epilogue.of(task, kernel, starts_from_bias=False)
    count = kernel.size(columns)
    with kernel.loop(*kernel.span(kernel.chunk, together, rows)) as row:
        result = prepare(kernel, kernel.pointer(source) + row * kernel.size(source.strides[0]), count)
        for start, stop, wide in widths(count, (task.lanes, 1)):
            with kernel.loop(start, stop, wide) as index:
                epilogue.at(row, index).store([Sum(result(index, wide), 0, 0)])
    task.add(kernel, chunks, reason, flops=source.count * work, in_place=[source, *task.operands])


def _softmax_in_parts(task: CpuTask, axis: int) -> None:
    """Softmax as two reductions and two maps."""
    (source,) = task.inputs
    dtype = source.dtype
    x, y = formula.operand(0, dtype), formula.operand(1, dtype)
    kept = replaced(source.shape, axis, 1)
    largest = task.perform(p.Reduce("max", (axis,)), [source], View.new(kept, dtype))
    shifted = p.Map(formula.apply("exp", formula.apply("sub", x, y)))
    powers = task.perform(shifted, [source, largest], View.new(source.shape, dtype))
    total = task.perform(p.Reduce("sum", (axis,)), [powers], View.new(kept, dtype))
    others = [formula.operand(index + 2, view.dtype) for index, view in enumerate(task.operands)]
    result = task.epilogue.substitute([formula.apply("div", x, y), *others])
    task.perform(p.Map(result), [powers, total, *task.operands], task.output)


@algorithm("softmax", p.Softmax)
def softmax(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Softmax)
    axis = task.primitive.axis
    shape = task.output.shape
    if axis != len(shape) - 1 or (isinstance(shape[-1], int) and shape[-1] < _SHORTEST_ROW):
        _softmax_in_parts(task, axis)
        return

    def prepare(kernel: Kernel, row: Pointer, count: Index) -> Term:
        largest = reduce_row(kernel, "max", row.dtype, count, lambda index, lanes: (row + index).load(lanes))
        powers = kernel.scratch(shape[-1], row.dtype)

        def power(index: Register, lanes: int) -> Register:
            result = exp((row + index).load(lanes) - largest)
            (powers + index).store(result)
            return result

        scale = 1 / reduce_row(kernel, "sum", row.dtype, count, power)
        return lambda index, lanes: (powers + index).load(lanes) * scale

    _by_rows(task, "maximum, exponentials and scaling of each row while it is in cache", 16, prepare)


@algorithm("normalize", p.Normalize)
def normalize(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Normalize)
    epsilon = task.primitive.epsilon
    centered = task.primitive.centered

    def prepare(kernel: Kernel, row: Pointer, count: Index) -> Term:
        def average(term: Term) -> Register:
            return reduce_row(kernel, "sum", row.dtype, count, term) / kernel.index(count).to(row.dtype)

        mean = average(lambda index, lanes: (row + index).load(lanes)) if centered else kernel.constant(0, row.dtype)

        def square(index: Register, lanes: int) -> Register:
            deviation = (row + index).load(lanes) - mean
            return deviation * deviation

        scale = 1 / (average(square) + epsilon).intrinsic("sqrt")
        return lambda index, lanes: ((row + index).load(lanes) - mean) * scale

    _by_rows(task, "mean, variance and scaling of each row while it is in cache", 6, prepare)
