"""Writes the model that `SessionOptions.optimized_model_filepath` asks for."""

from __future__ import annotations

import os
import uuid
import warnings
from collections.abc import Iterable
from pathlib import Path

from cliffless.errors import InputError
from cliffless.formats.identifiers import is_for_tflite_reader, is_ort_format
from cliffless.formats.onnx.writer import DataFile, serialise
from cliffless.formats.request import ModelEdits, Request
from cliffless.session.options import GraphOptimizationLevel, SessionOptions
from cliffless.session.source import Source

_DATA_FILE = "session.optimized_model_external_initializers_file_name"
_LEAST_BYTES = "session.optimized_model_external_initializers_min_size_in_bytes"
_FORMAT = "session.save_model_format"


def save_model(source: Source, options: SessionOptions) -> None:
    path = Path(os.fsdecode(options.optimized_model_filepath))
    if obstacle := _obstacle(source, options, path):
        warnings.warn(f"optimized_model_filepath: {path} is not written, since {obstacle}", stacklevel=4)
        return
    data_file = _data_file(options, path)
    request = Request(
        path=Path(source.path) if source.path else None,
        data_folder=Path(source.data_folder) if source.data_folder else None,
        edits=ModelEdits(*source.read_edits()),
    )
    simplified = options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
    model, pieces = serialise(source.read(), request, data_file, simplified=simplified)
    if pieces:
        _replace_file(path.parent / data_file.name, pieces)
    _replace_file(path, [model])


def _obstacle(source: Source, options: SessionOptions, path: Path) -> str | None:
    if source.is_compiled or is_for_tflite_reader(data := source.read()) or is_ort_format(data):
        return f"{source.name} is not an ONNX model"
    if options._entries.get(_FORMAT, path.suffix[1:]).lower() == "ort":
        return "only ONNX Runtime writes its .ort format"
    if source.path and path.exists() and path.samefile(source.path):
        return "it is the model itself"
    return None


def _data_file(options: SessionOptions, path: Path) -> DataFile:
    name = options._entries.get(_DATA_FILE, "")
    least_bytes = str(options._entries.get(_LEAST_BYTES, 1024))
    if not least_bytes.isdecimal():
        raise InputError(f"{_LEAST_BYTES} must be a number of bytes, got {least_bytes!r}")
    if os.path.isabs(name) or ".." in Path(name).parts or Path(name) == Path(path.name):
        raise InputError(f"{_DATA_FILE} must name another file in the folder of {path}, got {name!r}")
    return DataFile(name or f"{path.name}.data", int(least_bytes), is_wanted=bool(name))


def _replace_file(path: Path, pieces: Iterable[bytes]) -> None:
    """Other processes may be reading the file, or writing the same one, so it appears whole."""
    unfinished = path.parent / f".{uuid.uuid4().hex}.part"
    try:
        with unfinished.open("wb") as file:
            file.writelines(pieces)
        unfinished.replace(path)
    except OSError as error:
        raise InputError(f"optimized_model_filepath: cannot write {path}: {error.strerror}") from error
    finally:
        if unfinished.exists():
            unfinished.unlink()
