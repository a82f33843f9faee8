"""Records when each step ran, and writes that as a Chrome trace in onnxruntime's layout."""

from __future__ import annotations

import json
import os
import time
from _thread import get_native_id
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from cliffless.errors import InputError
from cliffless.runtime.context import Stop
from cliffless.runtime.executor import Executor, Trace
from cliffless.runtime.program import Array, Json, Program
from cliffless.session.providers import CPU_PROVIDER, CUDA_PROVIDER

_MOST_EVENTS = 1_000_000  # as in onnxruntime: later calls go unrecorded


class _Call(NamedTuple):
    thread: int
    start: int
    end: int
    program: Program
    trace: Trace


def _provider(program: Program, step: Json) -> str:
    if program.device != "cuda":
        return CPU_PROVIDER
    from cliffless.runtime.cuda.layout import is_cubin

    return CUDA_PROVIDER if is_cubin(program.image, step["symbol"]) else CPU_PROVIDER


class Profile:
    def __init__(self, prefix: str):
        self._prefix = os.path.abspath(f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}")
        self.started_at, self._origin = time.time_ns(), time.perf_counter_ns()
        self._calls: list[_Call] = []
        self._events = 0

    def run(
        self,
        executor: Executor,
        inputs: Sequence[Array],
        objects: list[Any],
        stop: Stop | None,
        into: Mapping[int, Array] | None,
    ) -> list[Array]:
        if self._events >= _MOST_EVENTS:
            return executor.run(inputs, objects, stop, None, into)
        trace, start = Trace([], []), time.perf_counter_ns()
        results = executor.run(inputs, objects, stop, trace, into)
        self._calls.append(_Call(get_native_id(), start, time.perf_counter_ns(), executor.program, trace))
        self._events += len(trace.spans) + 1
        return results

    def _event(self, call: _Call, category: str, name: str, start: int, end: int, arguments: Json) -> Json:
        times = {"ts": (start - self._origin) / 1e3, "dur": (end - start) / 1e3}
        thread = {"pid": os.getpid(), "tid": call.thread}
        return {"cat": category, **thread, **times, "ph": "X", "name": name, "args": arguments}

    def _call_events(self, call: _Call) -> Iterator[Json]:
        for index, start, end in call.trace.spans:
            step = call.program.steps[index]
            name, operator = step["nodes"][0] if step["nodes"] else (step["kernel"], step["kernel"])
            arguments = {
                "op_name": operator,
                "provider": _provider(call.program, step),
                "step": index,
                "nodes": [node for node, _ in step["nodes"]],
                "kernel": step["kernel"],
                "flops": call.trace.registers[step["flops"]],
                "live_bytes": call.trace.registers[step["live_bytes"]],
                "host": step["host"],
                "slow": step["slow"],
            }
            if "when" in step:
                arguments["alternative"] = ", and ".join(step["when"])
            yield self._event(call, "Node", f"{name}_kernel_time", start, end, arguments)
        yield self._event(call, "Session", "model_run", call.start, call.end, {})

    def write(self) -> str:
        """Returns the file's path, which no other profile has."""
        lines = ",\n".join(json.dumps(event) for call in self._calls for event in self._call_events(call))
        path = f"{self._prefix}_{os.urandom(3).hex()}.json"
        try:
            with open(path, "x") as file:
                file.write(f"[\n{lines}\n]\n")
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}. Change profile_file_prefix") from error
        return path
