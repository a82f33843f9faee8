"""ONNX Runtime, in any release and with any provider."""

from __future__ import annotations

import contextlib
import os
from typing import Any

import onnxruntime

from .sessions import SessionEngine, session_options

LEVELS = {"none": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}
SWITCHES = ("enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse")


def load(model: str, settings: Any) -> OnnxRuntimeEngine:
    onnxruntime.disable_telemetry_events()
    return OnnxRuntimeEngine(model, settings)


class OnnxRuntimeEngine(SessionEngine):
    def __init__(self, model: str, settings: Any) -> None:
        wanted = settings.options.get("provider", "CPUExecutionProvider")
        available = onnxruntime.get_available_providers()
        if wanted not in available:
            raise RuntimeError(f"this build has no {wanted}; it has {', '.join(available)}")
        options, provider_options = configure(settings)
        # The fused graph says which of the model's tensors each layer writes. Providers that compile cannot save it.
        can_save = wanted in ("CPUExecutionProvider", "CUDAExecutionProvider") and os.path.getsize(model) < 2**29
        if settings.profile and can_save:
            options.optimized_model_filepath = os.path.join(settings.scratch, "optimized.onnx")
            options.log_severity_level = 3
        mark_preparation(settings.loaded)
        self.session = onnxruntime.InferenceSession(model, options, providers=[(wanted, provider_options)])
        self.session.disable_fallback()
        self.provider = self.session.get_providers()[0]
        if self.provider != wanted:
            raise RuntimeError(f"{wanted} did not start, and the session fell back to {self.provider}")

    def describe(self) -> dict[str, str]:
        return {"version": onnxruntime.__version__, "provider": self.provider, "location": onnxruntime.__file__}


def configure(settings: Any) -> tuple[Any, dict[str, str]]:
    options = session_options(onnxruntime, settings)
    provider_options = {}
    for key, value in settings.options.items():
        group, _, name = key.partition(".")
        if group == "provider":
            if name:
                provider_options[name] = value
        elif group == "config":
            options.add_session_config_entry(name, value)
        elif key == "optimization" and value in LEVELS:
            options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, "ORT_" + LEVELS[value])
        elif key in SWITCHES and value.lower() in ("true", "false", "1", "0"):
            setattr(options, key, value.lower() in ("true", "1"))
        else:
            known = f"provider, provider.KEY, config.KEY, optimization={'|'.join(LEVELS)}"
            switches = ", ".join(SWITCHES)
            raise RuntimeError(f"cannot use {key}={value}. Options are {known}, and true or false for {switches}")
    return options, provider_options


def mark_preparation(loaded: Any) -> None:
    """One constructor both reads the file and prepares the graph. Call `loaded` between the two."""
    with contextlib.suppress(AttributeError, KeyError):
        native = onnxruntime.capi._pybind_state.InferenceSession
        original = vars(native)["initialize_session"]

        def marked(session: Any, *arguments: Any) -> Any:
            loaded()
            native.initialize_session = original
            return session.initialize_session(*arguments)

        native.initialize_session = marked
