"""A program that is loaded and ready to run."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from cliffless.errors import InputError
from cliffless.runtime import abi
from cliffless.runtime.context import Array, Context, Span, Stop
from cliffless.runtime.memory import Blocks, memory_limit
from cliffless.runtime.native import LoadedImage, address_of
from cliffless.runtime.pool import shared_pool
from cliffless.runtime.program import Program

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)  # releases the GIL
_MOST_PREPARED_BYTES = 2**30


class Executor:
    """Any number of threads may call `run` at once. Dropping it frees its code, weights and arenas."""

    def __init__(self, program: Program, threads: int = 0):
        """`threads` is capped by the pool's size, and 0 takes all of it."""
        self.program = program
        self.image = LoadedImage(program.image)
        self._enter = _ENTRY(self.image.function_address("cliffless_run"))
        self._pool = shared_pool(program.abi, program.pool)
        self.threads = min(threads or self._pool.cores, self._pool.cores)
        self._pool.start_workers(self.threads)
        self._fixed = {
            abi.CODE: self.image.address,
            abi.INSTRUCTIONS: address_of(program.instructions),
            abi.WEIGHTS: address_of(program.weights),
            abi.THREADS: self.threads,
            abi.POOL: self._pool.address,
        }
        self._limit = memory_limit()
        self._idle = [self.new_context()]

    def new_context(self, blocks: Blocks | None = None) -> Context:
        return Context(self.program, self._enter, self._fixed, blocks or Blocks(self._limit))

    def prepare(self) -> None:
        """Gives the first call the arena that the nominal shapes need, unless that is a wild guess."""
        with suppress(InputError):
            self._idle[0].prepare([port["nominal"] for port in self.program.inputs], _MOST_PREPARED_BYTES)

    def _take_context(self) -> Context:
        if not self._pool.complete:
            self._pool.start_workers()
        try:
            return self._idle.pop()
        except IndexError:
            return self.new_context()

    def run(self, inputs: Sequence[Array], objects: list[Any], stop: Stop | None = None) -> list[Array]:
        """The inputs must be C-contiguous, with the program's types, ranks and fixed sizes."""
        context = self._take_context()
        try:
            return context.run(inputs, objects, None, stop)
        finally:
            self._idle.append(context)

    def trace(
        self, inputs: Sequence[Array], objects: list[Any], stop: Stop | None = None
    ) -> tuple[list[Array], list[Span], list[int]]:
        """Like `run`, but also returns when each step ran, and the registers as they ended."""
        context = self._take_context()
        spans: list[Span] = []
        try:
            return context.run(inputs, objects, spans, stop), spans, context.registers.tolist()
        finally:
            self._idle.append(context)
