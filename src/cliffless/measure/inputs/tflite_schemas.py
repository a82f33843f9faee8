"""The generated classes that read and write TFLite and Circle files whole. Each comes from an optional package."""

import importlib
from types import SimpleNamespace
from typing import Any

from cliffless.formats.identifiers import CIRCLE


def generated_schema(identifier: bytes) -> Any:
    """Return an object with `ModelT` and `TensorType`, or raise ImportError."""
    if identifier != CIRCLE:
        return importlib.import_module("ai_edge_litert.schema_py_generated")
    circle = importlib.import_module("circle_schema").circle
    return SimpleNamespace(ModelT=circle.Model.ModelT, TensorType=circle.TensorType.TensorType)
