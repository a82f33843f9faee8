"""A program that is loaded and ready to run."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from cliffless.errors import CliffError, InputError
from cliffless.runtime import abi, host
from cliffless.runtime.context import Context, Span, Stop
from cliffless.runtime.device import DEVICES
from cliffless.runtime.memory import MOST_PREPARED_BYTES, memory_limit
from cliffless.runtime.native import LoadedImage, address_of, check_array_layout
from cliffless.runtime.pool import shared_pool
from cliffless.runtime.program import Array, Program

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)  # releases the GIL


class Trace(NamedTuple):
    """Lists for a call to fill: when each step ran, and the registers as they ended."""

    spans: list[Span]
    registers: list[int]


class Executor:
    """Any number of threads may call `run` at once. Dropping it frees its code, weights and arenas."""

    def __init__(self, program: Program, threads: int = 0):
        """`threads` is capped by the pool's size, and 0 takes all of it."""
        check_array_layout()
        self.program = program
        self._device = DEVICES[program.device]()
        self._weights = self._device.copy_in(np.frombuffer(program.weights, np.uint8))
        for event in program.events:
            if event["kind"] == "host":
                host.find(event["function"])  # so that no call has to import it
        self.image = LoadedImage(program.image)
        self._enter = _ENTRY(self.image.function_address("cliffless_run"))
        self._pool = shared_pool(program.abi, program.pool)
        self.threads = min(threads or self._pool.cores, self._pool.cores)
        self._pool.start_workers(self.threads)
        self._fixed = {
            abi.CODE: self.image.address,
            abi.INSTRUCTIONS: address_of(program.instructions),
            abi.WEIGHTS: self._weights.address,
            abi.THREADS: self.threads,
            abi.POOL: self._pool.address,
        }
        self._limit = memory_limit(self._device)
        self._idle = [self._new_context()]

    def _new_context(self) -> Context:
        return Context(self.program, self._enter, self._fixed, self._device, self._limit)

    def prepare(self) -> None:
        """Gives the first call the arena that the nominal shapes need, unless that is a wild guess."""
        shapes = [port["nominal"] for port in self.program.inputs]
        with suppress(InputError):
            self._idle[0].prepare(shapes, min(MOST_PREPARED_BYTES, self._limit))

    def run(
        self, inputs: Sequence[Array], objects: list[Any], stop: Stop | None = None, trace: Trace | None = None
    ) -> list[Array]:
        """The inputs must be C-contiguous, with the program's types, ranks and fixed sizes."""
        if not self._pool.complete:
            self._pool.start_workers()
        try:
            context = self._idle.pop()
        except IndexError:
            context = self._new_context()
        while True:
            kept_bytes = context.blocks.total
            # Anything but our own errors, such as Ctrl-C, may strike while a block is moving, and drops the context.
            try:
                outputs = context.run(inputs, objects, None if trace is None else trace.spans, stop)
                break
            except CliffError:
                if not 0 < context.blocks.excess <= kept_bytes:
                    context.blocks.excess = 0
                    self._idle.append(context)
                    raise
            # Blocks that earlier calls sized took this one past the memory limit, so it starts again without them.
            context = self._new_context()
            if trace is not None:
                trace.spans.clear()
        if trace is not None:
            trace.registers.extend(context.registers)
        self._idle.append(context)
        return outputs
