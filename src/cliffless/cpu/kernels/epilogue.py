"""The end of a kernel: applies the fused formula to finished sums, and stores them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from cliffless.codegen.function import Function
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register, join, split
from cliffless.cpu.kernels import arithmetic
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.writer import CACHE_LINE, Kernel
from cliffless.graph import formula as formulas
from cliffless.graph.formula import BFLOAT16, DType, Formula
from cliffless.graph.sizes import Shape, product
from cliffless.plan.views import View

_INTERLEAVED = 8  # vectors that go through a long formula side by side
_TEMPORARIES = 3  # the registers that such a formula takes for each of them


class Matrix(NamedTuple):
    """A column stride is 1, or 0 for a broadcast."""

    pointer: Pointer
    row_stride: Index
    column_stride: int = 1

    def moved(self, row: Index, column: Index) -> Matrix:
        pointer = self.pointer if self.is_one_row else self.pointer + row * self.row_stride
        return self._replace(pointer=pointer + column if self.column_stride else pointer)

    @property
    def is_one_row(self) -> bool:
        return isinstance(self.row_stride, int) and self.row_stride == 0


class Sum(NamedTuple):
    """A finished vector, and where it goes. Only its first `real` lanes count."""

    vector: Register
    row: Index
    column: int
    real: Index | None = None


@dataclass(frozen=True)
class Epilogue:
    """A position in the output, seen as a matrix of pixels by channels, and in each of the formula's operands."""

    code: Function
    formula: Formula
    output: Matrix
    operands: Sequence[Matrix] = ()
    bias: Matrix | None = None  # taken out of the formula, for sums to start from

    @staticmethod
    def plain(output: Matrix) -> Epilogue:
        return Epilogue(output.pointer.function, formulas.operand(0, output.pointer.dtype), output)

    @staticmethod
    def of(
        task: CpuTask,
        kernel: Kernel,
        output: Matrix | None = None,
        *,
        starts_from_bias: bool = True,
        generic: bool = False,
    ) -> Epilogue:
        """The task's epilogue, into its output unless another is given. A `generic` one is passed its strides."""
        size = kernel.argument if generic else kernel.size

        def matrix(view: View) -> Matrix:
            rows, columns = view.shape
            row_stride = 0 if rows == 1 else size(view.strides[0])
            return Matrix(kernel.pointer(view), row_stride, 0 if columns == 1 else 1)

        operands = [matrix(task.rows(view)) for view in task.operands]
        if output is None:
            view = task.rows(task.output)
            output = Matrix(kernel.pointer(view), size(view.strides[0]))
        if starts_from_bias and (found := _split_bias(task.epilogue, [view.shape for view in task.operands])):
            rest, bias_index = found
            return Epilogue(kernel, rest, output, operands, operands[bias_index])
        return Epilogue(kernel, task.epilogue, output, operands)

    def at(self, row: Index, column: Index) -> Epilogue:
        operands = [operand.moved(row, column) for operand in self.operands]
        bias = self.bias and self.bias.moved(0, column)
        return replace(self, output=self.output.moved(row, column), operands=operands, bias=bias)

    def initial(self, dtype: DType, lanes: int, column: int, count: Index | None) -> Register:
        if self.bias is None:
            return self.code.constant(0, dtype, lanes)
        return self.bias.moved(0, column).pointer.load_strided(lanes, self.bias.column_stride, count)

    def prefetch(self, rows: Sequence[Index], columns: int) -> None:
        """Asks for the lines that `store` will touch. They lie too far apart for the hardware to guess."""
        for matrix in (self.output, *self.operands):
            if matrix.column_stride and not matrix.is_one_row:
                for row in rows:
                    for column in range(0, columns, CACHE_LINE // matrix.pointer.dtype.itemsize):
                        matrix.moved(row, column).pointer.prefetch(level=2)

    def store(self, sums: Sequence[Sum]) -> None:
        """Writes in order. Sums may repeat a place, and may overwrite an operand."""
        used = {int(term.number) - 1 for term in self.formula.terms() if term.operation == "operand"}
        may_repeat = any(isinstance(item.row, Register) for item in sums)
        may_overwrite = any(index in used and not operand.is_one_row for index, operand in enumerate(self.operands))
        results = self._results(sums, used)
        # Otherwise each result is stored at once, which frees its register for the next ones.
        if may_repeat and may_overwrite:
            results = iter(list(results))
        for item, result in zip(sums, results):
            self.output.moved(item.row, item.column).pointer.store(result, item.real)

    def _results(self, sums: Sequence[Sum], used: set[int]) -> Iterator[Register]:
        """Emits the formula for a few sums at a time."""
        done = 0
        while rest := sums[done:]:
            group = rest[: self._side_by_side(rest)]
            vectors = [join([item.vector for item in group])]
            for index, operand in enumerate(self.operands):
                vectors.append(join([_load(operand, item) for item in group]) if index in used else vectors[0])
            yield from split(arithmetic.compute(self.code, self.formula, vectors, vectors[0].lanes), len(group))
            done += len(group)

    def _side_by_side(self, waiting: Sequence[Sum]) -> int:
        """How many of these sums go through the formula together: a power of two."""
        is_bfloat16 = self.formula.dtype == BFLOAT16  # of which one instruction rounds two vectors
        if self.formula.dtype.itemsize < waiting[0].vector.dtype.itemsize and not is_bfloat16:
            most = _INTERLEAVED  # several vectors then pack into one
        elif arithmetic.instructions(self.formula) > 8:
            free_registers = self.code.target.registers - len(waiting)
            most = min(max(free_registers // _TEMPORARIES, 2), _INTERLEAVED)
        else:
            most = 2 if is_bfloat16 else 1
        return 1 << min(most, len(waiting)).bit_length() - 1


def _load(operand: Matrix, item: Sum) -> Register:
    pointer = operand.moved(item.row, item.column).pointer
    return pointer.load_strided(item.vector.lanes, operand.column_stride, item.real)


def _split_bias(formula: Formula, shapes: Sequence[Shape]) -> tuple[Formula, int] | None:
    """If the formula only ever uses sum + a row vector: the formula without that addition, and which operand it is."""
    uses = [term for term in formula.terms() if any(_operand_number(part) == 0 for part in term.arguments)]
    if len(uses) != 1 or uses[0].operation != "add":
        return None
    total, bias = sorted(uses[0].arguments, key=lambda part: _operand_number(part) != 0)
    index = _operand_number(bias) - 1
    if index < 0 or product(shapes[index][:-1]) != 1:
        return None
    return formula.fold(lambda term, parts: total if term is uses[0] else term.with_arguments(parts)), index


def _operand_number(term: Formula) -> int:
    return int(term.number) if term.operation == "operand" else -1
