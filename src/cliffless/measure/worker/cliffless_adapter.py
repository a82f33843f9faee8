"""cliffless's own engine."""

from __future__ import annotations

import importlib
import warnings
from typing import Any

from .sessions import SessionEngine, session_options

# By name, since the worker measures whichever cliffless its interpreter finds, and not the one that it came from.
cliffless = importlib.import_module("cliffless")
InferenceSession = cliffless.InferenceSession  # which is loaded on first use, and belongs to the import phase
CPU = "CPUExecutionProvider"


def load(model: str, settings: Any) -> ClifflessEngine:
    return ClifflessEngine(model, settings)


class ClifflessEngine(SessionEngine):
    def __init__(self, model: str, settings: Any) -> None:
        given = dict(settings.options)
        options = session_options(cliffless, settings)
        provider = given.pop("provider", CPU)
        if "precision" in given:
            options.precision = given.pop("precision")
        if unknown := [key for key in given if not key.startswith("provider.")]:
            known = "provider, provider.KEY, precision and env.NAME"
            raise RuntimeError(f"cannot use {', '.join(unknown)}; this engine takes only {known}")
        provider_options = {key.removeprefix("provider."): value for key, value in given.items()}
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "cliffless has no ")  # a fallback would be timed under the wrong name
            try:
                self.session = InferenceSession(model, options, [(provider, provider_options)])
            except UserWarning as warning:
                asked_for = options.precision if "bfloat16" in str(warning) else provider
                raise RuntimeError(f"{asked_for} did not start. Outside the finder, {warning}") from None

    def describe(self) -> dict[str, Any]:
        return {
            "version": cliffless.__version__,
            "provider": self.session.get_providers()[0],
            "location": cliffless.__file__,
        }

    def peak_gflops(self) -> Any:
        if self.session.get_providers()[0] != CPU:
            return 0  # one core's limit says nothing of a GPU
        try:
            peak = importlib.import_module("cliffless.cpu.peak")
        except ModuleNotFoundError:
            peak = importlib.import_module("cliffless.compiler.peak")  # where the first release has it
        return peak.measure_gflops()
