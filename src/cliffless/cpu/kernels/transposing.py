"""Turns a block of a matrix on its side in registers, so that both its loads and its stores are whole vectors."""

from __future__ import annotations

from cliffless.codegen.registers import Register

SIDE = 4  # of a square: shuffles within four lanes are the cheap ones on every target


def transposed(rows: list[Register]) -> list[Register]:
    """Turns each square of as many lanes as there are rows.

    Transposing exchanges an element's row number with its lane number. Each round of shuffles exchanges one bit of the
    two, which every target does cheaply.
    """
    side = len(rows)
    lanes = rows[0].lanes
    for bit in (1 << power for power in reversed(range(side.bit_length() - 1))):
        low = [lane + lanes - bit if lane & bit else lane for lane in range(lanes)]
        rows = [rows[i & ~bit].shuffle([lane + (i & bit) for lane in low], rows[i | bit]) for i in range(side)]
    return rows


def transposed_by_zips(rows: list[Register]) -> list[Register]:
    """The same as `transposed`, by rounds that interleave two rows. Narrow elements have instructions only for that."""
    side, lanes = len(rows), rows[0].lanes
    half = side // 2
    low = [lane // side * side + lane % side // 2 + lane % 2 * lanes for lane in range(lanes)]
    high = [lane + half for lane in low]
    for _ in range(side.bit_length() - 1):
        rows = [rows[index].shuffle(picks, rows[index + half]) for index in range(half) for picks in (low, high)]
    return rows


def riffled(vectors: list[Register], rounds: int) -> list[Register]:
    """Interleaves the first half of all the elements with the second, so many times over."""
    lanes, half = vectors[0].lanes, len(vectors) // 2
    low = [lane // 2 + lane % 2 * lanes for lane in range(lanes)]
    high = [lane + lanes // 2 for lane in low]
    for _ in range(rounds):
        pairs = zip(vectors[:half], vectors[half:])
        vectors = [first.shuffle(picks, second) for first, second in pairs for picks in (low, high)]
    return vectors
