"""The matrix product at one position of the transformed patches.

Deep products take their depth and strides as arguments, so that several layers share one routine.
"""

from __future__ import annotations

from functools import cache, partial
from typing import NamedTuple

from cliffless.codegen.function import Function, Routine
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.codegen.targets import Target
from cliffless.cpu.kernels.epilogue import Epilogue, Matrix
from cliffless.cpu.kernels.lookahead import tick_stored
from cliffless.cpu.kernels.products.microkernel import UNROLL, Microkernel, Update, prefetches_for
from cliffless.cpu.kernels.products.paired import PairedMicrokernel
from cliffless.cpu.kernels.products.tiles import PairedTile, Tile
from cliffless.cpu.kernels.winograd.patches import Plan
from cliffless.graph.formula import INT64, DType
from cliffless.graph.sizes import nominal

_DEEP_WORDS = 128  # from which the arithmetic on addresses goes unnoticed


class _Sizes(NamedTuple):
    words: int
    patch_stride: int
    sums_stride: int


class _Design(NamedTuple):
    """All that is built into the routine."""

    tile: Tile
    panels: int
    sizes: _Sizes | None  # None where they are arguments
    group: tuple[int, int] | None  # the outputs and the inputs of a grouped convolution's group
    prefetches: int
    streams: int
    update: Update
    element: DType
    word: DType
    sums: DType
    ends_in_half_word: bool


def multiply_position(
    plan: Plan, patches: Register, source: Pointer, weights: Pointer, sums: Pointer, ahead: Pointer, streams: int
) -> None:
    """Emits the call, for one group of panels. `ahead` and `streams` are what `Lookahead.stored` gives."""
    code = patches.function
    weight_format = plan.weight_format
    sizes = _Sizes(plan.words, plan.input_strides[0], plan.sum_strides[0])
    is_deep = plan.words >= _DEEP_WORDS and plan.words % UNROLL == 0
    is_generic = is_deep and plan.tile.vectors > 1 and not isinstance(plan.tile, PairedTile)
    rows = min(nominal(plan.patches), plan.most_patches)
    streamed = plan.weight_bytes if plan.weight_bytes > plan.l2_bytes // 2 else 0
    design = _Design(
        plan.tile,
        plan.group_panels,
        None if is_generic else sizes,
        (plan.fan_out, plan.depth) if plan.channels > plan.depth else None,
        prefetches_for(plan.tile, rows, streamed, code.target),
        streams,
        weight_format.update,
        weight_format.element,
        weight_format.word,
        weight_format.sums,
        weight_format.ends_in_half_word(plan.depth),
    )
    code.call_routine(_routine(code.target, design), patches, source, weights, sums, ahead, *sizes)


@cache
def _routine(target: Target, design: _Design) -> Routine:
    tile = design.tile
    code = Function(f"winograd_product_{tile}", target, 5 + len(_Sizes._fields))
    patches, *addresses, words, patch_stride, sums_stride = code.parameters
    source, weights, sums, ahead = map(code.pointer_to, addresses, (design.element, design.word, design.sums, INT64))
    # Rounding tells LLVM that no odd steps follow the unrolled ones.
    sizes: tuple[Index, ...] = design.sizes or (words // UNROLL * UNROLL, patch_stride, sums_stride)
    depth, row_stride, result_stride = sizes
    microkernel = (PairedMicrokernel if isinstance(tile, PairedTile) else Microkernel)(
        tile,
        depth,
        prefetches=design.prefetches,
        update=design.update,
        sums=design.sums,
        tick=partial(tick_stored, ahead, design.streams),
        ends_in_half_word=design.ends_in_half_word,
    )
    with code.loop(0, design.panels) as panel:
        if design.group:
            outputs, inputs = design.group
            source += panel * tile.width // outputs * inputs
        here = Epilogue.plain(Matrix(sums + panel * tile.width, result_stride))
        packed = weights + panel * microkernel.panel_size
        microkernel.emit(patches, lambda row: source + row * row_stride, packed, tile.width, here)
    return code.finish()
