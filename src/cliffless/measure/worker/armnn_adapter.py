"""Arm NN, through PyArmNN."""

from __future__ import annotations

import json
import os
import re
from typing import Any

import pyarmnn

from .traces import layer_event, write_trace

_SWITCHES = {"fp16": "m_ReduceFp32ToFp16", "bf16": "m_ReduceFp32ToBf16"}
_WITHOUT_WORKLOADS = ("Input", "Output")


def load(model: str, settings: Any) -> ArmnnEngine:
    with open(model, "rb") as file:
        if file.read(8)[4:] != b"TFL3":
            raise RuntimeError("Arm NN is given only .tflite files, and this is not one")
    for key, value in settings.options.items():
        if key != "backend" and not (key in _SWITCHES and value in ("true", "false")):
            raise RuntimeError(f"cannot use {key}={value}; the options are backend=NAME[+NAME], fp16=true, bf16=true")
    return ArmnnEngine(model, settings)


def _backends(runtime: Any, options: dict[str, str]) -> list[str]:
    """Return the back ends in the order of preference. Arm NN only warns of one that it lacks."""
    present = sorted(map(str, runtime.GetDeviceSpec().GetSupportedBackends()))
    usual = "CpuAcc" if "CpuAcc" in present else "CpuRef"
    wanted = re.split("[+;]", options.get("backend", usual))
    for name in wanted:
        if name not in present:
            raise RuntimeError(f"this Arm NN has no back end {name!r}; it has {', '.join(present) or 'none'}")
    return wanted


class ArmnnEngine:
    def __init__(self, model: str, settings: Any) -> None:
        self.scratch = settings.scratch
        self.parser = pyarmnn.ITfLiteParser()
        network = self.parser.CreateNetworkFromBinaryFile(model)
        settings.loaded()
        self.runtime = pyarmnn.IRuntime(pyarmnn.CreationOptions())
        self.backends = _backends(self.runtime, settings.options)
        optimized = self._optimized(network, settings.options)
        if settings.profile:
            optimized.SerializeToDot(os.path.join(self.scratch, "graph.dot"))
        self.network_id, _ = self.runtime.LoadNetwork(optimized)
        self.runtime.GetProfiler(self.network_id).EnableProfiling(settings.profile)
        names = self.parser.GetSubgraphInputTensorNames(0)
        self.bindings = [self.parser.GetNetworkInputBindingInfo(0, name) for name in names]
        self.shapes = [tuple(described.GetShape()) for _, described in self.bindings]
        outputs = [self.parser.GetNetworkOutputBindingInfo(0, name) for name in self.output_names()]
        self.outputs = pyarmnn.make_output_tensors(outputs)

    def _optimized(self, network: Any, options: dict[str, str]) -> Any:
        switches = pyarmnn.OptimizerOptions()
        for key, attribute in _SWITCHES.items():
            setattr(switches, attribute, options.get(key) == "true")
        preferred = [pyarmnn.BackendId(name) for name in self.backends]
        return pyarmnn.Optimize(network, preferred, self.runtime.GetDeviceSpec(), switches)[0]

    def describe(self) -> dict[str, str]:
        return {"version": pyarmnn.GetVersion(), "provider": "+".join(self.backends), "location": pyarmnn.__file__}

    def output_names(self) -> list[str]:
        return list(self.parser.GetSubgraphOutputTensorNames(0))

    def run(self, feed: dict[str, Any]) -> Any:
        self.set_inputs(feed)
        self.invoke()
        return self.get_outputs()

    def set_inputs(self, feed: dict[str, Any]) -> None:
        for (name, array), shape in zip(feed.items(), self.shapes):
            if array.ndim and array.shape != shape:
                raise RuntimeError(f"Arm NN runs {name} only at the shape in the file, {list(shape)}")
        self.fed = pyarmnn.make_input_tensors(self.bindings, list(feed.values()))

    def invoke(self) -> None:
        self.runtime.EnqueueWorkload(self.network_id, self.fed, self.outputs)

    def get_outputs(self) -> Any:
        """Copies, since the next call writes to the same memory."""
        return [array.copy() for array in pyarmnn.workload_tensors_to_ndarray(self.outputs)]

    def trace(self) -> str:
        profile = json.loads(self.runtime.GetProfiler(self.network_id).as_json())
        [calls] = _events(profile["ArmNN"], "inference_measurements").values()
        [execution] = _events(calls, "Execute").values()
        workloads = _events(execution, r"\w*Workload")
        with open(os.path.join(self.scratch, "graph.dot"), encoding="utf-8", errors="replace") as file:
            positions = _operator_positions(file.read(), list(workloads))
        layers = []
        for (workload, event), position in zip(workloads.items(), positions):
            kernel = workload.partition("_")[0]
            name = f"operator {position}" if position else workload
            for start, duration in zip(_microseconds(event, " (Start)"), _microseconds(event)):
                layers.append(layer_event(name, start, duration, kernel=kernel, nodes=[position] if position else []))
        return write_trace(self.scratch, _microseconds(calls, " (Start)"), layers)


def _events(parent: dict[str, Any], pattern: str) -> dict[str, Any]:
    return {name: event for name, event in parent.items() if re.match(pattern, name)}


def _microseconds(event: dict[str, Any], which: str = "") -> list[float]:
    """Return an event's duration in each call, or with " (Start)" its beginning."""
    [measurement] = _events(event, re.escape(f"Wall clock time{which}_#")).values()
    return list(measurement["raw"])


def _operator_positions(graph: str, workloads: list[str]) -> list[str]:
    """Return the position in the model of each workload's operator, or "" where that is not certain.

    A workload has no name, but the graph lists its layers in running order, with names such as Conv2D:0:4:RELU.
    """
    layers = re.findall(r"LayerName : (.*?)\\lLayerType : (\w+)", graph)
    layers = [(name, kind) for name, kind in layers if kind not in _WITHOUT_WORKLOADS]
    positions = []
    for workload in workloads:
        stem = re.sub(r"^(Ref|Neon|Cl)|(Float|Float32|Uint8)?Workload.*", "", workload).lower()
        while layers and layers[0][1] in ("Constant", "MemCopy", "MemImport") and layers[0][1].lower() != stem:
            del layers[0]
        name, kind = layers.pop(0) if layers else ("", "")
        if not kind or not (kind.lower().startswith(stem) or stem.startswith(kind.lower())):
            return [""] * len(workloads)
        match = re.search(r":0:(\d+)", name)
        positions.append(match[1] if match else "")
    return positions
