"""LiteRT's own profiler. Its Python package leaves it out, so this calls the C library that the package ships."""

from __future__ import annotations

import ctypes
import glob
import os
import time
from typing import Any

import ai_edge_litert

_TESTED_RELEASES = ("2.4.",)  # the C interface changes between releases, and a wrong guess would misread memory
_CPU_ACCELERATOR = 1
_LOCK_FOR_WRITING = 1
_TENSOR_TYPE_BYTES = 256
_LAYOUT_OFFSET = 4
_LAYOUT_BYTES = 68
# The kinds of event.
_SPAN = 1
_OPERATOR = 2
_DELEGATED_OPERATORS = (4, 8)
_Size = ctypes.c_size_t


class _Event(ctypes.Structure):
    _fields_ = (
        ("tag", ctypes.c_char_p),
        ("kind", ctypes.c_uint32),
        ("start_us", ctypes.c_uint64),
        ("elapsed_us", ctypes.c_uint64),
        ("memory", ctypes.c_uint64 * 6),
        ("index", ctypes.c_uint64),
        ("subgraph", ctypes.c_uint64),
        ("origin", ctypes.c_uint32),
    )


class Profiled:
    """Runs the model with profiling on. `plain` is the same model in the interpreter, which knows its inputs."""

    def __init__(self, plain: Any, model: str, settings: Any) -> None:
        version = getattr(ai_edge_litert, "__version__", "unknown")
        found = glob.glob(os.path.join(glob.escape(os.path.dirname(ai_edge_litert.__file__)), "libLiteRt.*"))
        if not found or not version.startswith(_TESTED_RELEASES) or not plain.delegated or os.name == "nt":
            raise RuntimeError("LiteRT's profiler needs release 2.4 with XNNPACK, on Linux or macOS")
        self.describe = plain.describe
        self.inputs = plain.inputs
        self._library = ctypes.CDLL(found[0])
        self._environment = self._get("CreateEnvironment", 0, None)
        graph = self._get("CreateModelFromFile", self._environment, os.fsencode(model))
        self._signature = self._get("GetModelSignature", graph, _Size(0))
        options = self._options(settings.threads)
        self._compiled = self._get("CreateCompiledModel", self._environment, graph, options)
        self._profiler = self._get("CompiledModelGetProfiler", self._compiled)
        self._names = self._input_names(plain)
        self._shapes = dict(plain.shapes)
        self._inputs = self._buffers("Input")
        self._outputs = self._buffers("Output")

    def run(self, feed: dict[str, Any]) -> None:
        if any(array.shape != self._shapes[name] for name, array in feed.items()):
            self._resize(feed)
        start = time.perf_counter()
        for name, handle in zip(self._names, self._inputs):
            buffer = ctypes.c_void_p(handle)
            address = ctypes.c_void_p()
            self._call("LockTensorBuffer", buffer, ctypes.byref(address), _LOCK_FOR_WRITING)
            room = self._get("GetTensorBufferSize", buffer).value or 0
            ctypes.memmove(address, feed[name].ctypes.data, min(feed[name].nbytes, room))
            self._call("UnlockTensorBuffer", buffer)
        self._call("ResetProfiler", self._profiler)
        self._call("StartProfiler", self._profiler)
        buffers = _Size(len(self._inputs)), self._inputs, _Size(len(self._outputs)), self._outputs
        self._call("RunCompiledModel", self._compiled, _Size(0), *buffers)
        self._wall_ms = (time.perf_counter() - start) * 1e3

    def layers(self) -> list[dict[str, Any]]:
        count = self._get("GetNumProfilerEvents", self._profiler).value or 0
        events = (_Event * count)()
        self._call("GetProfilerEvents", self._profiler, count, events)
        layers = []
        for event in events:
            if event.kind in _DELEGATED_OPERATORS or (event.kind == _OPERATOR and event.subgraph == 0):
                tag = event.tag.decode(errors="replace")
                op = tag.partition(" (")[0]
                # An operator of the interpreter has its index in the model. XNNPACK counts its own steps.
                name = f"{op}_{event.index}" if event.kind == _OPERATOR else f"{op} {event.index}"
                layers.append({"name": name, "op": op, "kernel": tag, "ms": event.elapsed_us / 1e3})
        # What surrounds the interpreter's own span is the cost of profiling this way, which a timed call never pays.
        spans = [event.elapsed_us / 1e3 for event in events if event.kind == _SPAN and event.tag == b"Invoke"]
        return [*layers, {"profiler_ms": self._wall_ms - max(spans, default=self._wall_ms)}]

    def _options(self, threads: int) -> ctypes.c_void_p:
        options = self._get("CreateOptions")
        self._call("SetOptionsHardwareAccelerators", options, _CPU_ACCELERATOR)
        # LiteRT keeps these pointers.
        self._texts = {b"runtime_options_string": b"enable_profiling = true\n"}
        self._texts[b"xnnpack"] = b"num_threads = %d\n" % threads
        self._keep = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
        for name, text in self._texts.items():
            self._call("AddOpaqueOptions", options, self._get("CreateOpaqueOptions", name, text, self._keep))
        return options

    def _input_names(self, plain: Any) -> list[str]:
        """Return the tensors' names in the order of the signature, which may call them something else."""
        signatures = plain.interpreter._get_full_signature_list()
        aliases = next(iter(signatures.values()))["inputs"] if signatures else {}
        tensors = {detail["index"]: name for name, detail in plain.input_details.items()}
        names = []
        for index in range(self._count("Input")):
            name = ctypes.string_at(self._get("GetSignatureInputName", self._signature, _Size(index))).decode()
            names.append(tensors[aliases[name]] if name in aliases else name)
        return names

    def _resize(self, feed: dict[str, Any]) -> None:
        for index, name in enumerate(self._names):
            shape = self._shapes[name] = feed[name].shape
            sizes = (ctypes.c_int * len(shape))(*shape)
            self._call(
                "CompiledModelResizeInputTensorNonStrict",
                self._compiled,
                _Size(0),
                _Size(index),
                sizes,
                _Size(len(shape)),
            )
        for buffer in (*self._inputs, *self._outputs):
            self._library.LiteRtDestroyTensorBuffer(ctypes.c_void_p(buffer))
        self._inputs = self._buffers("Input")
        self._outputs = self._buffers("Output")

    def _buffers(self, kind: str) -> Any:
        buffers = (ctypes.c_void_p * self._count(kind))()
        for index in range(len(buffers)):
            place = self._compiled, _Size(0), _Size(index)
            tensor = self._get(f"GetSignature{kind}TensorByIndex", self._signature, _Size(index))
            described = ctypes.create_string_buffer(_TENSOR_TYPE_BYTES)
            self._call("GetRankedTensorType", tensor, described)
            if kind == "Input":
                self._call("GetCompiledModelInputTensorLayout", *place, ctypes.byref(described, _LAYOUT_OFFSET))
            else:
                layouts = (ctypes.c_char * _LAYOUT_BYTES * len(buffers))()
                self._call(
                    "GetCompiledModelOutputTensorLayouts", self._compiled, _Size(0), _Size(len(buffers)), layouts, True
                )
                ctypes.memmove(ctypes.byref(described, _LAYOUT_OFFSET), layouts[index], _LAYOUT_BYTES)
            needs = self._get(f"GetCompiledModel{kind}BufferRequirements", *place)
            buffers[index] = self._get("CreateManagedTensorBufferFromRequirements", self._environment, described, needs)
        return buffers

    def _count(self, kind: str) -> int:
        return self._get(f"GetNumSignature{kind}s", self._signature).value or 0

    def _get(self, name: str, *arguments: Any) -> ctypes.c_void_p:
        """Call a function whose last parameter receives its result."""
        result = ctypes.c_void_p()
        self._call(name, *arguments, ctypes.byref(result))
        return result

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, "LiteRt" + name)(*arguments):
            raise RuntimeError(f"LiteRt{name} returned the status {status}")
