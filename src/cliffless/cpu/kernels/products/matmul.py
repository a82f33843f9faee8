"""Matrix products, and the pointwise convolutions that are the same thing."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from cliffless.cpu.kernels.chunks import even_blocks, per_chunk
from cliffless.cpu.kernels.epilogue import Epilogue
from cliffless.cpu.kernels.lookahead import Lookahead
from cliffless.cpu.kernels.loops import panels
from cliffless.cpu.kernels.products.microkernel import prefetches_for
from cliffless.cpu.kernels.products.tiles import Tile
from cliffless.cpu.kernels.task import CpuTask, algorithm
from cliffless.cpu.kernels.weights.choice import choose_format
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.sizes import Dim, nominal


def rows_per_block(task: CpuTask, tile: Tile, row_bytes: Dim, weight_bytes: Dim) -> Dim:
    """Small weights stay in L2 while a few rows pass through L1. Large ones stream past as many rows as L2 holds."""
    target = task.target
    small = sizes.less(weight_bytes, target.l2_bytes // 2)
    room = sizes.select(small, target.l1_bytes // 2, target.l2_bytes * 3 // 8)
    return sizes.clamp(room // sizes.maximum(row_bytes * tile.rows, 1), sizes.select(small, 4, 9), 48) * tile.rows


@algorithm("matmul", p.MatMul, lambda _: 1)
def matrix_product(task: CpuTask) -> None:
    (left, right, *_), shape, weight_format = task.inputs, task.output.shape, choose_format(task)
    (depth, columns), item, task = right.shape[-2:], weight_format.element.itemsize, weight_format.corrected(task)
    words = weight_format.words(depth)
    left, batch = (task.rows(left), ()) if len(right.shape) == 2 else (task.channels_last(left), shape[:-2])
    rows = left.shape[-2]
    tile = weight_format.tile(task.target, nominal(rows), columns, nominal(depth))
    packed, outliers = weight_format.pack(task, lambda weights: weights, 1, tile)
    left, packed = left.broadcast((*batch, rows, depth)), packed.broadcast((*batch, *packed.shape[-3:]))

    weight_bytes, count = depth * columns * item, packed.shape[-3]
    height, row_blocks = even_blocks(rows, rows_per_block(task, tile, depth * item, weight_bytes), tile.rows)
    panel_cycles = sizes.maximum(sizes.minimum(height, rows), tile.rows) * (words + 4) * tile.vectors // 2
    together, groups = even_blocks(count, per_chunk(panel_cycles))

    kernel = task.kernel(tile)
    matrix, block, group = kernel.unravel(kernel.chunk, [kernel.argument(row_blocks), kernel.argument(groups)])
    source, weights = kernel.pointer(left), kernel.pointer(packed)
    for axis, index in zip(range(len(batch)), kernel.unravel(matrix, [kernel.argument(size) for size in batch[1:]])):
        source += index * kernel.argument(left.strides[axis])
        weights += index * kernel.argument(packed.strides[axis])
    start, stop = kernel.span(block, height, rows)
    stride = kernel.size(left.strides[-2])
    source += start * stride
    if weight_format.converts_rows:
        staged, length = (
            kernel.scratch(height * depth + weight_format.per_word, weight_format.element),
            kernel.size(depth),
        )
        with kernel.when(~(kernel.previous - (kernel.chunk - group)).within(kernel.argument(groups))):
            stager = weight_format.stager(kernel)
            if left.strides[-2] == depth:
                stager.move(source, staged, (stop - start) * length)
            else:
                with kernel.loop(0, stop - start) as line:
                    stager.move(source + line * stride, staged + line * length, length)
        source, stride = staged, length
    epilogue = Epilogue.of(task, kernel).at(matrix * kernel.argument(rows) + start, 0)
    fewest = min(nominal(height), nominal(rows))
    if isinstance(task.primitive, p.MatMul) and not isinstance(rows, int):
        fewest = min(fewest, tile.rows)  # a sequence may be a few tokens long, and then waits for nothing but weights
    prefetches = prefetches_for(tile, fewest, nominal(weight_bytes), task.target)
    first, last = kernel.span(group, together, count)
    lookahead = Lookahead(kernel, (last - first) * ((stop - start) // tile.rows), (first, last, kernel.argument(count)))
    for view in (left, task.output, *task.operands):
        lookahead.add(view, matrix * kernel.argument(rows) + stop, stop - start)
    product = weight_format.microkernel(
        kernel,
        tile,
        sizes.minimum(height, rows),
        words,
        prefetches=prefetches,
        columns=nominal(columns),
        tick=lookahead.tick,
    )
    for panel, real in panels(kernel, first, last, kernel.size(columns), tile.width):
        here, own = epilogue.at(0, panel * tile.width), replace(product, extra=partial(outliers.steps, kernel, panel))
        own.emit(stop - start, lambda row: source + row * stride, weights + panel * product.panel_size, real, here)

    reason = f"a matrix product; the {tile} tile wastes least on {nominal(rows)} rows by {nominal(columns)} columns"
    chunks = sizes.product(batch) * row_blocks * groups
    task.add(kernel, chunks, reason, flops=2 * depth * task.output.count, in_place=task.operands)


def _pointwise_cost(task: CpuTask) -> float | None:
    assert isinstance(task.primitive, p.Convolution)
    if not task.primitive.is_pointwise:
        return None
    rows, (depth, columns) = nominal(sizes.product(task.output.shape[:-1])), map(nominal, task.inputs[1].shape[-2:])
    copying = 0 if task.inputs[0].as_rows() else rows * depth
    weight_format = choose_format(task)
    return weight_format.cycles(weight_format.tile(task.target, rows, columns, depth), rows, columns, depth) + copying


@algorithm("pointwise", p.Convolution, _pointwise_cost)
def pointwise(task: CpuTask) -> None:
    image, weights, *zeros = task.inputs
    matrix_product(replace(task, inputs=[image, task.reshape(weights, weights.shape[-2:]), *zeros]))
