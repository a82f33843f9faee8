"""Makes any constant 8-bit weights safe for `pmaddubsw`, which saturates the sum of two neighbouring products.

Weights are clipped until no pair of them can reach that, whatever the activations. What was clipped off becomes a few
more steps of the product, for the panels and words that have any. Trained weights are mostly small, so few do.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.cpu.kernels.writer import Kernel
from cliffless.graph.formula import Array
from cliffless.plan.views import View

_MOST_IN_A_PAIR = 128  # times 255 is just within int16
_WORD = 4
_SAMPLED_PANELS, _TYPICAL_WIDTH = 4, 16


def _clipped(weights: Array) -> Array:
    """The part of int16 weights that is safe, for pairs along the last axis."""
    safe = weights.clip(-128, 127)
    first, second = safe[..., 0::2], safe[..., 1::2]
    second.clip(-_MOST_IN_A_PAIR - np.minimum(first, 0), _MOST_IN_A_PAIR - np.maximum(first, 0), out=second)
    return safe


def split(lines: Array, width: int) -> tuple[Array, Outliers]:
    """(..., columns, depth) of int16, in whole words, as the int8 that is safe and the rest."""
    safe = _clipped(lines)
    columns, depth = lines.shape[-2:]
    rest = np.pad((lines - safe).reshape(-1, columns, depth), [(0, 0), (0, -columns % width), (0, 0)])
    steps = rest.reshape(-1, width, depth // _WORD, _WORD).swapaxes(1, 2)
    panels, words = np.nonzero(steps.view(np.int64).any((2, 3)))
    left = steps[panels, words]
    parts: list[tuple[Array, Array, Array]] = []
    while not parts or len(left):  # what was clipped off may be unsafe in its turn
        part = _clipped(left)
        parts.append((panels, words, part))
        remains = (left != part).any((1, 2))
        panels, words, left = panels[remains], words[remains], (left - part)[remains]
    panels, words, weights = map(np.concatenate, zip(*parts))
    order = np.argsort(panels, kind="stable")
    starts = np.searchsorted(panels[order], np.arange(len(steps) + 1))
    return safe.astype(np.int8), Outliers(starts, words[order], weights[order].astype(np.int8).view(np.int32)[..., 0])


def extra_share(weights: Array, zeros: Array) -> float:
    """About how many more steps a product would take for each that it has, judged by its first columns."""
    sample = weights.reshape(-1, weights.shape[-1])[:, : _SAMPLED_PANELS * _TYPICAL_WIDTH].astype(np.int16)
    sample -= zeros.reshape(-1)[: sample.shape[1]]
    lines = np.ascontiguousarray(np.pad(sample.T, [(0, 0), (0, -len(sample) % _WORD)]))
    outliers = split(lines, _TYPICAL_WIDTH)[1]
    return len(outliers.words) * _WORD / ((len(outliers.starts) - 1) * int(lines.shape[1]))


@dataclass(frozen=True)
class Outliers:
    starts: Array  # of each panel's steps, and the end of the last one's
    words: Array  # of the depth, for each step
    weights: Array  # (steps, tile width), as words

    def steps(self, kernel: Kernel, panel: Index) -> Iterator[tuple[Register, Pointer]]:
        """Emits the loop over a panel's steps, yielding each one's word and weights."""
        if len(self.words):
            starts, words, weights = (kernel.pointer(view) for view in self._views)
            with kernel.loop(starts[panel], starts[panel + 1]) as step:
                yield words[step], weights + step * self.weights.shape[1]

    @cached_property
    def _views(self) -> list[View]:
        return [View.of_constant(np.ascontiguousarray(array)) for array in (self.starts, self.words, self.weights)]


NONE = Outliers(np.zeros(0), np.zeros(0), np.zeros(0))
