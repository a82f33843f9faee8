"""How the operands of a product are held while it runs: floats as they are, and bytes as the target multiplies them.

A tile multiplies words. A word holds one element or, for 8-bit products, several that are neighbours in depth.
Every encoding gives the exact sums, so results are the same on every CPU.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cliffless.codegen import integers
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.codegen.targets import Target
from cliffless.graph import formula, sizes
from cliffless.graph import primitives as p
from cliffless.graph.evaluate import evaluate_formula
from cliffless.graph.formula import INT32, Array, DType, Formula
from cliffless.graph.sizes import Dim
from cliffless.kernels import outliers
from cliffless.kernels.loops import widths
from cliffless.kernels.narrow import NarrowProduct
from cliffless.kernels.outliers import NONE, Outliers
from cliffless.kernels.packing import pack, pack_columns
from cliffless.kernels.product import Product, Update, multiply_add, partial_sums
from cliffless.kernels.task import Task
from cliffless.kernels.tiles import NarrowTile, Tile, choose_tile, narrow_tile
from cliffless.kernels.views import View
from cliffless.kernels.writer import Kernel

INT16: DType = np.dtype(np.int16)
_FEW_ROWS = 8
_MOST_EXTRA_SHARE = 0.2  # from which `add_pairs` is as fast
_SLOW_UPDATES: dict[Update, float] = {integers.add_pairs: 1.4, integers.add_small_quads: 2.4}  # in FMAs' time


def is_plain(task: Task) -> bool:
    """Whether the product has no zero points."""
    return len(task.inputs) == 2


def mapped(task: Task, term: Formula, views: Sequence[View]) -> View:
    """A formula of broadcast views, in the first one's shape: at compile time if they are constant, else by a step."""
    shape, arrays = views[0].shape, [array for view in views if (array := view.array) is not None]
    if len(arrays) == len(views):
        return task.constant(np.ascontiguousarray(evaluate_formula(term, arrays)))
    return task.perform(p.Map(term), [_with_rank(view, len(shape)) for view in views], View.new(shape, term.dtype))


def padding_pixel(task: Task, channels: int) -> View:
    """What a convolution reads outside its image: zeros, or the zero point."""
    if is_plain(task):
        return task.constant(np.zeros(channels, task.inputs[0].dtype))
    spread = task.inputs[2].with_unit_axis(0).broadcast((channels,))
    return task.dense(spread) if spread.array is None else task.constant(spread.array.copy())


def _with_rank(view: View, rank: int) -> View:
    return view if len(view.shape) == rank else _with_rank(view.with_unit_axis(0), rank)


def difference(stored: DType, dtype: DType) -> Formula:
    """The first operand less the second, computed in `dtype`."""
    return formula.apply("sub", *(formula.cast(formula.operand(index, stored), dtype) for index in (0, 1)))


@dataclass(frozen=True)
class Stager:
    """Copies the left operand into a thread's scratch, in the form that the tiles read."""

    kernel: Kernel
    convert: Callable[[Register], Register]
    padding: Register

    def move(self, source: Pointer | None, destination: Pointer, count: Index) -> None:
        """Copies `count` elements, or writes padding."""
        lanes = self.kernel.target.lanes(destination.dtype)
        for start, stop, wide in widths(count, (4 * lanes, lanes, 1)):
            with self.kernel.loop(start, stop, wide) as index:
                vector = self.padding.splat(wide) if source is None else self.convert((source + index).load(wide))
                (destination + index).store(vector)


