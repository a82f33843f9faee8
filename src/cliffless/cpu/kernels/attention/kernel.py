"""Attention in one step: the scores of a few queries are made, weighed and used while they are in L1.

The whole matrix of scores never exists, so memory grows with the length of the sequence and not with its square.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels.attention.one_query import mix_one, score_one
from cliffless.cpu.kernels.attention.scores import Scores
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.epilogue import Epilogue, Matrix
from cliffless.cpu.kernels.loops import panels
from cliffless.cpu.kernels.products.microkernel import Microkernel
from cliffless.cpu.kernels.products.packing import matrix_at, pack_panels
from cliffless.cpu.kernels.products.tiles import choose_tile
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import INT64
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.views import View

_FEWEST_ROWS, _MOST_ROWS = 24, 48  # of a block of queries: enough to pay for fetching each panel


def _multiply(
    microkernel: Microkernel,
    rows: Register,
    left: Matrix,
    packed: Pointer,
    result: Matrix,
    count: Dim,
    columns: Dim | None,
) -> None:
    """Rows times `count` panels, which are whole unless the `columns` are given."""
    kernel = packed.function
    width = microkernel.tile.width
    assert isinstance(kernel, Kernel)

    def emit(panel: Register, real: Index) -> None:
        epilogue = Epilogue.plain(result).at(0, panel * width)
        weights = packed + panel * microkernel.panel_size
        microkernel.emit(rows, lambda row: left.moved(row, 0).pointer, weights, real, epilogue)

    if columns is None:
        with kernel.loop(0, kernel.size(count)) as panel:
            emit(panel, width)
    else:
        for panel, real in panels(kernel, 0, kernel.size(count), kernel.size(columns), width):
            emit(panel, real)


@dataclass(frozen=True)
class _Heads:
    """The task's tensors, each a matrix for each head of each sample."""

    query: View
    key: View  # (depth, keys)
    value: View
    operands: list[View]
    output: View

    @staticmethod
    def of(task: CpuTask, head_axes: int) -> _Heads:
        order = list(range(len(task.output.shape)))
        order.insert(len(order) - 2, order.pop(-2 - head_axes))
        output = task.output.transposed(order)
        query, key, value, *operands = task.inputs
        *batch, queries, columns = output.shape
        keys = value.shape[-2]
        return _Heads(
            task.channels_last(query).broadcast((*batch, queries, query.shape[-1])),
            key.broadcast((*batch, key.shape[-2], keys)),
            value.broadcast((*batch, keys, columns)),
            [view.broadcast((*batch, queries, keys)) for view in operands],
            output,
        )


@algorithm("attention", p.Attention, writes_anywhere=True)
def attention(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Attention)
    output = task.output
    if output.strides[-1] != 1 and output.shape[-1] != 1:
        task.copy(task.perform(task.primitive, task.inputs, View.new(output.shape, output.dtype)), output)
    else:
        _by_blocks(task, task.primitive, _Heads.of(task, task.primitive.head_axes))


def _by_blocks(task: CpuTask, primitive: p.Attention, heads: _Heads) -> None:
    key, value = heads.key, heads.value
    *batch, queries, depth = heads.query.shape
    keys, columns = value.shape[-2:]
    dtype = heads.output.dtype

    scoring = choose_tile(task.target, dtype, _FEWEST_ROWS, nominal(keys), nominal(depth))
    mixing = choose_tile(task.target, dtype, _FEWEST_ROWS, nominal(columns), nominal(keys))
    key_panels = sizes.ceil_divide(keys, scoring.width)
    value_panels = sizes.ceil_divide(columns, mixing.width)
    stride = key_panels * scoring.width
    fitting = task.target.l1_bytes // 2 // sizes.maximum(stride * dtype.itemsize, 1)
    height, blocks = even_blocks(queries, sizes.clamp(fitting, _FEWEST_ROWS, _MOST_ROWS), scoring.rows)
    together, groups = even_blocks(blocks, per_chunk(height * stride * (depth + columns + 24) // (8 * task.lanes)))

    kernel = task.kernel(scoring, mixing)
    packed_keys = kernel.scratch(stride * depth, dtype)
    packed_values = kernel.scratch(value_panels * mixing.width * keys, dtype)
    scores = Matrix(kernel.scratch(height * stride, dtype), kernel.size(stride))
    head, group = kernel.unravel(kernel.chunk, [kernel.argument(groups)])
    position = kernel.unravel(head, [kernel.argument(size) for size in batch[1:]])
    key_start, value_start = (matrix_at(kernel, view, position) for view in (key, value))
    packed_from = kernel.scratch(2, INT64)

    def pack_unless_packed() -> None:
        """The thread's last chunk may have been of the same head, or of one that shares its keys and values."""
        is_same = packed_from[0].equals(key_start.address) & packed_from[1].equals(value_start.address)
        with kernel.when((kernel.previous < 0) | ~is_same):
            packed_from[0], packed_from[1] = key_start.address, value_start.address
            pack_panels(kernel, key, key_start, packed_keys, scoring.width, 0, kernel.size(key_panels))
            pack_panels(kernel, value, value_start, packed_values, mixing.width, 0, kernel.size(value_panels))

    # A decoder asks for one query at a time, which cannot pay for packing.
    may_be_alone = key.strides[-2] == 1 and value.strides[-1] == 1 and sizes.equal(queries, 1) != 0
    is_alone = kernel.argument(queries).equals(1)

    def ways() -> Iterable[bool]:
        return kernel.either(is_alone) if may_be_alone else [False]

    for alone in ways():
        if not alone:
            pack_unless_packed()
    with kernel.loop(*kernel.span(group, together, blocks)) as block:
        start, stop = kernel.span(block, height, queries)
        left, result, *placed = (
            Matrix(matrix_at(kernel, view, position), kernel.size(view.strides[-2])).moved(start, 0)
            for view in (heads.query, heads.output, *heads.operands)
        )
        for alone in ways():
            if alone:
                score_one(kernel, key, left.pointer, key_start, scores.pointer)
            else:
                microkernel = Microkernel(scoring, kernel.size(depth))
                _multiply(microkernel, stop - start, left, packed_keys, scores, key_panels, None)
        pointers = [(view, matrix.pointer) for view, matrix in zip(heads.operands, placed)]
        Scores(kernel, scores, stop - start, kernel.size(keys), pointers).weigh(primitive, _MOST_ROWS + scoring.rows)
        for alone in ways():
            if alone:
                mix_one(kernel, value, scores.pointer, value_start, result.pointer)
            else:
                microkernel = Microkernel(mixing, kernel.size(keys))
                _multiply(microkernel, stop - start, scores, packed_values, result, value_panels, columns)

    reason = "scores, softmax and mixing, for a block of queries at a time in cache"
    flops = sizes.product((*batch, queries, keys)) * (2 * (depth + columns) + 16)
    task.add(kernel, sizes.product(batch) * groups, reason, flops=flops)
