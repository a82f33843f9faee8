"""The last stage of a compile, which packs the weights a tensor at a time on each of a few threads."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from cliffless.compiler.threads import for_each
from cliffless.graph.sizes import nominal
from cliffless.plan.views import Buffer
from cliffless.plan.weights import Weights
from cliffless.runtime.program import Program
from cliffless.runtime.systems import system

_LEAST_FREED_BYTES = 2**24  # for a smaller model, looking for garbage is not worth its time
_RELEASE_AFTER_BYTES = 2**24
_BYTES_PER_THREAD = 2**23
_MOST_THREADS = 4  # each holds a tensor twice while it packs it
Placed = tuple[Buffer, int]  # a constant and its offset


class Unfinished(NamedTuple):
    """A program whose weights are placed but not yet written."""

    program: Program
    weights: Weights

    def finish(self, *, frees_memory: bool = False) -> Program:
        """Call it once. If the caller has dropped the model, `frees_memory` keeps its weights from being held twice."""
        size = self.weights.size
        frees_memory &= size > _LEAST_FREED_BYTES
        if frees_memory:
            gc.collect()  # the graph and the plan have cycles
        memory = memoryview(system.private_memory(size, huge_pages=True))
        constants = self.weights.take_all()
        threads = min(size // _BYTES_PER_THREAD + 1, system.usable_cores(), _MOST_THREADS)
        for_each(partial(_write, memory), _releasing_memory(constants) if frees_memory else constants, threads)
        if frees_memory:
            system.release_free_memory()
        return self.program._replace(weights=memory[:size])


def _write(memory: memoryview, placed: Placed) -> None:
    buffer, offset = placed
    buffer.write_constant(memory, offset)


def _releasing_memory(constants: Iterator[Placed]) -> Iterator[Placed]:
    """Every so often, hands back to the system what the constants that are written took."""
    unreleased = _RELEASE_AFTER_BYTES
    for buffer, offset in constants:
        if unreleased >= _RELEASE_AFTER_BYTES:
            system.release_free_memory()
            unreleased = 0
        unreleased += nominal(buffer.size)
        yield buffer, offset
