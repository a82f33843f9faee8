"""onert, the runtime of Samsung's ONE."""

from __future__ import annotations

import ctypes
import importlib.metadata
import json
import os
import re
import time
from typing import Any

import numpy as np
import onert
from onert.native.libnnfw_api_pybind import prepare_config

from .traces import layer_event, write_trace

_CONTROL_FLOW = {"If": "If", "While": "Loop"}  # as the trace's reader knows them
_PADDING_CALLS = 20  # even a model of one operator then fills the stream's buffer
_MOST_PADDING_US = 10e6


def load(model: str, settings: Any) -> OnertEngine:
    if set(settings.options) - {"backend"}:
        raise RuntimeError(f"cannot use {', '.join(settings.options)}; the only option is backend=NAME[+NAME]")
    if not os.path.isdir(model) and not model.endswith((".tflite", ".circle")):
        raise RuntimeError("onert reads only packages, and files whose names end in .tflite or .circle")
    os.environ["NUM_THREADS"] = str(settings.threads)
    os.environ["TRACING_MODE"] = str(int(settings.profile))
    os.environ["WORKSPACE_DIR"] = settings.scratch
    return OnertEngine(model, settings)


def _require_backend(name: str) -> None:
    """onert passes over a back end that it cannot load, without a word."""
    library = f"libbackend_{name}.so"
    if not os.path.exists(os.path.join(os.path.dirname(onert.__file__), "native", "nnfw", "backend", library)):
        try:
            ctypes.CDLL(library)
        except OSError as error:
            raise RuntimeError(f"this onert has no back end {name!r}: {error}") from None


class OnertEngine:
    def __init__(self, model: str, settings: Any) -> None:
        self.model = model
        self.settings = settings
        self.backends = re.split("[+;]", settings.options.get("backend", "cpu"))
        for name in self.backends:
            _require_backend(name)
        self.call_starts_us: list[float] = []
        self.layers_so_far: list[dict[str, Any]] = []
        self._open()

    def _open(self) -> None:
        """A model with free axes is prepared in its first call, at that size, as onert's own `infer` does."""
        self.session = onert.infer.session(self.model, ";".join(self.backends)).session
        self.settings.loaded()
        self.declared = [self.session.input_tensorinfo(index) for index in range(self.session.input_size())]
        self.shapes = [tuple(each.dims) for each in self.declared]
        self.opened_us = _now_us()
        self.is_prepared = False
        if all(size >= 0 for shape in self.shapes for size in shape):
            self._prepare()

    def _prepare(self) -> None:
        self.session.set_prepare_config(prepare_config.ENABLE_INTERNAL_OUTPUT_ALLOC)
        self.session.prepare()
        self.is_prepared = True

    def describe(self) -> dict[str, str]:
        versions = [each.version for each in importlib.metadata.distributions(name="onert")]
        version = versions[0] if versions else "unknown"  # a build that is only on PYTHONPATH has none
        return {"version": version, "provider": "+".join(self.backends), "location": onert.__file__}

    def inputs(self) -> list[tuple[str, str, Any]]:
        return [(f"input{index}", np.dtype(each.dtype).name, each.dims) for index, each in enumerate(self.declared)]

    def run(self, feed: dict[str, Any]) -> Any:
        if self.session is None:
            self._open()
        if self.settings.profile:
            self.call_starts_us.append(_now_us())
        self.set_inputs(feed)
        self.invoke()
        return self.get_outputs()

    def set_inputs(self, feed: dict[str, Any]) -> None:
        """onert knows no names, and a feed is in the model's order."""
        for index, array in enumerate(feed.values()):
            if array.shape != self.shapes[index]:
                described = self.session.input_tensorinfo(index)
                described.dims = list(array.shape)
                self.session.set_input_tensorinfo(index, described)
                self.shapes[index] = array.shape
        if not self.is_prepared:
            self._prepare()
        for index, array in enumerate(feed.values()):
            self.session.set_input(index, array)

    def invoke(self) -> None:
        self.session.run()

    def get_outputs(self) -> Any:
        """Copies, since the next call writes to the same memory."""
        return [np.array(self.session.get_output(index)) for index in range(self.session.output_size())]

    def trace(self) -> str:
        """onert writes its trace when the session closes, but keeps the last few kilobytes until the process ends.

        So some further calls push the ones that count into the file.
        """
        end_us = _now_us()
        for _ in range(_PADDING_CALLS):
            self.invoke()
            if _now_us() - end_us > _MOST_PADDING_US:
                break
        self.session = None
        with open(os.path.join(self.settings.scratch, "trace.chrome.json"), encoding="utf-8") as file:
            events = [json.loads(line[:-2]) for line in file if line.endswith("},\n")]
        if not any(int(event["ts"]) > end_us for event in events):
            raise RuntimeError("onert has not written all of its trace")
        self.layers_so_far += _layers([event for event in events if self.opened_us <= int(event["ts"]) <= end_us])
        return write_trace(self.settings.scratch, self.call_starts_us, self.layers_so_far)


def _now_us() -> int:
    """The clock of onert's trace."""
    return time.monotonic_ns() // 1000


def _layers(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Pair each operation's beginning with its end. It is called "@3 Conv2D", by its position in its subgraph."""
    begun = {}
    layers = []
    for event in events:
        match = re.match(r"@(\d+) (\w+)", event.get("name", ""))
        if not match:
            continue
        key = event["name"], event["tid"]
        if event["ph"] == "B":
            begun[key] = int(event["ts"])
            continue
        position, op = match.groups()
        subgraph = event["args"]["subgraph"]
        is_main = subgraph == "0"
        name = f"{op}_{position}" if is_main else f"{op}_{position} in subgraph {subgraph}"
        backend = event["tid"].rpartition(", ")[2]
        details = {"op_name": _CONTROL_FLOW.get(op, op), "kernel": f"{backend} {op}", "nodes": [position] * is_main}
        layers.append(layer_event(name, begun[key], int(event["ts"]) - begun[key], **details))
    return layers
