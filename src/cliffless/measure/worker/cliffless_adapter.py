"""cliffless's own engine."""

from __future__ import annotations

import importlib
from typing import Any

from .sessions import SessionEngine, session_options

# By name, since the worker measures whichever cliffless its interpreter finds, and not the one that it came from.
cliffless = importlib.import_module("cliffless")
InferenceSession = cliffless.InferenceSession  # which is loaded on first use, and belongs to the import phase


def load(model: str, settings: Any) -> ClifflessEngine:
    return ClifflessEngine(model, settings)


class ClifflessEngine(SessionEngine):
    def __init__(self, model: str, settings: Any) -> None:
        if settings.options:
            raise RuntimeError(f"cannot use {', '.join(settings.options)}; this engine takes only env.NAME=VALUE")
        self.session = InferenceSession(model, session_options(cliffless, settings))

    def describe(self) -> dict[str, Any]:
        return {
            "version": cliffless.__version__,
            "provider": self.session.get_providers()[0],
            "location": cliffless.__file__,
        }

    def peak_gflops(self) -> Any:
        try:
            peak = importlib.import_module("cliffless.cpu.peak")
        except ModuleNotFoundError:
            peak = importlib.import_module("cliffless.compiler.peak")  # where the first release has it
        return peak.measure_gflops()
