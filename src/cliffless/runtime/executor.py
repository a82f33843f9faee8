"""A program that is loaded and ready to run."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from cliffless.errors import CliffError, InputError
from cliffless.runtime import abi, host
from cliffless.runtime.context import Context, Span, Stop
from cliffless.runtime.device import DEVICES, Device
from cliffless.runtime.memory import CALLS_IN_PERIOD, KEPT_BYTES, MOST_PREPARED_BYTES, memory_limit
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

    def __init__(self, program: Program, threads: int = 0, limit: int | None = None, device: Device | None = None):
        """`threads` is capped by the pool's size, and 0 takes its default. `limit` replaces the memory limit."""
        check_array_layout()
        self.program = program
        self._device = device or DEVICES[program.device]()
        self._weights = self._device.copy_in(np.frombuffer(program.weights, np.uint8))
        self._host_steps = {
            status: host.Step(event["function"], event["attributes"])
            for status, event in enumerate(program.events)
            if event["kind"] == "host"
        }
        self.image = LoadedImage(program.image)
        self._enter = _ENTRY(self.image.function_address("cliffless_run"))
        self._pool = shared_pool(program.abi, program.pool)
        self.threads = min(threads or self._pool.default_threads, self._pool.cores)
        self._pool.start_workers(self.threads)
        self._fixed = {
            abi.CODE: self.image.address,
            abi.INSTRUCTIONS: address_of(program.instructions),
            abi.WEIGHTS: self._weights.address,
            abi.THREADS: self.threads,
            abi.POOL: self._pool.address,
        }
        self._limit = memory_limit(self._device) if limit is None else limit
        self._idle = [self._new_context()]  # a stack, so that the contexts which calls can do without stay unused
        self._calls = 0

    def _new_context(self) -> Context:
        return Context(self.program, self._enter, self._host_steps, self._fixed, self._device, self._limit)

    def prepare(self) -> None:
        """Gives the first call the arena that the nominal shapes need, unless that is a wild guess."""
        shapes = [port["nominal"] for port in self.program.inputs]
        with suppress(InputError):
            self._idle[0].prepare(shapes, min(MOST_PREPARED_BYTES, self._limit))

    def run(
        self,
        inputs: Sequence[Array],
        objects: list[Any],
        stop: Stop | None = None,
        trace: Trace | None = None,
        into: Mapping[int, Array] | None = None,
    ) -> list[Array]:
        """The inputs must be C-contiguous, with the program's types, ranks and fixed sizes.

        An output is written `into` the array at its index, if that has its shape. Those arrays must be C-contiguous
        and of the outputs' types, and overlap only as `Program` allows.
        """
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
                outputs = context.run(inputs, objects, None if trace is None else trace.spans, stop, into)
                break
            except CliffError:
                if not 0 < context.blocks.excess <= kept_bytes:
                    context.blocks.excess = 0
                    self._put_back(context)
                    raise
            # Blocks that earlier calls sized took this one past the memory limit, so it starts again without them.
            context = self._new_context()
            if trace is not None:
                trace.spans.clear()
        if trace is not None:
            trace.registers.extend(context.registers)
        self._put_back(context)
        return outputs

    def _put_back(self, context: Context) -> None:
        context.last_call = self._calls = self._calls + 1
        context.calls_left -= 1
        if not context.calls_left:
            context.end_period()
            self._drop_idle(lambda other: self._calls - other.last_call >= CALLS_IN_PERIOD)
        self._idle.append(context)

    def release_memory(self) -> None:
        """Gives back the working memory that no call is using."""
        self._drop_idle(lambda context: context.blocks.total + context.growing.total > KEPT_BYTES)

    def _drop_idle(self, is_unwanted: Callable[[Context], bool]) -> None:
        for context in filter(is_unwanted, self._idle.copy()):
            with suppress(ValueError):  # another thread has taken it
                self._idle.remove(context)