@dataclass(frozen=True)
class Encoding:
    element: DType  # of the staged left operand
    word: DType
    sums: DType
    update: Update = multiply_add
    zero: View | None = None  # the left operand's zero point
    narrow_weights: bool = False  # they are stored as bytes, and widened as they are loaded
    sums_rows: bool = False  # the weights keep their zero points, whose share follows from each row's sum
    extra_share: float = 0  # of steps, for the weights that `add_small_quads` cannot take whole

    @staticmethod
    def of(task: Task) -> Encoding:
        if is_plain(task):
            dtype = task.inputs[0].dtype
            return Encoding(dtype, dtype, dtype)
        zero, byte, (low, high) = task.inputs[2], integers.quad_type(task.target), weight_range(task)
        fits_bytes = low >= -128 and high <= 127
        if byte is not None and fits_bytes:
            return Encoding(byte, INT32, INT32, integers.add_quads, zero)
        is_product = not isinstance(task.primitive, p.Convolution) or task.primitive.is_pointwise
        if byte is not None and is_product and _has_fixed_weights(task):
            return Encoding(byte, INT32, INT32, integers.add_quads, zero, sums_rows=True)
        if task.target.is_arm:
            return Encoding.widened(task)
        weights, zeros = task.inputs[1].array, task.inputs[3].array
        if weights is not None and zeros is not None and weights.size and _has_fixed_weights(task):
            share = outliers.extra_share(weights, zeros)
            if share <= _MOST_EXTRA_SHARE:
                return Encoding(np.dtype(np.uint8), INT32, INT32, integers.add_small_quads, zero, extra_share=share)
        # With few rows the time goes into reading the weights.
        streams = sizes.nominal(sizes.product(task.output.shape[:-1])) <= _FEW_ROWS
        return replace(Encoding.widened(task), narrow_weights=streams and fits_bytes)

    @staticmethod
    def widened(task: Task) -> Encoding:
        """For 8-bit operands as int16, less their zero points."""
        word, update = (INT16, integers.add_widened) if task.target.is_arm else (INT32, integers.add_pairs)
        return Encoding(INT16, word, INT32, update, task.inputs[2])

    @property
    def per_word(self) -> int:
        return self.word.itemsize // self.element.itemsize

    @property
    def _keeps_zero_point(self) -> bool:
        """A byte has no room for a difference of bytes, so the zero point's share is taken off the sums."""
        return self.zero is not None and self.element.itemsize == 1

    def words(self, elements: Dim) -> Dim:
        return sizes.ceil_divide(elements, self.per_word)

    def fitted(self, target: Target) -> Target:
        """The target with lower tiles, where products wait in registers to be added."""
        if self.update not in _SLOW_UPDATES:
            return target
        fitting = tuple((min(height, (target.registers - 3) // wide - 1), wide) for height, wide in target.tiles)
        return replace(target, tiles=fitting)

    def cycles(self, tile: Tile, rows: int, columns: int, depth: int) -> float:
        return (
            tile.cycles(rows, columns, sizes.nominal(self.words(depth)))
            * _SLOW_UPDATES.get(self.update, 1)
            * (1 + self.extra_share)
        )

    def tile(self, target: Target, rows: int, columns: Dim, depth: int, runs: int = 1) -> Tile:
        problem = rows, sizes.nominal(columns), sizes.nominal(self.words(depth))
        tile = choose_tile(self.fitted(target), self.sums, *problem)
        narrow = (
            narrow_tile(target, self.sums, columns, runs) if self.zero is None and isinstance(columns, int) else None
        )
        return narrow if narrow and narrow.cycles(*problem) < tile.cycles(*problem) else tile

    def product(
        self,
        kernel: Kernel,
        tile: Tile,
        rows: Dim,
        words: Dim,
        segments: Sequence[tuple[int, Index]] = (),
        *,
        prefetches: int,
        columns: int,
        tick: Callable[[], None],
    ) -> Product:
        """The loops for up to `rows` at a time, with `words` in each segment of the depth and `columns` in all."""
        if isinstance(tile, NarrowTile):
            return NarrowProduct(tile, kernel.size(words), segments, tick=tick)
        depth = words * math.prod(count for count, _ in segments)
        partial = (
            None if self.update is integers.add_small_quads else partial_sums(kernel, tile, rows, depth, self.sums)
        )
        is_wide = columns > 2 * tile.width and self.zero is None
        return Product(
            tile, kernel.size(words), segments, prefetches, is_wide, self.update, self.sums, tick, partial, self.word
        )

    def stager(self, kernel: Kernel) -> Stager:
        nothing = kernel.constant(0, self.element)
        if self.zero is None:
            return Stager(kernel, lambda vector: vector, nothing)
        zero, element = kernel.pointer(self.zero).load(), self.element
        if not self._keeps_zero_point:
            wide = zero.to(element)
            return Stager(kernel, lambda vector: vector.to(element) - wide, nothing)

        def shifted(vector: Register) -> Register:
            return vector if vector.dtype == element else vector.bitcast(element) ^ 0x80

        return Stager(kernel, shifted, shifted(zero))

    def pack(self, task: Task, arrange: Callable[[View], View], runs: int, tile: Tile) -> tuple[View, Outliers]:
        """The task's weights as panels of words, and what those leave out.

        `arrange` views them as (..., depth, columns).

        The depth is `runs` equal runs, each of which zeros fill up to whole words. So a tile may read up to a
        word past a run's end.
        """
        if isinstance(tile, NarrowTile):
            return pack_columns(task, arrange(task.inputs[1])), NONE
        if self.zero is None:
            return pack(task, arrange(task.inputs[1]), tile.width), NONE
        weights = task.inputs[1]
        zeros = task.constant(np.array(_middle(weights.dtype), weights.dtype)) if self.sums_rows else task.inputs[3]
        size = 1 if self.narrow_weights else self.element.itemsize
        narrow, word = np.dtype(f"i{size}"), np.dtype(f"i{size * self.per_word}")
        splits, rest, centered = self.update is integers.add_small_quads, NONE, difference(weights.dtype, INT16)
        matrices = arrange(mapped(task, centered if splits else formula.cast(centered, narrow), [weights, zeros]))
        *batch, depth, columns = matrices.shape
        run, axes = depth // runs, len(batch)
        words, swapped = self.words(run), (*range(axes), axes + 1, axes)
        lines = task.reshape(matrices.transposed(swapped), (*batch, columns, runs, run)) if runs > 1 else None
        lines = lines or matrices.transposed(swapped).with_unit_axis(axes + 1)
        filled = _filled_up(task, lines, words * self.per_word)
        shape = (*batch, columns, runs * words)
        if (array := filled.array) is not None:
            if splits:
                array, rest = outliers.split(array.reshape(*array.shape[:-2], -1), tile.width)
            whole = task.constant(array.view(word).reshape(list(map(sizes.nominal, shape))))
        else:
            assert not splits
            whole = replace(View.new(shape, word), buffer=filled.buffer)
        return pack(task, whole.transposed(swapped), tile.width), rest

    def corrected(self, task: Task) -> Task:
        """The task, with an epilogue that takes off whatever the zero points left in the operands add to the sums."""
        if self.zero is None or not self._keeps_zero_point:
            return task
        weights, zeros, operands = task.inputs[1].array, task.inputs[3].array, list(task.operands)
        assert weights is not None and zeros is not None

        def by_column(numbers: Array) -> View:
            return _with_rank(task.constant(numbers.astype(INT32)), len(task.output.shape))

        def operand(view: View) -> Formula:
            operands.append(view)
            return formula.operand(len(operands), INT32)

        # With x and w as the tiles see them, and a and b as their zero points there:
        # sum((x - a)(w - b)) = sum(x w) - a sum(w - b) - b sum(x).
        shift = int(np.iinfo(self.zero.dtype).min) - int(np.iinfo(self.element).min)  # from x to the stored byte
        left_zero = formula.apply(
            "sub", formula.cast(formula.operand(2, self.zero.dtype), INT32), formula.literal(shift, INT32)
        )
        right_zeros = zeros.astype(INT32) - (_middle(weights.dtype) if self.sums_rows else zeros)
        totals = (weights.astype(INT16) - zeros).sum(tuple(range(weights.ndim - 1)), INT32)
        term = formula.apply(
            "sub", formula.operand(0, INT32), formula.apply("mul", formula.operand(1, INT32), left_zero)
        )
        parts = [by_column(right_zeros * (shift * math.prod(weights.shape[:-1]))), by_column(totals), self.zero]
        sums = formula.apply("add", formula.operand(0, INT32), operand(mapped(task, term, parts)))
        if self.sums_rows:
            left = task.inputs[0]
            rows = task.perform(p.Reduce("sum", (len(left.shape) - 1,)), [left], View.new((*left.shape[:-1], 1), INT32))
            sums = formula.apply("sub", sums, formula.apply("mul", operand(rows), operand(by_column(right_zeros))))
        others = [formula.operand(index, view.dtype) for index, view in enumerate(task.operands, 1)]
        return replace(task, epilogue=task.epilogue.substitute([sums, *others]), operands=operands)


def _middle(dtype: DType) -> int:
    """What to take from a byte of this type to make it an int8."""
    return int(np.iinfo(dtype).min) + 128


def _has_fixed_weights(task: Task) -> bool:
    """Whether the weights are one constant matrix or filter, with constant zero points."""
    is_batched = isinstance(task.primitive, p.MatMul) and len(task.inputs[1].shape) > 2
    return not is_batched and task.inputs[1].array is not None and task.inputs[3].array is not None


def weight_range(task: Task) -> tuple[int, int]:
    """Bounds on the weights less their zero points. They are tight only for fixed weights."""
    weights, zeros = task.inputs[1].array, task.inputs[3].array
    if weights is None or zeros is None or not _has_fixed_weights(task):
        return -255, 255
    if not weights.size:
        return 0, 0
    least, most = (
        extreme(weights, tuple(range(weights.ndim - 1))).astype(INT16) - zeros for extreme in (np.min, np.max)
    )
    return int(least.min()), int(most.max())


def _filled_up(task: Task, view: View, length: Dim) -> View:
    """A dense copy whose last axis is made `length` long with zeros."""
    shape = (*view.shape[:-1], length)
    if (array := view.array) is not None:
        filled = np.zeros(list(map(sizes.nominal, shape)), view.dtype)
        filled[..., : array.shape[-1]] = array
        return task.constant(filled)
    whole = View.new(shape, view.dtype)
    if length != view.shape[-1]:
        task.perform(p.Map(formula.literal(0, view.dtype)), [], whole)
    task.copy(view, whole.sliced([0] * len(shape), view.shape))
    return whole
