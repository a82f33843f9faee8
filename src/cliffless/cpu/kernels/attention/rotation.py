"""The rotary embedding: of whole tensors as a step, and of single rows within attention."""

from __future__ import annotations

from typing import NamedTuple

from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.attention.pieces import pieces
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.products.packing import matrix_at
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim
from cliffless.plan.views import View


class Angles(NamedTuple):
    """One row of each table."""

    cosines: Pointer
    sines: Pointer

    def turn(self, kernel: Kernel, rotation: p.Rotate, source: Pointer, destination: Pointer, depth: Index) -> None:
        """Writes one row, which must not overlap its source."""
        lanes = kernel.target.lanes(source.dtype)
        pairs = kernel.size(rotation.pairs)
        turn_pairs = self._turn_neighbours if rotation.interleaved else self._turn_halves
        for pair, _, count in pieces(kernel, pairs, lanes):
            turn_pairs(kernel, rotation, source, destination, pair, count)
        for column, _, count in pieces(kernel, depth - 2 * pairs, lanes):
            place = column + 2 * pairs
            (destination + place).store((source + place).load(lanes, count), count)

    def _load(self, column: Register, lanes: int, count: Index | None) -> list[Register]:
        return [(table + column).load(lanes, count) for table in self]

    def _turn_halves(
        self, kernel: Kernel, rotation: p.Rotate, source: Pointer, result: Pointer, pair: Register, count: Index | None
    ) -> None:
        lanes = kernel.target.lanes(source.dtype)
        partner = pair + kernel.size(rotation.pairs)
        first, second = ((source + column).load(lanes, count) for column in (pair, partner))
        cosine, sine = self._load(pair, lanes, count)
        (result + pair).store(first * cosine - second * sine, count)
        if rotation.by_feature:
            cosine, sine = self._load(partner, lanes, count)
        (result + partner).store(first * sine + second * cosine, count)

    def _turn_neighbours(
        self, kernel: Kernel, _: p.Rotate, source: Pointer, result: Pointer, pair: Register, count: Index | None
    ) -> None:
        lanes = kernel.target.lanes(source.dtype)
        features = None if count is None else 2 * count
        both = (source + 2 * pair).load(2 * lanes, features)
        first, second = (both.shuffle(range(member, 2 * lanes, 2)) for member in (0, 1))
        cosine, sine = self._load(pair, lanes, count)
        in_turn = [lane + member * lanes for lane in range(lanes) for member in (0, 1)]
        turned = (first * cosine - second * sine).shuffle(in_turn, first * sine + second * cosine)
        (result + 2 * pair).store(turned, features)


def _cost(task: CpuTask) -> Dim:
    return costs.traffic(2 * task.output.count * task.output.dtype.itemsize, task.target) + costs.STEP_CYCLES


@algorithm("rotate", p.Rotate, _cost, writes_anywhere=True)
def rotate(task: CpuTask) -> None:
    assert isinstance(task.primitive, p.Rotate)
    output = task.output
    *leading, rows, depth = output.shape
    if output.strides[-1] != 1 and depth != 1:
        task.copy(task.perform(task.primitive, task.inputs, View.new(output.shape, output.dtype)), output)
        return
    inputs = [task.channels_last(view).broadcast((*leading, rows, view.shape[-1])) for view in task.inputs]
    count = sizes.product(leading) * rows
    together, chunks = even_blocks(count, per_chunk(4 * depth // task.lanes + 30))

    kernel = task.kernel()
    with kernel.loop(*kernel.span(kernel.chunk, together, count)) as number:
        *position, row = kernel.unravel(number, [*map(kernel.argument, output.shape[1:-1])])
        destination, source, cosines, sines = (
            matrix_at(kernel, view, position) + row * kernel.argument(view.strides[-2]) for view in (output, *inputs)
        )
        Angles(cosines, sines).turn(kernel, task.primitive, source, destination, kernel.size(depth))
    task.add(kernel, chunks, "turns pairs of features by their position's angles", flops=3 * output.count)
