"""How a block walks along the lines of a reduction, a softmax or a normalisation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from cliffless.cuda.kernels import formulas
from cliffless.cuda.kernels.task import GpuTask, store
from cliffless.cuda.kernels.writer import Kernel, Span, power_of_two
from cliffless.graph import sizes
from cliffless.graph.evaluate import reduction_identity
from cliffless.graph.formula import DType
from cliffless.graph.sizes import Dim, nominal
from cliffless.plan.views import View

_PER_BLOCK = 1024
_LINES_SIDE_BY_SIDE = 32  # where neighbours in memory belong to different lines
_LEAST_FREE_WIDTH = 256
_LEAST_STEPS_OF_A_PART = 16
_MOST_PARTS = 64


class Fold(NamedTuple):
    """Each line's sum, min or max of a term in `value` and `place`. Later code finds it as `name`."""

    name: str
    operation: str
    dtype: DType
    term: str = "value"


class Lines:
    """A block takes a few lines. Where that would leave most of the GPU idle, it takes one part of each."""

    def __init__(self, task: GpuTask, axes: Sequence[int], dtype: DType):
        self._source = source = task.inputs[0]
        self.dtype = dtype
        kept = [axis for axis in range(len(source.shape)) if axis not in axes]
        self._count = sizes.product(source.shape[axis] for axis in kept)
        self._length = sizes.product(source.shape[axis] for axis in axes)
        self.lines = Span("line", "line_inside", kept)
        self.places = Span("place", "place_inside", sorted(axes))
        crosses_lines = any(source.strides[axis] == 1 and source.shape[axis] != 1 for axis in kept)
        widest = _PER_BLOCK // (power_of_two(nominal(self._count), 1, _LINES_SIDE_BY_SIDE) if crosses_lines else 1)
        least = 1 if isinstance(self._length, int) else min(widest, _LEAST_FREE_WIDTH)
        self._width = power_of_two(nominal(self._length), least, widest)
        self._height = _PER_BLOCK // self._width
        self.blocks = sizes.ceil_divide(self._count, self._height)
        wanted = sizes.minimum(2 * task.architecture.processors // self.blocks, _MOST_PARTS)
        self.parts = sizes.minimum(wanted, self._length // (_LEAST_STEPS_OF_A_PART * self._width))

    @property
    def are_few_and_long(self) -> Dim:
        return sizes.less(1, self.parts)

    def begin(self, kernel: Kernel, *, in_parts: bool = False) -> None:
        self._kernel = kernel
        kernel.aligned_size("length", self._length)
        self._walk = f"range(0, length, {self._width})"
        first = "block"
        if in_parts:
            kernel.write(f"part = block % {kernel.size('parts', self.parts)}")
            self._walk = f"range(part * {self._width}, length, parts * {self._width})"
            first = "block // parts"
        kernel.write(f"""
            line = {first} * {self._height} + tl.arange(0, {self._height})[:, None]
            line_inside = line < {kernel.aligned_size("lines", self._count)}
            starts = {kernel.address("source", self._source, self.lines)}
        """)

    @contextmanager
    def walk(self) -> Iterator[None]:
        """A loop whose body finds a tile of the lines in `value`."""
        kernel = self._kernel
        with kernel.under(f"for first in {self._walk}"):
            offset = kernel.offset("source", self._source, self.places) or "place * 0"
            value = f"tl.load(starts + {offset}, line_inside & place_inside, 0)"
            kernel.write(f"""
                place = first + tl.arange(0, {self._width})[None, :]
                place_inside = place < length
                value = {formulas.converted(value, self._source.dtype, self.dtype)}
            """)
            yield

    def _identity(self, fold: Fold, shape: str) -> str:
        # Widened integers start from their own type's extreme, which is the result for an empty line.
        is_widened = fold.term == "value" and fold.dtype.kind != "f"
        identity = reduction_identity(fold.operation, self._source.dtype if is_widened else fold.dtype)
        return formulas.literal(identity, fold.dtype, shape)

    def _across(self, fold: Fold, tile: str) -> None:
        name = fold.name
        self._kernel.write(f"{name} = tl.{fold.operation}({tile}, 1, keep_dims=True)")
        if fold.operation != "sum" and fold.dtype.kind == "f":  # Triton's min and max pass over a NaN
            self._kernel.write(f"""
                {name}_nan = tl.sum(tl.where({tile} != {tile}, {tile}, 0.0), 1, keep_dims=True)
                {name} = tl.where({name}_nan != {name}_nan, {name}_nan, {name})
            """)

    def fold(self, fold: Fold) -> None:
        """Over the block's own part of the lines."""
        tile = f"{fold.name}_so_far"
        self._kernel.write(f"{tile} = {self._identity(fold, f'({self._height}, {self._width})')}")
        with self.walk():
            operation = "add" if fold.operation == "sum" else fold.operation
            combined = formulas.applied(operation, fold.dtype, tile, f"({fold.term})")
            self._kernel.write(f"{tile} = tl.where(place_inside, {combined}, {tile})")
        self._across(fold, tile)

    def store_part(self, fold: Fold) -> View:
        """Returns where all the parts' results lie, for a later launch to `join`."""
        partials = View.new((self._count, self.parts), fold.dtype)
        store(self._kernel, partials, fold.name, fold.dtype, Span("line", "line_inside", [0]), Span("part", None, [1]))
        return partials

    def join(self, fold: Fold, partials: View) -> None:
        """Over all parts, in a fixed order."""
        kernel = self._kernel
        tile = f"{fold.name}_parts"
        address = kernel.address("partials", partials, Span("line", None, [0]), Span("other", None, [1]))
        kernel.write(f"""
            other = tl.arange(0, {_MOST_PARTS})[None, :]
            other_inside = other < {kernel.size("parts", self.parts)}
            {tile} = tl.load({address}, line_inside & other_inside, 0)
            {tile} = tl.where(other_inside, {tile}, {self._identity(fold, "(1,)")})
        """)
        self._across(fold, tile)
