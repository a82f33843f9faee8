"""One call's memory on a GPU, and the copies of its inputs and outputs."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cliffless.runtime import abi, host
from cliffless.runtime.context import Context, Span, Stop, as_tuple, check_not_stopped
from cliffless.runtime.cuda import layout
from cliffless.runtime.cuda.api import GpuMemoryError
from cliffless.runtime.cuda.arrays import GpuArray, NewArray
from cliffless.runtime.cuda.gpu import Resource
from cliffless.runtime.cuda.stream import Stream
from cliffless.runtime.device import Cpu
from cliffless.runtime.memory import Blocks, memory_limit
from cliffless.runtime.native import borrow
from cliffless.runtime.program import Array, Json, Program


class _Port:
    """The GPU's memory for an input or an output. The driver finds its address in `word`."""

    def __init__(self, blocks: Blocks):
        self._blocks = blocks
        self._address = 0
        self._capacity = -1
        self.word = np.zeros(1, np.uint64)
        self.word_address: int = self.word.ctypes.data

    def reserve(self, size: int) -> int:
        if size > self._capacity:
            self._address, self._capacity = self._blocks.grow(self._address, size)
        self.word[0] = self._address
        return self._address

    def end_period(self) -> None:
        self._address = self._blocks.trim(self._address)
        self._capacity = -1


