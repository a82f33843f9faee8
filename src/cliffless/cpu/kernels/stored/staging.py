"""The step before a product that puts its rows into records, one for each group of the depth."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.stored.arithmetic import Arithmetic
from cliffless.cpu.kernels.task import CpuTask
from cliffless.graph.sizes import nominal
from cliffless.plan.views import View


def staged_rows(task: CpuTask, matrix: View, arithmetic: Arithmetic) -> View:
    """Bytes, with a row for each of the matrix's. Zeros fill up the last block."""
    rows = matrix.shape[0]
    depth = nominal(matrix.shape[1])
    layout = arithmetic.layout
    group = arithmetic.group
    records = layout.blocks(depth) * layout.block // group
    staged = View.new((rows, records * arithmetic.record_bytes), np.dtype(np.uint8))
    block_rows, chunks = even_blocks(rows, per_chunk(depth))

    task = replace(task, algorithm=arithmetic.staging, output=staged)
    kernel = task.kernel(group)
    whole, rest = divmod(depth, group)
    with kernel.loop(*kernel.span(kernel.chunk, block_rows, rows)) as row:
        source = kernel.pointer(matrix) + row * kernel.argument(matrix.strides[0])
        destination = kernel.pointer(staged) + row * kernel.argument(staged.strides[0])
        with kernel.loop(0, kernel.argument(whole)) as index:
            arithmetic.stage((source + index * group).load(group), destination + index * arithmetic.record_bytes)
        if whole < records:
            with kernel.loop(whole, records) as index:
                elements = (
                    (source + whole * group).load(group, rest) if rest else kernel.constant(0, matrix.dtype, group)
                )
                elements = index.equals(whole).select(elements, 0)
                arithmetic.stage(elements, destination + index * arithmetic.record_bytes)
    task.add(kernel, chunks, f"stages rows as {arithmetic.staged_as} in groups of {group}, for the next product")
    return staged
