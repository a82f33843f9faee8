"""Tells a model's format, and imports its reader only then, since the readers are slow to import."""

from pathlib import Path

from cliffless.formats.identifiers import is_flatbuffer, is_package_folder, is_zipped_package
from cliffless.measure.inputs.graph import ModelGraph
from cliffless.measure.inputs.specs import InputSpec

READABLE = "an ONNX file, or a TFLite file and ai-edge-litert, or a Circle file and circle-schema"


def read_graph(file: Path) -> ModelGraph | None:
    """Return the graph of a model that is `READABLE`, or else None. Judging a file is the engine's job."""
    kind = format_of(file)
    if kind in ("tflite", "package"):
        from cliffless.measure.inputs import tflite_graph

        return tflite_graph.read(file)
    if kind == "onnx":
        from cliffless.measure.inputs import onnx_graph

        return onnx_graph.read(file)
    return None


def read_inputs(file: Path) -> list[InputSpec] | None:
    """Return a model's inputs without compiling it, or None if only an engine can tell them."""
    kind = format_of(file)
    if kind in ("tflite", "package"):
        from cliffless.measure.inputs import tflite_inputs

        return tflite_inputs.read(file)
    if kind == "onnx":
        from cliffless.measure.inputs import onnx_inputs

        return onnx_inputs.read(file)
    return None


def format_of(file: Path) -> str | None:
    """Return "onnx", "tflite" (which takes in Circle), "package" (of Samsung's ONE) or None."""
    if not file.is_file():
        return "package" if is_package_folder(file) else None
    with file.open("rb") as content:
        start = content.read(8)
    if is_flatbuffer(start):
        return "tflite"
    if start.startswith(b"PK") and is_zipped_package(file.read_bytes()):
        return "package"
    return "onnx" if start[:1] == b"\x08" or file.suffix.lower() == ".onnx" else None
