"""The last stage of a compile, which packs the weights one tensor at a time."""

from __future__ import annotations

import gc
from typing import NamedTuple

from cliffless.plan.weights import Weights
from cliffless.runtime.program import Program
from cliffless.runtime.systems import system

_LEAST_FREED_BYTES = 2**20  # for a smaller model, looking for garbage is not worth its time
_RELEASE_AFTER_BYTES = 2**24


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
        unreleased = _RELEASE_AFTER_BYTES
        for buffer, offset in self.weights.take_all():
            if frees_memory and unreleased >= _RELEASE_AFTER_BYTES:
                system.release_free_memory()
                unreleased = 0
            unreleased += buffer.write_constant(memory, offset)
        if frees_memory:
            system.release_free_memory()
        return self.program._replace(weights=memory[:size])
