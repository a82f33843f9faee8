"""The shapes of a matrix product's register tile, and a cost model to choose among them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from cliffless.codegen.targets import Target
from cliffless.cpu.kernels.loops import tall_count
from cliffless.cpu.kernels.writer import CACHE_LINE
from cliffless.graph.formula import FLOAT32, DType

_FMA_LATENCY = 4
_FMAS_PER_CYCLE = 2
_LOADS_PER_CYCLE = 2
_TALLEST_NARROW_TILE = 8  # each row takes a register for its address
_PAIRED_ROWS = {1: 10, 2: 10, 3: 8, 5: 5}  # by the vectors of a row, for 32 registers


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def last_rows(self) -> int:
        """The height of the tile for leftover rows. A lower one would take as long, waiting for its FMAs."""
        return max(self.rows // 2, 1)

    @property
    def few_rows(self) -> tuple[int, ...]:
        """Heights for leftover rows where those may be all the rows. One pass then covers any count of them."""
        lowest = min(max(_FMA_LATENCY * _FMAS_PER_CYCLE // self.vectors, 1), self.last_rows)
        return (self.rows - 2, lowest) if self.rows - 2 > lowest else (lowest,)

    def __str__(self) -> str:
        return f"{self.rows}x{self.width}"

    def cycles(self, rows: int, columns: int, depth: int) -> float:
        """An estimate for a whole product, with its data in cache."""

        def one(height: int, vectors: int) -> float:
            sums = height * vectors
            step = max(sums / _FMAS_PER_CYCLE, (height + vectors) / _LOADS_PER_CYCLE, _FMA_LATENCY)
            return depth * (step + 0.04 * (height + 2 * vectors)) + sums / 2 + 4

        def panel(vectors: int) -> float:
            tall = tall_count(rows, self.rows)
            short, rest = divmod(rows - tall * self.rows, max(self.rows - 1, 1))
            counts = {self.rows: tall, self.rows - 1: short}
            leftover = math.ceil(rest / self.last_rows) * one(self.last_rows, vectors)
            return leftover + sum(count * one(height, vectors) for height, count in counts.items())

        full, rest = divmod(columns, self.width)
        return full * panel(self.vectors) + (panel(math.ceil(rest / self.lanes)) if rest else 0)


@dataclass(frozen=True)
class NarrowTile(Tile):
    """Holds a vector of partial sums for each row and column, so `vectors` is all the columns."""

    segments: int = 1  # of the depth, each of which ends in a partial vector

    @property
    def width(self) -> int:
        return self.vectors

    def __str__(self) -> str:
        return f"{self.rows}x{self.width}x{self.lanes}"

    def cycles(self, rows: int, columns: int, depth: int) -> float:
        whole, rest = divmod(depth // self.segments, self.lanes)
        step = max(self.rows * columns / _FMAS_PER_CYCLE, (self.rows + columns) / _LOADS_PER_CYCLE, _FMA_LATENCY) + 1
        multiplying = self.segments * (whole + 2 * bool(rest)) * step
        adding_lanes = self.rows * (columns + 2) * 1.5
        return math.ceil(rows / self.rows) * (multiplying + adding_lanes)


def narrow_tile(target: Target, dtype: DType, columns: int, segments: int) -> NarrowTile | None:
    lanes = target.lanes(dtype)
    rows = min((target.registers - 1) // max(columns, 1) - 1, _TALLEST_NARROW_TILE)
    return NarrowTile(rows, columns, lanes, segments) if 0 < columns < lanes and rows > 1 else None


@dataclass(frozen=True)
class PairedTile(Tile):
    """Holds two sums for each row and column, so a vector covers half as many columns. It is the only panel."""

    segments: int = 1  # of the depth, each of which may end in half a pair

    @property
    def width(self) -> int:
        return self.vectors * self.lanes // 2

    def __str__(self) -> str:
        return f"{self.rows}x{self.width}x2"

    def cycles(self, rows: int, columns: int, depth: int) -> float:
        pairs = self.segments * math.ceil(depth / self.segments / 2)
        multiplying = Tile(self.rows, self.vectors, self.lanes).cycles(rows, self.vectors * self.lanes, pairs)
        return multiplying + 1.5 * rows * math.ceil(self.vectors / 2)


def paired_tile(target: Target, dtype: DType, columns: int, depth: int, segments: int) -> PairedTile | None:
    """Where it saves AVX-512 a tenth of the time. Narrower vectors leave few lanes empty, and broadcast faster."""
    lanes = target.lanes(dtype)
    vectors = math.ceil(2 * columns / lanes)
    if target.vector_bytes != CACHE_LINE or dtype != FLOAT32 or vectors not in _PAIRED_ROWS:
        return None
    # Only one whole vector is broadcast in a cycle, which holds back the CPUs that can multiply two.
    broadcast = 1 if target.halves_vectors else _FMAS_PER_CYCLE
    whole_vectors = math.ceil(vectors / 2)
    usual = depth * max(whole_vectors, broadcast)
    paired = segments * math.ceil(depth / segments / 2) * max(vectors, broadcast) + 3 * whole_vectors
    return PairedTile(_PAIRED_ROWS[vectors], vectors, lanes, segments) if paired < 0.9 * usual else None


def choose_tile(target: Target, dtype: DType, rows: int, columns: int, depth: int) -> Tile:
    tiles = [Tile(height, vectors, target.lanes(dtype)) for height, vectors in target.tiles]

    def cost(tile: Tile) -> float:
        # Stores that split cache lines between panels cost more than the model sees.
        splits_lines = columns > tile.width and tile.width * dtype.itemsize % CACHE_LINE != 0
        return tile.cycles(max(rows, 1), max(columns, 1), depth) * (1.02 if splits_lines else 1)

    return min(tiles, key=cost)
