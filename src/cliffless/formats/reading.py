"""Tells what kind of file some bytes are, and hands them to the reader for that kind."""

from __future__ import annotations

from dataclasses import replace
from importlib import import_module

from cliffless.errors import ModelError, UnsupportedError
from cliffless.formats.identifiers import is_for_tflite_reader, is_ort_format
from cliffless.formats.request import NOMINAL_SAMPLES, Request
from cliffless.graph import primitives as p
from cliffless.graph.model import Model
from cliffless.graph.sizes import Size, nominal

_EXPORT = "export it to ONNX or TFLite first"
_SIGNATURES = (
    (b"version https://git-lfs", "a Git LFS pointer, not the model itself: run `git lfs pull`, or download the file"),
    (b"/annex/objects/", "a git-annex pointer, not the model itself: run `git annex get`"),
    (b"\x89HDF", f"an HDF5 file, as Keras saves: {_EXPORT}"),
    (b"GGUF", "a GGUF file: use an ONNX export of the model"),
    (b"\x1f\x8b", "a gzip archive: unpack it first"),
    (b"\x93NUMPY", "a NumPy array, not a model"),
    (b"\x89PNG", "a PNG picture, not a model"),
    (b"\xff\xd8\xff", "a JPEG picture, not a model"),
)


def read_model(data: bytes, request: Request) -> Model:
    """The model in a file of any format that we read. Errors name the file, where the request has its path."""
    is_tflite = is_for_tflite_reader(data)
    if not is_tflite and not is_ort_format(data) and (other := _other_kind(data)) is not None:
        raise ModelError(f"{request.path or 'the model'} is {other}")
    # Each reader is imported on demand: `onnx` alone takes longer to import than a small model takes to compile.
    reader = import_module("cliffless.formats.tflite" if is_tflite else "cliffless.formats.onnx.reader")
    try:
        model: Model = reader.read(data, request)
        if _windows_overreach(model):  # kernels and memory would be chosen for empty tensors
            model = reader.read(data, replace(request, nominal_length=NOMINAL_SAMPLES))
    except (ModelError, UnsupportedError) as error:
        if request.path is not None and str(request.path) not in str(error):
            error.args = (f"{request.path}: {error}",)
        raise
    return model


def _windows_overreach(model: Model) -> bool:
    """Whether some window has no room at the nominal sizes, as when a waveform was taken for a sentence."""
    windowed = [node for node in model.graph.nodes if isinstance(node.primitive, p.Convolution | p.Pool)]
    sides = [side for node in windowed for side in node.output.shape[1:-1]]
    return any(isinstance(side, Size) and nominal(side) < 1 for side in sides)


def _other_kind(data: bytes) -> str | None:
    """What the file is and what to do about it, if it is plainly no model that we read."""
    head = bytes(data[:1024])
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        return "empty: download or export it again"
    for signature, advice in _SIGNATURES:
        if head.startswith(signature):
            return advice
    if text.startswith((b"<!doctype", b"<html", b"<head", b"<body", b"<!--")):
        return "a web page, not a model: download the raw file instead of the page that shows it"
    if text.startswith(b"<?xml"):
        return "an XML document, such as a server's error or an OpenVINO model: give the ONNX or TFLite file"
    is_zip = head.startswith(b"PK\x03\x04")
    if (head[:1] == b"\x80" and head[1:2] in (b"\2", b"\3", b"\4", b"\5")) or (is_zip and b".pkl" in head):
        return "a PyTorch checkpoint or another pickle: load it in PyTorch and export it with `torch.onnx.export`"
    if is_zip:
        return f"a ZIP archive, such as a PyTorch checkpoint or a Keras model: unpack it, or {_EXPORT}"
    if head[4:10] == b'\0\0\0\0{"':
        return f"a safetensors checkpoint, which holds weights but no graph: {_EXPORT}"
    if text.startswith((b'{"', b"{\n", b"{\r")):
        return "a JSON document, such as a server's error or a configuration: give the ONNX or TFLite file"
    return None
