"""The part of the native driver that calls NVIDIA's: launches, copies, waits and timing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from functools import cache

import numpy as np

from cliffless.codegen import system
from cliffless.codegen.function import Function, Routine
from cliffless.codegen.pointers import Pointer
from cliffless.codegen.registers import Index, Register
from cliffless.codegen.targets import Target
from cliffless.cpu.workers import Team
from cliffless.runtime import abi
from cliffless.runtime.cuda import layout

# `CUlaunchConfig` and `CUlaunchAttribute`, as offsets in bytes.
CONFIG = {"gridDimX": 0, "blockDimX": 12, "sharedMemBytes": 24, "hStream": 32, "attrs": 40, "numAttrs": 48}
CONFIG_BYTES = 56
ATTRIBUTE = {"id": 0, "value": 8}
ATTRIBUTE_BYTES = 72
PROGRAMMATIC_STREAM_SERIALIZATION = 6
_TRITON_SCRATCH_POINTERS = 2  # which it adds to every kernel's parameters, and these kernels do not use


class Direction(Enum):
    """Where a copy goes."""

    CPU = "cuMemcpyDtoHAsync_v2"
    GPU = "cuMemcpyHtoDAsync_v2"


class _Calls:
    """Calls through a context's state. After a failure nothing more is called, and Python raises it."""

    def __init__(self, code: Function, registers: Pointer):
        self._code = code
        self.state = code.pointer_to(registers[abi.DEVICE], np.int64)
        self.stream = self.state[layout.STREAM]

    @contextmanager
    def unless_failed(self) -> Iterator[None]:
        with self._code.when(self.state[layout.STATUS].equals(0)):
            yield

    def call(self, name: str, *arguments: Index | Pointer) -> None:
        number = layout.NATIVE_CALLS.index(name)
        with self.unless_failed():
            status = self._code.call_address(self.state[layout.CALLS + number], *arguments)
            self.state[layout.STATUS] = status.to(np.int32).to(np.int64)
            self.state[layout.LAST_CALL] = number

    def copy(self, direction: Direction, destination: Index | Pointer, source: Index, size: Index) -> None:
        self.call(direction.value, destination, source, size, self.stream)
        self.call("cuStreamSynchronize", self.stream)


@cache
def copier(target: Target, direction: Direction) -> Routine:
    """A step with the arguments of a CPU's kernel, which are (destination, source, bytes) here. It waits."""
    code = Function(f"copy_to_{direction.name.lower()}", target, 5)
    registers = code.pointer_to(code.parameters[0], np.int64)
    numbers = code.pointer_to(code.parameters[1], np.int32)
    destination, source, size = (registers[numbers[position].to(np.int64)] for position in range(3))
    _Calls(code, registers).copy(direction, destination, source, size)
    return code.finish()


def _field(structure: Pointer, offset: int, dtype: type) -> Pointer:
    return (structure + offset).as_type(dtype)


class GpuLauncher:
    """A step's symbol is a cubin's header, or else code for the CPU, which lies before all of those."""

    def __init__(self, code: Function, registers: Pointer, *, overlaps: bool):
        self._code = code
        self._registers = registers
        self._team = Team(code, registers)
        self._calls = _Calls(code, registers)
        self._parameters = code.stack(np.int64, layout.MOST_ARGUMENTS + 2 + _TRITON_SCRATCH_POINTERS)
        self._config = code.stack(np.uint8, CONFIG_BYTES)
        attribute = code.stack(np.uint8, ATTRIBUTE_BYTES)
        for structure, size in (self._config, CONFIG_BYTES), (attribute, ATTRIBUTE_BYTES):
            structure.store(code.constant(0, np.uint8, size))
        _field(attribute, ATTRIBUTE["id"], np.int32)[0] = PROGRAMMATIC_STREAM_SERIALIZATION
        _field(attribute, ATTRIBUTE["value"], np.int32)[0] = 1
        for axis in (1, 2):
            _field(self._config, CONFIG["gridDimX"], np.int32)[axis] = 1
            _field(self._config, CONFIG["blockDimX"], np.int32)[axis] = 1
        _field(self._config, CONFIG["hStream"], np.int64)[0] = self._calls.stream
        _field(self._config, CONFIG["attrs"], np.int64)[0] = attribute.address
        _field(self._config, CONFIG["numAttrs"], np.int32)[0] = int(overlaps)

    def launch(self, kernel: Register, arguments: Pointer, chunks: Register) -> None:
        code = self._code
        with code.when(chunks > 0), self._calls.unless_failed():
            for is_cubin in code.either(kernel >= self._calls.state[layout.FIRST_CUBIN]):
                if is_cubin:
                    self._launch_cubin(code.pointer_to(kernel, np.int64), arguments, chunks)
                else:
                    self._team.launch(kernel, arguments, chunks)

    def _launch_cubin(self, header: Pointer, arguments: Pointer, blocks: Register) -> None:
        state = self._calls.state
        function = self._code.pointer_to(state[layout.FUNCTIONS], np.int64)[header[layout.HEADER_NUMBER]]
        for name, value in (
            ("gridDimX", blocks),
            ("blockDimX", header[layout.HEADER_THREADS]),
            ("sharedMemBytes", header[layout.HEADER_SHARED_BYTES]),
        ):
            _field(self._config, CONFIG[name], np.int32)[0] = value.to(np.int32)
        self._point_to_arguments(arguments, header[layout.HEADER_ARGUMENTS])
        with self._timed():
            self._calls.call("cuLaunchKernelEx", self._config, function, self._parameters, 0)

    def _point_to_arguments(self, numbers: Pointer, count: Register) -> None:
        """A parameter of 32 bits is the low half of its register."""
        with self._code.loop(0, count) as position:
            self._parameters[position] = (self._registers + numbers[position].to(np.int64)).address
        extra = [layout.COUNTERS, layout.REPORT_ADDRESS, *[layout.NULL] * _TRITON_SCRATCH_POINTERS]
        for number, word in enumerate(extra):
            self._parameters[count + number] = (self._calls.state + word).address

    @contextmanager
    def _timed(self) -> Iterator[None]:
        """In a profile each kernel is waited for, and its span is made as long as the GPU's own clock says."""
        code, calls = self._code, self._calls
        trace = self._registers[abi.TRACE]
        start, end = calls.state[layout.START_EVENT], calls.state[layout.END_EVENT]
        with code.when(trace > 0):
            calls.call("cuEventRecord", start, calls.stream)
        yield
        with code.when(trace > 0):
            milliseconds = code.stack(np.float32, 1)
            milliseconds[0] = 0
            calls.call("cuEventRecord", end, calls.stream)
            calls.call("cuStreamSynchronize", calls.stream)
            calls.call("cuEventElapsedTime", milliseconds, start, end)
            code.pointer_to(trace, np.int64)[1] = system.nanoseconds(code) - (milliseconds[0] * 1e6).to(np.int64)

    def read(self, address: Register) -> Register:
        word = self._calls.state + layout.READ_WORD
        word[0] = 0  # after a failure, this ends a loop
        self._calls.copy(Direction.CPU, word, address, 8)
        return word[0]

    def finish(self) -> None:
        self._team.finish()
