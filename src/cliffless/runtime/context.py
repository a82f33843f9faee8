"""One call's registers and memory, and the answers to the events that generated code raises."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from struct import Struct
from typing import Any, Protocol, TypeAlias

import numpy as np

from cliffless.errors import CliffError, InputError
from cliffless.runtime import abi, host
from cliffless.runtime.device import Device, Memory
from cliffless.runtime.growing import GrowingOutputs
from cliffless.runtime.memory import CALLS_IN_PERIOD, Blocks
from cliffless.runtime.native import DATA_POINTER, address_of
from cliffless.runtime.program import Array, Json, Program

Span: TypeAlias = tuple[int, int, int]  # a step's index, and its start and end in `time.perf_counter_ns`

_TRACE_SPANS = 4096


class Stop(Protocol):
    """Another thread sets the flag, one int64, to end a call after its current step."""

    _stop_flag: Array


def check_not_stopped(stop: Stop) -> None:
    if stop._stop_flag[0]:
        raise CliffError("the call was ended, since RunOptions.terminate is set")


def _new_output(program: Program, array: Json) -> tuple[int, Callable[[memoryview], Any], np.dtype[Any], int]:
    """An output's index, a reader of its shape, its type and its register.

    These are looked up once, since kernels leave the CPU's caches cold for every line of Python in a call.
    """
    read_shape: Callable[[memoryview], Any] = itemgetter(*array["shape"]) if array["shape"] else lambda _: ()
    return array["index"], read_shape, np.dtype(program.outputs[array["index"]]["dtype"]), array["register"]


def as_tuple(shape: int | tuple[int, ...]) -> tuple[int, ...]:
    """The reader of a vector's shape gives a bare number."""
    return shape if isinstance(shape, tuple) else (shape,)


class Context:
    """Used by one call at a time, and kept for later ones."""

    def __init__(
        self,
        program: Program,
        enter: Callable[[int], int],
        host_steps: Mapping[int, host.Step],
        fixed: dict[int, int],
        device: Device,
        limit: int,
    ):
        """`host_steps` are by the index of their event. `fixed` holds the registers that all calls share."""
        self._program = program
        self._enter = enter
        self._host_steps = host_steps
        self._device = device
        self.blocks = Blocks(device, limit)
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
        self.growing = GrowingOutputs(self._output_count)
        self._host_results: dict[int, Memory] = {}  # by the register that points to each
        self._block_registers = {
            event["pointer"]: event["capacity"] for event in program.events if event["kind"] == "memory"
        }
        self.calls_left = CALLS_IN_PERIOD  # until its period ends
        self.last_call = 0  # by the executor's count

    def run(
        self,
        inputs: Sequence[Array],
        objects: list[Any],
        spans: list[Span] | None = None,
        stop: Stop | None = None,
        into: Mapping[int, Array] | None = None,
    ) -> list[Array]:
        """See `Executor.run`."""
        registers, blocks, empty = self.registers, self.blocks, np.empty
        for (pack, offset), array in zip(self._inputs, inputs):
            pack(registers, offset, id(array) + DATA_POINTER, *array.shape)
        registers[abi.POSITION] = registers[abi.TRACE] = blocks.array_bytes = 0
        registers[abi.STOP] = 0 if stop is None else stop._stop_flag.ctypes.data
        outputs: list[Any] = [None] * self._output_count
        try:
            while (status := self._enter(self._address) if spans is None else self._trace(spans)) != abi.DONE:
                if status in self._new_outputs:
                    for index, read_shape, dtype, register in self._new_outputs[status]:
                        shape = read_shape(registers)
                        if into and index in into and into[index].shape == as_tuple(shape):
                            array = into[index]
                        else:
                            try:
                                array = self.growing.memory_for(index, empty(shape, dtype))
                            except (MemoryError, ValueError) as error:
                                raise self._no_memory_for(index, shape) from error
                            blocks.array_bytes += array.nbytes
                        outputs[index] = array
                        registers[register] = id(array) + DATA_POINTER
                    if blocks.total + blocks.array_bytes > blocks.limit:  # the outputs have no pages yet
                        blocks.check_room()
                else:
                    self._answer(status, objects, spans)
                    if stop is not None:
                        check_not_stopped(stop)
        finally:
            self._device.wait()
            if self._host_results:
                self._host_results.clear()
        return outputs

    def _no_memory_for(self, index: int, shape: Any) -> InputError:
        name = self._program.outputs[index]["name"]
        return InputError(f"there is no memory for output {name!r} of shape {np.ravel(shape).tolist()}")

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
        self.blocks.prepare()

    def end_period(self) -> None:
        """Gives back the memory that the period's calls have not needed."""
        self.growing = GrowingOutputs(self._output_count)
        registers = self.registers
        for pointer, capacity in self._block_registers.items():
            registers[pointer] = self.blocks.trim(registers[pointer])
            registers[capacity] = -1
        self.calls_left = CALLS_IN_PERIOD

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
        start = time.perf_counter_ns()
        try:
            self._host_step(self._host_steps[status], event, objects)
        except (CliffError, ValueError, LookupError, ArithmeticError, MemoryError) as error:
            name, operator = (self._program.steps[event["step"]]["nodes"] or [("", event["function"])])[0]
            raise InputError(f"node {name!r} ({operator}): {error}") from error
        if spans is not None:
            spans.append((event["step"], start, time.perf_counter_ns()))

    def _shape(self, tensor: Json) -> tuple[int, ...]:
        return tuple(self.registers[register] for register in tensor["shape"])

    def _host_input(self, tensor: Json) -> Array:
        """A copy, since a step may keep its inputs or return views of them, and the arena is reused."""
        dtype, shape = np.dtype(tensor["dtype"]), self._shape(tensor)
        self.blocks.count_arrays(math.prod(shape) * dtype.itemsize)
        return self._device.copy_out(self.registers[tensor["pointer"]], dtype, shape)

    def _host_step(self, step: host.Step, event: Json, objects: list[Any]) -> None:
        bytes_before, objects_before = self.blocks.array_bytes, len(objects)
        inputs = list(map(self._host_input, event["inputs"]))
        results = step(inputs, objects)
        if len(objects) == objects_before:  # otherwise a sequence may keep the inputs until the call ends
            self.blocks.array_bytes = bytes_before
        for tensor, result in zip(event["outputs"], results, strict=True):
            array = np.asarray(result, tensor["dtype"], order="C")
            for register, size in zip(tensor["shape"], array.shape):
                if register in event["binds"]:
                    self.registers[register] = size
            if array.shape != (expected := self._shape(tensor)):
                raise InputError(f"expected a result of shape {list(expected)}, got {list(array.shape)}")
            self._keep_result(tensor["pointer"], array)

    def _keep_result(self, register: int, array: Array) -> None:
        replaced = self._host_results.get(register)  # a loop's last trip made it
        self.blocks.count_arrays(array.nbytes - (replaced.size if replaced else 0))
        self._host_results[register] = memory = self._device.copy_in(array)
        self.registers[register] = memory.address
