"""How a stored matrix lies among a program's weights.

A line is what one output needs: a column of a product, or a row of a table. A panel holds some vectors of lines side by
side, block after block, so that a token reads the whole matrix as one stream. A block is:

    words of codes (words, width) | scales (width) | zero points (width)

A word holds neighbouring codes of one line, lowest bits first. Integer codes are unsigned here.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cliffless.graph.formula import FLOAT32, Array, DType
from cliffless.graph.stored import StoredMatrix

FLOAT16: DType = np.dtype(np.float16)
_LONGEST_BLOCK = 256  # a longer one is cut up, so that a slice of the depth can be whole blocks
_USUAL_BLOCK = 32


class Lines(NamedTuple):
    """A stored matrix, as its rows or as its columns. Its blocks run along those."""

    matrix: StoredMatrix
    are_rows: bool

    @property
    def number(self) -> int:
        return self.matrix.shape[not self.are_rows]

    @property
    def depth(self) -> int:
        return self.matrix.shape[self.are_rows]

    def part(self, start: int, stop: int) -> StoredMatrix:
        """Some lines, as rows."""
        return self.matrix.rows(start, stop) if self.are_rows else self.matrix.columns(start, stop)


@dataclass(frozen=True)
class Layout:
    bits: int
    block: int
    lanes: int
    vectors: int
    float_code: str = ""  # "float" or "bfloat" where the codes are floats, which have no scales
    levels: tuple[float, ...] = ()  # what each code stands for, unless for itself
    scale_type: DType | None = None
    zero_type: DType | None = None  # None where all blocks have `shared_zero`
    shared_zero: float = 0

    @staticmethod
    def of(lines: Lines, lanes: int, most_vectors: int) -> Layout:
        coding = lines.matrix.coding
        vectors = min(most_vectors, math.ceil(lines.number / lanes))
        if coding.is_float:
            return Layout(coding.bits, _USUAL_BLOCK, lanes, vectors, float_code=coding.code)
        scale_type = FLOAT16 if lines.matrix.scales.dtype == FLOAT16 else FLOAT32
        zeros = lines.matrix.zeros
        is_shared = zeros.min() == zeros.max()
        zero_type = None if is_shared else np.dtype(np.uint8) if zeros.dtype.kind in "iu" else FLOAT32
        shared_zero = float(unsigned_zeros(lines.matrix, zeros[:1, :1]).item()) if is_shared else 0
        block = _block_for(coding.block, lines.depth, 32 // coding.bits)
        return Layout(coding.bits, block, lanes, vectors, "", coding.levels, scale_type, zero_type, shared_zero)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def holds_integers(self) -> bool:
        return not self.float_code and not self.levels

    @property
    def word(self) -> DType:
        return np.dtype(np.int16 if self.bits == 16 else np.int32)

    @property
    def per_word(self) -> int:
        return 8 * self.word.itemsize // self.bits

    @property
    def scales_offset(self) -> int:
        return self.block * self.bits // 8 * self.width

    @property
    def zeros_offset(self) -> int:
        return self.scales_offset + (0 if self.scale_type is None else self.scale_type.itemsize * self.width)

    @property
    def block_bytes(self) -> int:
        return self.zeros_offset + (0 if self.zero_type is None else self.zero_type.itemsize * self.width)

    def blocks(self, depth: int) -> int:
        return math.ceil(depth / self.block)

    def panels(self, lines: int) -> int:
        return math.ceil(lines / self.width)

    def as_bytes(self) -> Layout:
        """The layout of a panel that is unpacked to a byte for each code."""
        return replace(self, bits=8, scale_type=FLOAT32, zero_type=None if self.zero_type is None else FLOAT32)

    def __str__(self) -> str:
        return f"{self.float_code}{self.bits}" if self.float_code else f"q{self.bits}b{self.block}"


def unsigned_zeros(matrix: StoredMatrix, zeros: Array) -> Array:
    """Zero points, moved up as far as signed codes are."""
    return zeros.astype(np.int16) + 2 ** (matrix.coding.bits - 1) if matrix.coding.code == "signed" else zeros


def _block_for(stored: int, depth: int, per_word: int) -> int:
    """A block of whole words that lies within one of the stored blocks."""
    if stored >= depth:
        blocks = math.ceil(depth / _LONGEST_BLOCK)
        return math.ceil(depth / blocks / _USUAL_BLOCK) * _USUAL_BLOCK
    return max(size for size in range(per_word, _LONGEST_BLOCK + 1, per_word) if stored % size == 0)
