"""cliffless's own engine."""

from __future__ import annotations

import importlib
import os
from typing import Any

# By name, since the worker measures whichever cliffless its interpreter finds, and not the one that it came from.
cliffless = importlib.import_module("cliffless")
InferenceSession, SessionOptions = cliffless.InferenceSession, cliffless.SessionOptions


def load(model: str, settings: Any) -> Engine:
    return Engine(model, settings)


class Engine:
    def __init__(self, model: str, settings: Any) -> None:
        options = SessionOptions()
        options.intra_op_num_threads = settings.threads
        if settings.options:
            raise RuntimeError(f"cannot use {', '.join(settings.options)}; this engine takes only env.NAME=VALUE")
        if settings.profile:
            options.enable_profiling = True
            options.profile_file_prefix = os.path.join(settings.scratch, "trace")
        self.session = InferenceSession(model, options)

    def describe(self) -> dict[str, Any]:
        return {
            "version": cliffless.__version__,
            "provider": self.session.get_providers()[0],
            "location": cliffless.__file__,
        }

    def inputs(self) -> list[tuple[str, str, Any]]:
        return [(each.name, each.type, each.shape) for each in self.session.get_inputs()]

    def run(self, feed: dict[str, Any]) -> Any:
        return self.session.run(None, feed)

    def set_inputs(self, feed: dict[str, Any]) -> None:
        self.binding = self.session.io_binding()
        for name, array in feed.items():
            self.binding.bind_cpu_input(name, array)
        for output in self.session.get_outputs():
            self.binding.bind_output(output.name)

    def invoke(self) -> None:
        self.session.run_with_iobinding(self.binding)

    def get_outputs(self) -> Any:
        return self.binding.copy_outputs_to_cpu()

    def trace(self) -> Any:
        return self.session.end_profiling()

    def peak_gflops(self) -> Any:
        return importlib.import_module("cliffless.compiler.peak").measure_gflops()
