"""One call's registers and memory, and the answers to the events that generated code raises."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from operator import itemgetter
from struct import Struct
from typing import Any, Protocol, TypeAlias

import numpy as np

from cliffless.errors import CliffError, InputError
from cliffless.runtime import abi, host
from cliffless.runtime.memory import Blocks
from cliffless.runtime.native import address_of, borrow
from cliffless.runtime.program import Array, Json, Program

Span: TypeAlias = tuple[int, int, int]  # a step's index, and its start and end in `time.monotonic_ns`

# In NumPy's C ABI an array's data pointer follows the object header. Generated code reads it from there,
# which costs a twentieth of asking NumPy for it.
_DATA_POINTER = object.__basicsize__
_TRACE_SPANS = 4096


class Stop(Protocol):
    """Another thread sets `terminate` to end a call at its next pause."""

    terminate: bool


def check_not_stopped(stop: Stop) -> None:
    if stop.terminate:
        raise CliffError("the call was ended, since RunOptions.terminate is set")


def _new_output(program: Program, array: Json) -> tuple[int, Callable[[memoryview], Any], np.dtype[Any], int]:
    """An output's index, a reader of its shape, its type and its register.

    These are looked up once, since kernels leave the CPU's caches cold for every line of Python in a call.
    """
    read_shape: Callable[[memoryview], Any] = itemgetter(*array["shape"]) if array["shape"] else lambda _: ()
    return array["index"], read_shape, np.dtype(program.outputs[array["index"]]["dtype"]), array["register"]


class Context:
    """Used by one call at a time, and kept for later ones."""

    def __init__(self, program: Program, enter: Callable[[int], int], fixed: dict[int, int], blocks: Blocks):
        self._program, self._enter, self.blocks = program, enter, blocks
        self.registers = memoryview(bytearray(program.registers)).cast("q")
        self._address = address_of(self.registers)
        for register, value in (fixed | {abi.REGISTERS: self._address}).items():
            self.registers[register] = value
        self._inputs = [
            (Struct(f"{len(port['dims']) + 1}q").pack_into, 8 * port["register"]) for port in program.inputs
        ]
        self._output_count = len(program.outputs)
        self._new_outputs = {
            status: [_new_output(program, array) for array in event["arrays"]]
            for status, event in enumerate(program.events)
            if event["kind"] == "outputs"
        }
        self._host_results: dict[int, Array] = {}

    def run(
        self, inputs: Sequence[Array], objects: list[Any], spans: list[Span] | None = None, stop: Stop | None = None
    ) -> list[Array]:
        """The inputs must be C-contiguous, with the program's types, ranks and fixed sizes."""
        registers, empty = self.registers, np.empty
        for (pack, offset), array in zip(self._inputs, inputs):
            pack(registers, offset, id(array) + _DATA_POINTER, *array.shape)
        registers[abi.POSITION] = registers[abi.TRACE] = 0
        outputs: list[Any] = [None] * self._output_count
        while (status := self._enter(self._address) if spans is None else self._trace(spans)) != abi.DONE:
            if status in self._new_outputs:
                for index, read_shape, dtype, register in self._new_outputs[status]:
                    try:
                        outputs[index] = array = empty(read_shape(registers), dtype)
                    except (MemoryError, ValueError) as error:
                        name, shape = self._program.outputs[index]["name"], np.ravel(read_shape(registers)).tolist()
                        raise InputError(f"there is no memory for output {name!r} of shape {shape}") from error
                    if array.nbytes > 2**24:
                        self.blocks.check_room(array.nbytes)
                    registers[register] = id(array) + _DATA_POINTER
            else:
                self._answer(status, objects, spans)
                if stop is not None:
                    check_not_stopped(stop)
        if self._host_results:
            self._host_results.clear()
        return outputs

    def prepare(self, shapes: Sequence[Sequence[int]], most_bytes: int) -> None:
        """Sizes and touches the arena for inputs of these shapes. No step runs: an `outputs` event comes first."""
        for (pack, offset), shape in zip(self._inputs, shapes):
            pack(self.registers, offset, 0, *shape)
        self.registers[abi.POSITION] = 0
        events = self._program.events
        while (status := self._enter(self._address)) >= 0 and events[status]["kind"] == "memory":
            if self.registers[events[status]["needed"]] > most_bytes:
                return
            self._answer(status, [], None)
        self.blocks.touch()

    def _trace(self, spans: list[Span]) -> int:
        trace = np.empty((_TRACE_SPANS, 3), np.int64)
        self.registers[abi.TRACE] = start = trace.ctypes.data
        self.registers[abi.TRACE_END] = start + trace.nbytes
        status = self._enter(self._address)
        spans.extend(map(tuple, trace[: (self.registers[abi.TRACE] - start) // trace.strides[0]].tolist()))
        self.registers[abi.TRACE] = 0
        return status

    def _answer(self, status: int, objects: list[Any], spans: list[Span] | None) -> None:
        if status == abi.PAUSED:
            return
        if status == abi.OVERFLOW:
            raise InputError("these inputs lead to a size that does not fit in 64 bits")
        registers, event = self.registers, self._program.events[status]
        if event["kind"] == "failure":
            parts = event["message"].split("{}")
            values = [str(registers[register]) for register in event["values"]]
            raise InputError("".join(part + value for part, value in zip(parts, [*values, ""])))
        if event["kind"] == "memory":
            pointer, capacity = event["pointer"], event["capacity"]
            registers[pointer], registers[capacity] = self.blocks.grow(registers[pointer], registers[event["needed"]])
            return
        start = time.monotonic_ns()
        try:
            self._host_step(event, objects)
        except (CliffError, ValueError, LookupError, ArithmeticError, MemoryError) as error:
            name, operator = (self._program.steps[event["step"]]["nodes"] or [("", event["function"])])[0]
            raise InputError(f"node {name!r} ({operator}): {error}") from error
        if spans is not None:
            spans.append((event["step"], start, time.monotonic_ns()))

    def _borrow(self, tensor: Json) -> Array:
        shape = [self.registers[register] for register in tensor["shape"]]
        return borrow(self.registers[tensor["pointer"]], np.dtype(tensor["dtype"]), shape)

    def _host_step(self, event: Json, objects: list[Any]) -> None:
        # Copies, since a step may keep its inputs or return views of them, and the arena is reused.
        inputs = [self._borrow(tensor).copy() for tensor in event["inputs"]]
        results = host.call(event["function"], inputs, event["attributes"], objects)
        for tensor, result in zip(event["outputs"], results, strict=True):
            array = np.asarray(result, tensor["dtype"], order="C")
            for register, size in zip(tensor["shape"], array.shape):
                if register in event["binds"]:
                    self.registers[register] = size
            expected = tuple(self.registers[register] for register in tensor["shape"])
            if array.shape != expected:
                raise InputError(f"expected a result of shape {list(expected)}, got {list(array.shape)}")
            self._host_results[tensor["pointer"]] = array
            self.registers[tensor["pointer"]] = array.ctypes.data
