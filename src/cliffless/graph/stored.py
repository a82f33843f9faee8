"""Weight matrices at the width that a file stores them in: 16-bit floats, or codes with a scale for each block."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from cliffless.graph.formula import FLOAT32, Array

Code = Literal["unsigned", "signed", "index", "float", "bfloat"]


@dataclass(frozen=True)
class Coding:
    """How a matrix is stored. An element is (the number that its code stands for - a zero point) * a scale.

    The codes are a matrix of bytes with the same rows. A row may have more codes than the matrix has columns.
    The scales and the zero points have one entry for each `block` of elements along `axis`, or one for all.
    """

    code: Code
    bits: int
    block: int = 0  # 0 where there are no scales
    axis: int = 1
    levels: tuple[float, ...] = ()  # what each "index" stands for
    high_first: bool = False  # whether a byte's first code is in its highest bits
    multiplies_bytes: bool = False  # whether a product may round its other operand to 8 bits, block by block

    @property
    def is_float(self) -> bool:
        return self.code in ("float", "bfloat")

    def __str__(self) -> str:
        if self.is_float:
            return f"{self.code}{self.bits}"
        return f"{self.bits}-bit" + (f" blocks of {self.block}" if self.block else "")


def unpack_codes(packed: Array, bits: int, *, high_first: bool = False) -> Array:
    """An unsigned integer for each code in the bytes along the last axis."""
    if bits >= 8:
        return np.ascontiguousarray(packed).view(f"u{bits // 8}")
    shifts = range(0, 8, bits)[:: -1 if high_first else 1]
    codes = np.stack([packed >> shift & 2**bits - 1 for shift in shifts], -1)
    return codes.reshape(*packed.shape[:-1], packed.shape[-1] * len(shifts))


def pack_codes(codes: Array, bits: int) -> Array:
    """The bytes for integer codes along the last axis, lowest bits first. Zeros fill up a row's last byte."""
    if bits >= 8:
        return np.ascontiguousarray(codes).view(np.uint8)
    per_byte = 8 // bits
    packed = np.zeros((*codes.shape[:-1], -(-codes.shape[-1] // per_byte)), np.uint8)
    for place in range(per_byte):
        part = codes[..., place::per_byte].view(np.uint8)
        packed[..., : part.shape[-1]] |= (part & 2**bits - 1) << place * bits
    return packed


@dataclass(frozen=True, eq=False)
class StoredMatrix:
    coding: Coding
    shape: tuple[int, int]
    codes: Array
    scales: Array = field(default_factory=lambda: np.ones((1, 1), FLOAT32))
    zeros: Array = field(default_factory=lambda: np.zeros((1, 1), np.uint8))

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.codes, self.scales, self.zeros

    def unpacked(self) -> Array:
        """Each element's code."""
        return unpack_codes(self.codes, self.coding.bits, high_first=self.coding.high_first)[:, : self.shape[1]]

    def numbers(self) -> Array:
        """What each element's code stands for, before scaling."""
        coding = self.coding
        codes = self.unpacked()
        match coding.code:
            case "signed":
                spare_bits = 8 - coding.bits
                return (codes << spare_bits).view(np.int8) >> spare_bits
            case "index":
                return np.array(coding.levels, FLOAT32)[codes]
            case "float":
                return codes.view(f"f{coding.bits // 8}")
            case "bfloat":
                return (codes.astype(np.uint32) << 16).view(FLOAT32)
        return codes

    def widened(self) -> Array:
        """The matrix as float32."""
        with np.errstate(all="ignore"):
            elements = self.numbers().astype(FLOAT32)
            if self.coding.block:
                elements -= self._spread(self.zeros)
                elements *= self._spread(self.scales)
        return elements

    def _spread(self, per_block: Array) -> Array:
        axis = self.coding.axis
        if per_block.shape[axis] == 1:
            return per_block
        return per_block.take(np.arange(self.shape[axis]) // self.coding.block, axis)

    def rows(self, start: int, stop: int) -> StoredMatrix:
        """Some rows of a matrix whose blocks run along its rows."""
        codes, scales, zeros = (part if part.shape == (1, 1) else part[start:stop] for part in self.arrays)
        return StoredMatrix(self.coding, (len(codes), self.shape[1]), codes, scales, zeros)

    def columns(self, start: int, stop: int) -> StoredMatrix:
        """Some columns of a matrix whose blocks run down its columns, as the rows of another."""
        bits = self.coding.bits
        stop = min(stop, self.shape[1])
        first_byte, skipped_bits = divmod(start * bits, 8)
        strip = self.codes[:, first_byte : -(-stop * bits // 8)]
        codes = unpack_codes(strip, bits, high_first=self.coding.high_first)[:, skipped_bits // bits :]
        scales, zeros = (part if part.shape == (1, 1) else part[:, start:stop].T for part in self.arrays[1:])
        coding = replace(self.coding, axis=1, high_first=False)
        lines = pack_codes(codes[:, : stop - start].T, bits)
        return StoredMatrix(coding, (stop - start, self.shape[0]), lines, scales, zeros)

    def regrouped(self, groups: Array, block: int) -> tuple[StoredMatrix, Array]:
        """A matrix with plain blocks, where column j of this one takes the scales of block `groups[j]`.

        Also gives the column that each new one comes from. One that only fills up a block comes from past the last.
        """
        columns = self.shape[1]
        counts = np.bincount(groups)
        blocks = -(-counts // block)
        padding = blocks * block - counts
        order = np.argsort(groups, kind="stable")
        origins = np.full(blocks.sum() * block, columns)
        origins[np.arange(columns) + np.repeat(np.cumsum(padding) - padding, counts)] = order
        codes = pack_codes(self.unpacked().take(origins, 1, mode="clip"), self.coding.bits)
        owners = np.repeat(np.arange(len(counts)), blocks)
        scales, zeros = (part if part.shape == (1, 1) else part.take(owners, 1) for part in self.arrays[1:])
        coding = replace(self.coding, block=block, high_first=False)
        return StoredMatrix(coding, (self.shape[0], len(origins)), codes, scales, zeros), origins
