"""Importing this package defines every operator."""

from cliffless.formats.tflite.operators import (
    audio,
    circle,
    control,
    detection,
    elementwise,
    indexing,
    layers,
    random,
    recurrent,
    reductions,
    requantization,
    searching,
    shapes,
    signals,
    suppression,
)

__all__ = [
    "audio",
    "circle",
    "control",
    "detection",
    "elementwise",
    "indexing",
    "layers",
    "random",
    "recurrent",
    "reductions",
    "requantization",
    "searching",
    "shapes",
    "signals",
    "suppression",
]
