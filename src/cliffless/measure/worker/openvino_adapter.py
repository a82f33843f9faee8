"""OpenVINO, in float32 and tuned for latency unless its options say otherwise."""

from __future__ import annotations

from typing import Any

import numpy as np
import openvino


def load(model: str, settings: Any) -> OpenvinoEngine:
    return OpenvinoEngine(model, settings)


class OpenvinoEngine:
    def __init__(self, model: str, settings: Any) -> None:
        config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", **settings.options}
        device = config.pop("device", "CPU")
        if device == "CPU":
            config.setdefault("INFERENCE_NUM_THREADS", str(settings.threads))
        if settings.profile:
            config["PERF_COUNT"] = "YES"
        core = openvino.Core()
        graph = core.read_model(model)
        settings.loaded()
        self.compiled = core.compile_model(graph, device, config)
        self.request = self.compiled.create_infer_request()
        self.totals: dict[str, tuple[int, float]] = {}
        self.original_names: dict[str, list[str]] = {}

    def describe(self) -> dict[str, str]:
        devices = self.compiled.get_property("EXECUTION_DEVICES")
        provider = devices if isinstance(devices, str) else ",".join(devices)
        return {"version": openvino.get_version(), "provider": provider, "location": openvino.__file__}

    def inputs(self) -> list[tuple[str, str, Any]]:
        def sizes(shape: Any) -> Any:
            return None if shape.rank.is_dynamic else [size.get_length() if size.is_static else None for size in shape]

        return [
            (port.any_name, np.dtype(port.element_type.to_dtype()).name, sizes(port.partial_shape))
            for port in self.compiled.inputs
        ]

    def run(self, feed: dict[str, Any]) -> Any:
        return list(self.request.infer(feed, share_inputs=True).values())

    def set_inputs(self, feed: dict[str, Any]) -> None:
        for name, array in feed.items():
            self.request.set_tensor(name, openvino.Tensor(array, shared_memory=array.ndim > 0))

    def invoke(self) -> None:
        self.request.infer(share_outputs=True)

    def get_outputs(self) -> Any:
        return [tensor.data.copy() for tensor in self.request.output_tensors]

    def layers(self) -> list[dict[str, Any]]:
        """OpenVINO reports a running mean in whole microseconds, so one call's time is the change in the total."""
        if not self.original_names:
            for node in self.compiled.get_runtime_model().get_ordered_ops():
                names = node.get_rt_info()["originalLayersNames"]
                names = names if isinstance(names, str) else names.astype(str)
                self.original_names[node.get_friendly_name()] = [name for name in names.split(",") if name]
        layers = []
        for step in self.request.profiling_info:
            if step.status == step.Status.EXECUTED:
                calls, before = self.totals.get(step.node_name, (0, 0.0))
                total = (calls + 1) * step.real_time.total_seconds() * 1e3
                self.totals[step.node_name] = calls + 1, total
                labels = {"name": step.node_name, "op": step.node_type, "kernel": step.exec_type}
                nodes = self.original_names.get(step.node_name, [])
                layers.append({**labels, "nodes": nodes, "ms": total - before, "averaged": True})
        return layers
