"""An attention's tensors as a matrix for each head, and the blocks of rows that its kernels work on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels.attention.rotation import Angles
from cliffless.cpu.kernels.chunks import even_chunks
from cliffless.cpu.kernels.epilogue import Matrix
from cliffless.cpu.kernels.products.packing import matrix_at
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim, Shape
from cliffless.plan.views import View


@dataclass(frozen=True)
class Heads:
    """The views have the same batch axes. Their rows are queries, but for those of `key` and `value`."""

    primitive: p.Attention
    query: View
    key: View  # (depth, keys)
    value: View
    output: View
    operands: list[View]
    tables: list[View]  # the cosines and sines that turn the queries, if any do

    @staticmethod
    def of(task: CpuTask) -> Heads:
        primitive = task.primitive
        assert isinstance(primitive, p.Attention)
        order = list(range(len(task.output.shape)))
        order.insert(len(order) - 2, order.pop(-2 - primitive.head_axes))
        output = task.output.transposed(order)
        query, key, value, *operands = task.inputs
        tables = [operands.pop(-2), operands.pop()] if primitive.rotation else []
        *batch, queries, columns = output.shape
        keys = value.shape[-2]
        heads = Heads(
            primitive,
            query.broadcast((*batch, queries, query.shape[-1])),
            key.broadcast((*batch, key.shape[-2], keys)),
            value.broadcast((*batch, keys, columns)),
            output,
            [view.broadcast((*batch, queries, keys)) for view in operands],
            [view.broadcast((*batch, queries, view.shape[-1])) for view in tables],
        )
        return heads._with_group_as_rows() if heads.group != 1 else heads

    @property
    def batch(self) -> Shape:
        return self.output.shape[:-2]

    @property
    def rows(self) -> Dim:
        return self.output.shape[-2]

    @property
    def depth(self) -> Dim:
        return self.query.shape[-1]

    @property
    def keys(self) -> Dim:
        return self.value.shape[-2]

    @property
    def columns(self) -> Dim:
        return self.output.shape[-1]

    @property
    def group(self) -> Dim:
        """How many heads in a row share their keys and values."""
        return self.batch[-1] if self.batch and self.key.strides[-3] == self.value.strides[-3] == 0 else 1

    def _with_group_as_rows(self) -> Heads:
        """Where there is a single query, a group's heads become the rows, so that they read their keys together."""
        is_single = sizes.equal(self.rows, 1)
        groups = sizes.select(is_single, 1, self.group)

        def exchanged(dims: Shape) -> Shape:
            head, row = dims[-3:-1]
            return (*dims[:-3], sizes.select(is_single, row, head), sizes.select(is_single, head, row), dims[-1])

        def by_rows(view: View) -> View:
            return replace(view, shape=exchanged(view.shape), strides=exchanged(view.strides))

        def shared(view: View) -> View:
            return replace(view, shape=(*view.shape[:-3], groups, *view.shape[-2:]))

        return replace(
            self,
            query=by_rows(self.query),
            key=shared(self.key),
            value=shared(self.value),
            output=by_rows(self.output),
            operands=list(map(by_rows, self.operands)),
            tables=list(map(by_rows, self.tables)),
        )

    @property
    def flops(self) -> Dim:
        return sizes.product((*self.batch, self.rows, self.keys)) * (2 * (self.depth + self.columns) + 16)


class Block(NamedTuple):
    """Some rows of one head. Each matrix starts at the first of them."""

    rows: Register
    keys: Index
    query: Matrix
    key: Matrix
    value: Matrix
    output: Matrix
    operands: list[tuple[View, Matrix]]
    span: Register  # which of the `spans` this turn of the block is for
    matrix_of: Callable[[View], Matrix]  # for another view with the same batch axes and rows


class Blocks:
    """Cuts the rows of all heads into blocks of a `height`, and deals each out to the chunks once for each span."""

    def __init__(self, heads: Heads, height: Dim, cycles_each: Dim, spans: Dim = 1):
        self._heads = heads
        self._height = height
        self._in_head = sizes.ceil_divide(heads.rows, height)
        self._spans = spans
        self._count = sizes.product(heads.batch) * self._in_head * spans
        self._together, self.chunks = even_chunks(self._count, cycles_each)

    @contextmanager
    def loop(self, kernel: Kernel) -> Iterator[Block]:
        """Emits a loop over the chunk's blocks."""
        heads = self._heads
        with kernel.loop(*kernel.span(kernel.chunk, self._together, self._count)) as number:
            counts = [*map(kernel.argument, (*heads.batch, self._in_head)[1:])]
            *position, index, span = kernel.unravel(number, [*counts, kernel.size(self._spans)])
            start, stop = kernel.span(index, self._height, heads.rows)

            def matrix(view: View, row: Index = start) -> Matrix:
                return Matrix(matrix_at(kernel, view, position), kernel.size(view.strides[-2])).moved(row, 0)

            rows = stop - start
            query = self._turned(kernel, rows, matrix) if heads.primitive.rotation else matrix(heads.query)
            operands = [(view, matrix(view)) for view in heads.operands]
            key, value = matrix(heads.key, 0), matrix(heads.value, 0)
            yield Block(rows, kernel.size(heads.keys), query, key, value, matrix(heads.output), operands, span, matrix)

    def _turned(self, kernel: Kernel, rows: Register, matrix: Callable[[View], Matrix]) -> Matrix:
        """The block's queries after the rotary embedding, in scratch."""
        heads = self._heads
        assert heads.primitive.rotation
        depth = kernel.size(heads.depth)
        turned = Matrix(kernel.scratch(self._height * heads.depth, heads.query.dtype), depth)
        query, cosines, sines = map(matrix, (heads.query, *heads.tables))
        with kernel.loop(0, rows) as row:
            angles = Angles(cosines.moved(row, 0).pointer, sines.moved(row, 0).pointer)
            angles.turn(
                kernel, heads.primitive.rotation, query.moved(row, 0).pointer, turned.moved(row, 0).pointer, depth
            )
        return turned
