"""Takes rows of a stored table, and widens only those."""

from __future__ import annotations

import numpy as np

from cliffless.codegen.registers import Register
from cliffless.cpu.kernels import costs
from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.stored import blocks
from cliffless.cpu.kernels.stored.blocks import Block
from cliffless.cpu.kernels.stored.layout import Layout, Lines
from cliffless.cpu.kernels.stored.packing import packed, panel_layout, stored_operand
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.tensors.indices import checked_offsets
from cliffless.graph import primitives as p
from cliffless.graph.formula import FLOAT32

_LANES = 8  # the fewest floats that are written at a time, where a block has as many


@algorithm("lookup", p.StoredGather, lambda task: costs.streaming(task.output.count * FLOAT32.itemsize))
def stored_gather(task: CpuTask) -> None:
    """A table that a product reads too is read in that product's panels. Any other has panels of one row."""
    primitive = task.primitive
    assert isinstance(primitive, p.StoredGather)
    lines = Lines(stored_operand(primitive, task.inputs[1:]), are_rows=True)
    layout = panel_layout(lines, task.target) if primitive.is_tied else Layout.of(lines, 1, 1)
    table = packed(lines, layout)
    table.buffer.is_table = not primitive.is_tied
    indices = task.dense(task.inputs[0])
    output = task.rows(task.output)
    together, chunks = even_blocks(indices.count, per_chunk(lines.depth))

    kernel = task.kernel(layout)
    first, last = kernel.span(kernel.chunk, together, indices.count)
    taken = checked_offsets(kernel, kernel.pointer(indices) + first, last - first, together, lines.number, 1)
    lanes = min(max(layout.per_word, _LANES), layout.block & -layout.block)
    whole, rest = divmod(lines.depth, lanes)
    with kernel.loop(0, last - first) as entry:
        panel, line = kernel.unravel(taken[entry], [layout.width])
        source = kernel.pointer(table) + panel * kernel.size(table.strides[0])
        destination = kernel.pointer(output) + (first + entry) * kernel.size(output.strides[0])

        def copy(column: Register, count: int | None) -> None:
            index, within = kernel.unravel(column, [layout.block])
            block = Block(layout, source + index * layout.block_bytes)
            (destination + column).store(_run(block, within // layout.per_word, line, lanes), count)

        with kernel.loop(0, whole * lanes, lanes) as column:
            copy(column, None)
        if rest:
            copy(kernel.index(whole * lanes), rest)
    shared = ", in the panels of the product that shares them" if primitive.is_tied else ""
    task.add(kernel, chunks, f"takes rows of a table that stays {primitive.coding}{shared}")


def _run(block: Block, first_word: Register, line: Register, lanes: int) -> Register:
    """Neighbouring weights of one line."""
    layout = block.layout
    per_word = layout.per_word
    code = line.function
    words = block.word_at(first_word, line).load_strided(lanes // per_word, layout.width)
    if layout.float_code:
        return next(blocks.numbers(layout, words))
    spread = words.splat(lanes) if words.lanes == 1 else words.shuffle([lane // per_word for lane in range(lanes)])
    codes = spread >> code.vector([lane % per_word * layout.bits for lane in range(lanes)], np.int32)
    return next(blocks.weights(layout, codes, block.scales(line, 1), block.zeros(line, 1).splat(lanes)))