class GpuContext(Context):
    def __init__(
        self,
        program: Program,
        enter: Callable[[int], int],
        host_steps: Mapping[int, host.Step],
        fixed: dict[int, int],
        stream: Stream,
        limit: int,
    ):
        super().__init__(program, enter, host_steps, fixed, stream, limit)
        self._stream = stream
        self._host_blocks = Blocks(Cpu(), memory_limit(Cpu()))
        self._input_ports = [_Port(self.blocks) for _ in program.inputs]
        self._output_ports = [_Port(self.blocks) for _ in program.outputs]
        self._owned: list[object] = []
        self.state = self._new_state()

    def _new_state(self) -> Array:
        gpu = self._stream.gpu
        memory = gpu.allocate_pinned(8 * layout.STATE_WORDS)
        counters = gpu.allocate(4 * layout.MOST_COUNTERS)
        events = [Resource(gpu, "cuEventCreate", "cuEventDestroy_v2", 0) for _ in range(2)]
        self._owned += [memory, counters, *events]
        self._stream.clear(counters.address, counters.size)
        self._stream.wait()
        state = borrow(memory.address, np.dtype(np.int64), [layout.STATE_WORDS])
        state[:] = 0
        state[layout.STREAM] = self._stream.handle
        state[layout.COUNTERS] = counters.address
        state[layout.REPORT_ADDRESS] = memory.address + 8 * layout.REPORT
        state[[layout.START_EVENT, layout.END_EVENT]] = [event.handle for event in events]
        for number, name in enumerate(layout.NATIVE_CALLS):
            state[layout.CALLS + number] = gpu.api.address(name)
        self.registers[abi.DEVICE] = memory.address
        return state

    def run(
        self,
        inputs: Sequence[Array | GpuArray],
        objects: list[Any],
        spans: list[Span] | None = None,
        stop: Stop | None = None,
        into: Mapping[int, Array | GpuArray | NewArray] | None = None,
    ) -> list[Any]:
        """Inputs and destinations may lie on the GPU. Outputs without a destination are new arrays on the host."""
        self.state[layout.STATUS] = self.state[layout.REPORT] = 0
        self.registers[abi.POSITION] = self.registers[abi.TRACE] = self.blocks.array_bytes = 0
        outputs: list[Any] = [None] * self._output_count
        try:
            for (pack, offset), port, array in zip(self._inputs, self._input_ports, inputs):
                self._provide_input(port, array)
                pack(self.registers, offset, port.word_address, *array.shape)
            while (status := self._enter(self._address) if spans is None else self._trace(spans)) != abi.DONE:
                if status in self._new_outputs:
                    self._provide_outputs(status, outputs, into or {}, inputs)
                else:
                    self._answer(status, objects, spans)
                    if stop is not None:
                        check_not_stopped(stop)
            self._check_calls()
            for port, array in zip(self._output_ports, outputs):
                self._deliver(port, array)
        except GpuMemoryError:
            self.blocks.excess = 1  # so the call is tried again without the blocks that earlier ones left
            raise
        finally:
            self._stream.wait()
            self._host_results.clear()
        self._check_report()
        return outputs

    def _provide_input(self, port: _Port, array: Array | GpuArray) -> None:
        if not isinstance(array, GpuArray):
            self._stream.upload(port.reserve(array.nbytes), array)
        elif array.is_aligned:
            port.word[0] = array.address
        else:
            self._stream.copy(port.reserve(array.nbytes), array.address, array.nbytes)

    def _provide_outputs(self, status: int, outputs: list[Any], into: Mapping[int, Any], inputs: Sequence[Any]) -> None:
        for index, read_shape, dtype, register in self._new_outputs[status]:
            outputs[index] = array = self._destination(index, as_tuple(read_shape(self.registers)), dtype, into)
            port = self._output_ports[index]
            if isinstance(array, GpuArray) and array.is_aligned and not any(map(array.overlaps, inputs)):
                port.word[0] = array.address
            else:
                port.reserve(array.nbytes)
            self.registers[register] = port.word_address

    def _destination(self, index: int, shape: tuple[int, ...], dtype: np.dtype[Any], into: Mapping[int, Any]) -> Any:
        bound = into.get(index)
        if isinstance(bound, NewArray):
            return GpuArray.empty(bound.gpu, shape, dtype)
        if bound is not None and bound.shape == shape:
            return bound
        try:
            return np.empty(shape, dtype)
        except (MemoryError, ValueError) as error:
            raise self._no_memory_for(index, shape) from error

    def _deliver(self, port: _Port, array: Array | GpuArray) -> None:
        written = int(port.word[0])
        if not isinstance(array, GpuArray):
            self._stream.download(array, written)
        elif written != array.address:
            self._stream.copy(array.address, written, array.nbytes)

    def _check_calls(self) -> None:
        if status := int(self.state[layout.STATUS]):
            raise self._stream.gpu.api.error(layout.NATIVE_CALLS[self.state[layout.LAST_CALL]], status)

    def _check_report(self) -> None:
        """A kernel cannot stop the run, so it reports which `Fault` it met, and that one's event is raised later."""
        fault, culprit = self.state[layout.REPORT : layout.REPORT + 2].tolist()
        if fault:
            register = (fault - self._address) // 8 + 1
            self.registers[register] = culprit
            events = enumerate(self._program.events)
            super()._answer(next(n for n, event in events if event.get("values", [])[:1] == [register]), [], None)

    def _answer(self, status: int, objects: list[Any], spans: list[Span] | None) -> None:
        self._check_calls()
        event: Json = self._program.events[status] if status >= 0 else {}
        if event.get("kind") != "memory":
            self._stream.wait()
            self._check_report()
        if event.get("on_host"):
            registers, pointer = self.registers, event["pointer"]
            grown = self._host_blocks.grow(registers[pointer], registers[event["needed"]])
            registers[pointer], registers[event["capacity"]] = grown
        else:
            super()._answer(status, objects, spans)

    def prepare(self, shapes: Sequence[Sequence[int]], most_bytes: int) -> None:
        super().prepare(shapes, most_bytes)
        self._host_blocks.prepare()
        needs = [
            (port, math.prod(shape) * np.dtype(described["dtype"]).itemsize)
            for port, shape, described in zip(self._input_ports, shapes, self._program.inputs)
        ]
        for index, read_shape, dtype, _ in self._new_outputs[min(self._new_outputs)]:
            count = math.prod(as_tuple(read_shape(self.registers)))
            needs.append((self._output_ports[index], count * dtype.itemsize))
        for port, size in needs:
            if 0 <= size <= most_bytes:
                port.reserve(size)

    def end_period(self) -> None:
        super().end_period()
        for pointer in self._block_registers:
            self.registers[pointer] = self._host_blocks.trim(self.registers[pointer])
        for port in (*self._input_ports, *self._output_ports):
            port.end_period()
