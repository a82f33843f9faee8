"""Small slabs go side by side, one in each lane, through a transposed copy on the stack."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from cliffless.codegen.function import Function
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register, join, split
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.lines.job import Job
from cliffless.cpu.kernels.lines.layouts import new_kernel
from cliffless.cpu.kernels.lines.walkers import Panel
from cliffless.cpu.kernels.task import CpuTask
from cliffless.cpu.kernels.transposing import SIDE, transposed
from cliffless.graph import sizes

LARGEST_SLAB = 128  # elements, so that the copy stays in L1
_TRANSPOSING_WORK = 6


def slabs_together(task: CpuTask, job: Job) -> int:
    return 2 * task.target.lanes(job.dtype)


def side_by_side(task: CpuTask, job: Job) -> None:
    """For a dense source of at least `slabs_together` slabs."""
    outer, count, inner = job.source.shape
    width = slabs_together(task, job)
    panel_count = sizes.ceil_divide(outer, width)
    together, chunks = even_blocks(panel_count, per_chunk(2 * count * inner * (job.work + _TRANSPOSING_WORK) + 20))

    kernel = new_kernel(task, job, "short")
    lines = 1 if inner == 1 else kernel.argument(inner)
    length = kernel.argument(count)
    slab_size = length * lines
    staged = kernel.stack(job.source.dtype, LARGEST_SLAB * width)
    staged_totals = kernel.stack(job.output.dtype, width * width)
    last_start = kernel.argument(outer) - width
    with kernel.loop(*kernel.span(kernel.chunk, together, panel_count)) as panel:
        first = (panel * width).at_most(last_start)  # the last panel moves back, and repeats some results
        _Staging(kernel, kernel.pointer(job.source) + first * slab_size, staged, slab_size, width).read()
        with kernel.loop(0, lines) as line:
            elements = staged + line * width
            walker = Panel(kernel, job, elements, elements, 0, length, width, lines * width)
            if (totals := job.recipe(walker)) is not None:
                walker.store_totals(staged_totals + line * width, totals)
        results, size = (staged, slab_size) if totals is None else (staged_totals, lines)
        _Staging(kernel, kernel.pointer(job.output) + first * size, results, size, width).write()
    reason = "short lines are transposed in cache, so that each lane takes one"
    replace(task, output=job.output).add(kernel, chunks, reason, flops=job.source.count * job.work)


class _Staging:
    """Copies between `width` slabs of `size` elements in memory, and a block that has a row for each element."""

    def __init__(self, code: Function, memory: Pointer, block: Pointer, size: Index, width: int):
        self._code = code
        self._memory = memory
        self._block = block
        self._size = size
        self._width = width
        self._lanes = min(max(code.target.lanes(memory.dtype), SIDE), width)

    def read(self) -> None:
        self._code.switch(self._code.index(self._size), {size: partial(self._read_tiny, size) for size in self._tiny})
        for slabs, rows in self._squares():
            pieces = [slab.load(SIDE) for slab in slabs]
            for row, vector in zip(rows, transposed([join(pieces[index::SIDE]) for index in range(SIDE)])):
                row.store(vector)

    def write(self) -> None:
        self._code.switch(self._code.index(self._size), {size: partial(self._write_tiny, size) for size in self._tiny})
        for slabs, rows in self._squares():
            for index, vector in enumerate(transposed([row.load(self._lanes) for row in rows])):
                for slab, piece in zip(slabs[index::SIDE], split(vector, self._lanes // SIDE)):
                    slab.store(piece)

    @property
    def _tiny(self) -> list[int]:
        """The sizes that may come, and are too small for a square."""
        return [size for size in range(1, SIDE) if isinstance(self._size, Register) or self._size == size]

    def _squares(self) -> Iterator[tuple[list[Pointer], list[Pointer]]]:
        """Emits loops over tiles, yielding where each slab's piece lies in memory, and each row's in the block."""
        code, size = self._code, self._size
        if isinstance(size, int) and size < SIDE:
            return
        with code.when(code.index(size) >= SIDE), code.loop(0, self._width, self._lanes) as left:
            with code.loop(0, size, SIDE) as element:
                top = element.at_most(size - SIDE)  # the last tile moves back
                corner = self._memory + (left * size + top)
                rows = [self._block + ((top + row) * self._width + left) for row in range(SIDE)]
                yield [corner + size * lane for lane in range(self._lanes)], rows

    def _read_tiny(self, size: int) -> None:
        lanes = self._lanes
        with self._code.loop(0, self._width, lanes) as left:
            slabs = (self._memory + left * size).load(lanes * size)
            for row in range(size):
                (self._block + (left + row * self._width)).store(slabs.shuffle(range(row, lanes * size, size)))

    def _write_tiny(self, size: int) -> None:
        lanes = self._lanes
        with self._code.loop(0, self._width, lanes) as left:
            rows = [(self._block + (left + row * self._width)).load(lanes) for row in range(size)]
            order = [row * lanes + lane for lane in range(lanes) for row in range(size)]
            (self._memory + left * size).store(join((rows * SIDE)[:SIDE]).shuffle(order))
