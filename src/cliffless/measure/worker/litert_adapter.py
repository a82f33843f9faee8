"""LiteRT's interpreter, with its default XNNPACK delegate."""

from __future__ import annotations

from typing import Any

import ai_edge_litert
import numpy as np
from ai_edge_litert import interpreter


def load(model: str, settings: Any) -> Any:
    with open(model, "rb") as file:
        if file.read(8)[4:] != b"TFL3":
            raise RuntimeError("LiteRT reads only .tflite files, and this is not one")
    if set(settings.options.items()) - {("xnnpack", "true"), ("xnnpack", "false")}:
        raise RuntimeError(f"cannot use {settings.options}; the only option is xnnpack=true|false")
    engine = LitertEngine(model, settings)
    if settings.profile:
        from .litert_profiler import Profiled

        return Profiled(engine, model, settings)
    return engine


class LitertEngine:
    def __init__(self, model: str, settings: Any) -> None:
        self.delegated = settings.options.get("xnnpack") != "false"
        kinds = interpreter.OpResolverType
        resolver = kinds.AUTO if self.delegated else kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self.interpreter = interpreter.Interpreter(
            model, num_threads=settings.threads, experimental_op_resolver_type=resolver
        )
        settings.loaded()
        self.interpreter.allocate_tensors()
        self.input_details = {detail["name"]: detail for detail in self.interpreter.get_input_details()}
        self.shapes = {name: tuple(detail["shape"]) for name, detail in self.input_details.items()}
        self.output_indexes = [detail["index"] for detail in self.interpreter.get_output_details()]

    def describe(self) -> dict[str, str]:
        version = getattr(ai_edge_litert, "__version__", "unknown")
        delegated = any(op["op_name"] == "DELEGATE" for op in self.interpreter._get_ops_details())
        return {"version": version, "provider": "XNNPACK" if delegated else "builtin", "location": interpreter.__file__}

    def inputs(self) -> list[tuple[str, str, Any]]:
        details = self.input_details.items()
        return [(name, np.dtype(each["dtype"]).name, each["shape_signature"]) for name, each in details]

    def run(self, feed: dict[str, Any]) -> Any:
        self.set_inputs(feed)
        self.invoke()
        return self.get_outputs()

    def set_inputs(self, feed: dict[str, Any]) -> None:
        resized = [name for name, array in feed.items() if array.shape != self.shapes[name]]
        for name in resized:
            self.shapes[name] = feed[name].shape
            self.interpreter.resize_tensor_input(self.input_details[name]["index"], self.shapes[name])
        if resized:
            self.interpreter.allocate_tensors()
        for name, array in feed.items():
            self.interpreter.set_tensor(self.input_details[name]["index"], array)

    def invoke(self) -> None:
        self.interpreter.invoke()

    def get_outputs(self) -> Any:
        return [self.interpreter.get_tensor(index) for index in self.output_indexes]
