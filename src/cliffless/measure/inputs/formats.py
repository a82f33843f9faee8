"""Tells a model's format, and imports its reader only then, since the readers are slow to import."""

from pathlib import Path

from cliffless.measure.inputs.graph import ModelGraph


def read_graph(file: Path) -> ModelGraph | None:
    """Return the graph of an ONNX or TFLite file, or None for anything else. Judging a file is the engine's job."""
    if not file.is_file():
        return None
    with file.open("rb") as content:
        start = content.read(8)
    if start[4:] == b"TFL3":
        from cliffless.measure.inputs import tflite_graph

        return tflite_graph.read(file)
    if start[:1] == b"\x08" or file.suffix.lower() == ".onnx":
        from cliffless.measure.inputs import onnx_graph

        return onnx_graph.read(file)
    return None
