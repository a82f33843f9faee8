"""The frame of every product: tiles on tensor cores, and a depth that several blocks may share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from cliffless.cuda.kernels.formulas import FLOAT16, converted
from cliffless.cuda.kernels.task import GpuTask
from cliffless.cuda.kernels.writer import Kernel, Span, power_of_two
from cliffless.cuda.targets import Arithmetic
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32, Array, DType
from cliffless.graph.sizes import Dim
from cliffless.plan.choices import Alternative
from cliffless.plan.views import View

_LEAST_SIDE = 16  # of a tile on tensor cores
_MOST_PARTS = 16
_LEAST_STEPS_OF_A_PART = 4
TF32_HALF_STEP = 0x1000
TF32_MASK = -0x2000


class Tile(NamedTuple):
    rows: int
    columns: int
    warps: int
    stages: int


@dataclass(frozen=True)
class Product:
    """`batches` products of `rows` by `columns`, each summed in `steps`.

    The generator's code finds `batch`, `row`, `column`, `row_inside` and `column_inside`. `prepare` writes what comes
    before the steps, and returns the writer of one `step`, which leaves its factors in `left` and `right`.
    """

    batches: Dim
    rows: Dim
    columns: Dim
    steps: Dim
    flops: Dim
    variant: str
    reason: str
    prepare: Callable[[Kernel], Callable[[], None]]
    output_spans: tuple[Span, ...]

    def blocks(self, tile: Tile) -> Dim:
        return self.batches * sizes.ceil_divide(self.rows, tile.rows) * sizes.ceil_divide(self.columns, tile.columns)


def takes_floats(task: GpuTask) -> bool:
    return len(task.inputs) == 2 and all(view.dtype in (FLOAT32, FLOAT16) for view in task.inputs)


def factor_type(task: GpuTask) -> DType:
    return FLOAT16 if task.arithmetic == Arithmetic.FLOAT16 else FLOAT32


def factor(task: GpuTask, address: str, mask: str, dtype: DType) -> str:
    return converted(f"tl.load({address}, {mask}, 0)", dtype, factor_type(task))


def _has_tensor_cores(task: GpuTask) -> bool:
    """Triton uses them from the generation that brought TF32. Without them, a step's factors lie in registers."""
    return task.arithmetic != Arithmetic.FLOAT32 and task.architecture.has_tf32


def step_depth(task: GpuTask, depth: Dim) -> int:
    """128 bytes of the depth, unless much of that would be padding."""
    if not _has_tensor_cores(task) or (isinstance(depth, int) and depth <= _LEAST_SIDE):
        return _LEAST_SIDE
    return 64 if factor_type(task) == FLOAT16 and isinstance(depth, int) and depth % 64 == 0 else 32


def packed(task: GpuTask, matrix: View) -> View:
    """A constant right-hand factor with its depth last and in the arithmetic's type, as tensor cores want it."""
    weights = matrix.array
    if weights is None:
        return matrix
    rounds = task.arithmetic == Arithmetic.TF32

    def pack(destination: Array) -> None:
        with np.errstate(over="ignore"):
            destination[...] = weights.swapaxes(-1, -2)
        if rounds:
            bits = destination.view(np.int32)
            np.copyto(bits, (bits + TF32_HALF_STEP) & TF32_MASK, where=~np.isnan(destination))

    return View.of_recipe(weights.swapaxes(-1, -2).shape, factor_type(task), pack).flipped()


def _side(count: Dim, most: int) -> int:
    return power_of_two(sizes.bounds(count)[1], _LEAST_SIDE, most)


