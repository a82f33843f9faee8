"""A model file as a graph of named nodes, which the finder can relate layers to and cut pieces from."""

from pathlib import Path

from cliffless.measure.sources.graph import Node, Source

__all__ = ["Node", "Source", "read"]


def read(file: Path) -> Source | None:
    """Return the graph of an ONNX or TFLite file, or None for anything else. Judging a file is the engine's job."""
    if not file.is_file():
        return None
    with file.open("rb") as content:
        start = content.read(8)
    if start[4:] == b"TFL3":
        from cliffless.measure.sources import tflite_source

        return tflite_source.read(file)
    if start[:1] == b"\x08" or file.suffix.lower() == ".onnx":
        from cliffless.measure.sources import onnx_source

        return onnx_source.read(file)
    return None
