"""A neural-network inference engine without performance cliffs.

import cliffless

session = cliffless.InferenceSession("model.onnx")
outputs = session.run(None, {"input": image})
"""

from typing import TYPE_CHECKING

from cliffless.compat.litert import Interpreter
from cliffless.compat.onnxruntime import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from cliffless.compat.stand_in import stand_in_for_onnxruntime
from cliffless.errors import CliffError, InputError, ModelError, UnsupportedError
from cliffless.runtime.host.seeding import set_seed
from cliffless.session.binding import IOBinding
from cliffless.session.inference import InferenceSession
from cliffless.session.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from cliffless.session.values import ModelMetadata, NodeArg, OrtValue
from cliffless.version import __version__

__all__ = [
    "CliffError",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InputError",
    "Interpreter",
    "ModelError",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "UnsupportedError",
    "__version__",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
    "stand_in_for_onnxruntime",
]

if not TYPE_CHECKING:  # a type checker would take this to mean that every name exists

    def __getattr__(name):
        """onnxruntime's rarer names, for programs that say `import cliffless as ort`."""
        from cliffless.compat.onnxruntime_extras import EXTRAS

        if name not in EXTRAS:
            raise AttributeError(f"module 'cliffless' has no attribute {name!r}")
        return EXTRAS[name]
