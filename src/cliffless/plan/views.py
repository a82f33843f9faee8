"""Where a tensor lies in memory: a buffer, an offset and a stride for each axis, all symbolic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cliffless.graph import sizes
from cliffless.graph.formula import Array, DType
from cliffless.graph.sizes import Dim, Shape


@dataclass(eq=False)
class Buffer:
    """A stretch of memory. Unless it is constant or external, the memory plan places it."""

    size: Dim  # in bytes
    constant: Array | None = None
    external: bool = False  # an input, an output, a host step's result, or a block that outlives its subgraph
    recipe: Callable[[Array], None] | None = None  # computes the constant, which is then only a stand-in for its shape
    on_host: bool = False  # the CPU's kernels use it, in a program for another device
    is_table: bool = False  # a constant of which a run reads only some rows

    def write_constant(self, memory: memoryview | Array, offset: int = 0) -> None:
        assert self.constant is not None
        destination: Array = np.ndarray(self.constant.shape, self.constant.dtype, memory, offset)
        if self.recipe:
            self.recipe(destination)
        else:
            destination[...] = self.constant


def dense_strides(shape: Shape) -> Shape:
    return tuple(sizes.product(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class View:
    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: Shape  # in elements, as is the offset
    offset: Dim = 0

    @staticmethod
    def new(shape: Sequence[Dim], dtype: DType, *, external: bool = False) -> View:
        shape = tuple(shape)
        return View(Buffer(sizes.product(shape) * dtype.itemsize, None, external), dtype, shape, dense_strides(shape))

    @staticmethod
    def of_constant(array: Array) -> View:
        return View(Buffer(array.nbytes, array), array.dtype, array.shape, dense_strides(array.shape))

    @staticmethod
    def of_recipe(shape: tuple[int, ...], dtype: DType, recipe: Callable[[Array], None]) -> View:
        """A large constant that is computed straight into the program's weights."""
        view = View.of_constant(np.broadcast_to(np.zeros((), dtype), shape))
        view.buffer.recipe = recipe
        return view

    @property
    def count(self) -> Dim:
        return sizes.product(self.shape)

    @property
    def is_known(self) -> bool:
        """Whether it has an `array`. Asking for that may copy the elements."""
        if self.buffer.constant is None or self.buffer.recipe:
            return False
        return all(isinstance(dim, int) for dim in (self.offset, *self.shape, *self.strides))

    @property
    def array(self) -> Array | None:
        """The elements, if they are known at compile time."""
        data = self.buffer.constant
        if data is None or not self.is_known:
            return None
        shape, strides = (tuple(map(sizes.nominal, dims)) for dims in (self.shape, self.strides))
        if self.is_dense and self.count == data.size:
            return data.reshape(shape)
        start = data.reshape(-1)[sizes.nominal(self.offset) :]
        return np.lib.stride_tricks.as_strided(start, shape, [stride * data.itemsize for stride in strides])

    def _runs(self) -> list[tuple[Dim, Dim]]:
        """(count, stride) of each longest group of axes that steps evenly through memory, innermost first."""
        runs: list[tuple[Dim, Dim]] = []
        for size, stride in zip(reversed(self.shape), reversed(self.strides)):
            if size == 1:
                continue
            if runs and stride == runs[-1][0] * runs[-1][1]:
                runs[-1] = runs[-1][0] * size, runs[-1][1]
            else:
                runs.append((size, stride))
        return runs

    @property
    def is_dense(self) -> bool:
        return [stride for _, stride in self._runs()] in ([], [1])

    def reshaped(self, shape: Sequence[Dim]) -> View | None:
        """The same elements in another shape of equal count, if strides can express that."""
        runs = self._runs() or [(1, 1)]
        strides: list[Dim] = []
        taken: Dim = 1
        for size in reversed(shape):
            if len(runs) > 1 and taken == runs[0][0]:
                runs = runs[1:]
                taken = 1
            strides.append(runs[0][1] * taken)
            taken = taken * size
        return None if len(runs) > 1 else replace(self, shape=tuple(shape), strides=tuple(reversed(strides)))

    def as_rows(self) -> View | None:
        """A matrix of all pixels by the last axis, if pixels are evenly spaced and each is contiguous."""
        columns = self.shape[-1] if self.shape else 1
        matrix = self.reshaped((sizes.product(self.shape[:-1]), columns))
        return matrix if matrix and (columns == 1 or matrix.strides[1] == 1) else None

    def transposed(self, order: Sequence[int]) -> View:
        return replace(self, shape=tuple(self.shape[a] for a in order), strides=tuple(self.strides[a] for a in order))

    def flipped(self) -> View:
        """With the last two axes exchanged."""
        rank = len(self.shape)
        return self.transposed([*range(rank - 2), rank - 1, rank - 2])

    def sliced(self, starts: Sequence[Dim], shape: Sequence[Dim], steps: Sequence[Dim] | None = None) -> View:
        offset = sum((start * stride for start, stride in zip(starts, self.strides)), self.offset)
        strides = self.strides if steps is None else tuple(step * stride for step, stride in zip(steps, self.strides))
        return replace(self, shape=tuple(shape), strides=strides, offset=offset)

    def renamed(self, shape: Shape) -> View:
        """Under other expressions for the same sizes. Axes that were visibly packed still are."""
        strides = list(self.strides)
        pending = list(reversed(range(len(shape))))
        old: Dim = 1
        new: Dim = 1
        while pending:
            axis = next((axis for axis in pending if self.shape[axis] == 1 or self.strides[axis] == old), None)
            if axis is None:
                break
            pending.remove(axis)
            strides[axis] = new
            old, new = old * self.shape[axis], new * shape[axis]
        return replace(self, shape=shape, strides=tuple(strides))

    def broadcast(self, shape: Shape) -> View:
        """An axis that may be 1 only at run time gets a stride that is then 0."""
        strides = [
            stride if size == full else stride * (1 - sizes.equal(size, 1))
            for size, stride, full in zip(self.shape, self.strides, shape)
        ]
        return replace(self, shape=shape, strides=tuple(strides))

    def with_unit_axis(self, axis: int) -> View:
        stride = self.strides[axis] * self.shape[axis] if axis < len(self.shape) else 1
        shape = list(self.shape)
        strides = list(self.strides)
        shape.insert(axis, 1)
        strides.insert(axis, stride)
        return replace(self, shape=tuple(shape), strides=tuple(strides))
