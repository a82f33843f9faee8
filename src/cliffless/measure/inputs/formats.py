"""Tells a model's format, and imports its reader only then, since the readers are slow to import."""

from pathlib import Path

from cliffless.measure.inputs.graph import ModelGraph
from cliffless.measure.inputs.specs import InputSpec


def read_graph(file: Path) -> ModelGraph | None:
    """Return the graph of an ONNX or TFLite file, or None for anything else. Judging a file is the engine's job."""
    kind = format_of(file)
    if kind == "tflite":
        from cliffless.measure.inputs import tflite_graph

        return tflite_graph.read(file)
    if kind == "onnx":
        from cliffless.measure.inputs import onnx_graph

        return onnx_graph.read(file)
    return None


def read_inputs(file: Path) -> list[InputSpec] | None:
    """Return a model's inputs without compiling it, or None if only an engine can tell them."""
    kind = format_of(file)
    if kind == "tflite":
        from cliffless.measure.inputs import tflite_inputs

        return tflite_inputs.read(file)
    if kind == "onnx":
        from cliffless.measure.inputs import onnx_inputs

        return onnx_inputs.read(file)
    return None


def format_of(file: Path) -> str | None:
    if not file.is_file():
        return None
    with file.open("rb") as content:
        start = content.read(8)
    if start[4:] == b"TFL3":
        return "tflite"
    return "onnx" if start[:1] == b"\x08" or file.suffix.lower() == ".onnx" else None