def multiply(task: GpuTask, product: Product) -> None:
    """Large tiles where those give every processor a block. Otherwise small ones, and if need be a split depth."""
    processors = task.architecture.processors
    small = Tile(_side(product.rows, 64), _side(product.columns, 64), warps=4, stages=4)
    large = Tile(128, _side(product.columns, 128), warps=8 if _side(product.columns, 128) == 128 else 4, stages=3)
    fills_gpu = sizes.less(small.rows, product.rows) * sizes.at_most(processors, product.blocks(large))
    is_large = fills_gpu if _has_tensor_cores(task) else 0
    most_parts = sizes.minimum(product.steps // _LEAST_STEPS_OF_A_PART, _MOST_PARTS)
    parts = sizes.maximum(sizes.minimum(processors // product.blocks(small), most_parts), 1)
    task.choose(
        Alternative("large tiles fill the GPU", is_large, partial(_in_tiles, product=product, tile=large, parts=None)),
        Alternative("there are few tiles", 1, partial(_in_tiles, product=product, tile=small, parts=parts)),
    )


def _in_tiles(task: GpuTask, product: Product, tile: Tile, parts: Dim | None) -> None:
    kernel = task.kernel(*filter(None, [product.variant]), f"{tile.rows}x{tile.columns}")
    steps = kernel.size("steps", product.steps)
    if parts is None:
        kernel.write("tile = block")
        own_steps = f"range({steps})"
    else:
        kernel.write(f"""
            tile = block // {kernel.size("parts", parts)}
            part = block % parts
            share = tl.cdiv({steps}, parts)
        """)
        own_steps = f"range(part * share, tl.minimum(part * share + share, {steps}))"
    _locate(kernel, product, tile)
    load_factors = product.prepare(kernel)
    kernel.write(f"total = tl.zeros(({tile.rows}, {tile.columns}), tl.float32)")
    with kernel.under(f"for step in {own_steps}"):
        load_factors()
        precision = "tf32" if task.arithmetic == Arithmetic.TF32 else "ieee"
        kernel.write(f'total = tl.dot(left, right, total, input_precision="{precision}")')
    reason = f"{product.reason}, in {task.arithmetic} tiles of {tile.rows}x{tile.columns}"
    blocks = product.blocks(tile)
    if parts is None:
        task.store(kernel, "total", FLOAT32, *product.output_spans)
    else:
        _add_parts(kernel, tile, blocks * parts * sizes.less(1, parts))
        with kernel.under("if is_last"):
            task.store(kernel, "total", FLOAT32, *product.output_spans)
        reason += "" if parts == 1 else "; blocks share the depth where tiles are few"
        blocks = blocks * parts
    task.add(kernel, blocks, reason, flops=product.flops, warps=tile.warps, stages=tile.stages)


def _locate(kernel: Kernel, product: Product, tile: Tile) -> None:
    kernel.write(f"""
        across = tl.cdiv({kernel.aligned_size("columns", product.columns)}, {tile.columns})
        down = tl.cdiv({kernel.size("rows", product.rows)}, {tile.rows})
        batch = tile // across // down
        row = tile // across % down * {tile.rows} + tl.arange(0, {tile.rows})[:, None]
        column = tile % across * {tile.columns} + tl.arange(0, {tile.columns})[None, :]
        row_inside = row < rows
        column_inside = column < columns
    """)


def _add_parts(kernel: Kernel, tile: Tile, partial_tiles: Dim) -> None:
    """Whichever block arrives last adds a tile's parts, always in the same order, so results repeat to the bit."""
    area = tile.rows * tile.columns
    partials = kernel.pointer("partials", View.new((partial_tiles, area), FLOAT32))
    kernel.write(f"""
        is_last = parts == 1
        if parts > 1:
            within = tl.arange(0, {tile.rows})[:, None] * {tile.columns} + tl.arange(0, {tile.columns})[None, :]
            first_part = {partials} + tile * parts * {area} + within
            tl.store(first_part + part * {area}, total, row_inside & column_inside)
            tl.debug_barrier()
            is_last = tl.atomic_add(counters + tile, 1, sem="acq_rel") == parts - 1
            if is_last:
                total = tl.zeros(({tile.rows}, {tile.columns}), tl.float32)
                for other in range(parts):
                    total += tl.load(first_part + other * {area}, row_inside & column_inside, 0, cache_modifier=".cg")
                tl.store(counters + tile, 0)
    """)
