"""Importing this package defines every operator."""

from cliffless.formats.tflite.operators import (
    control,
    detection,
    elementwise,
    indexing,
    layers,
    recurrent,
    reductions,
    searching,
    shapes,
    signals,
)

__all__ = [
    "control",
    "detection",
    "elementwise",
    "indexing",
    "layers",
    "recurrent",
    "reductions",
    "searching",
    "shapes",
    "signals",
]
