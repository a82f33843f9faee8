"""Writes a model back as ONNX, with its edits, so that it needs none of the files that it came from."""

from __future__ import annotations

from typing import NamedTuple

from cliffless.errors import ModelError
from cliffless.formats.onnx import messages
from cliffless.formats.onnx.editing import all_tensors, is_external, store_inside
from cliffless.formats.onnx.external import ExternalData
from cliffless.formats.onnx.kinds import text
from cliffless.formats.onnx.reader import parse
from cliffless.formats.onnx.simplifying import simplify
from cliffless.formats.onnx.tensors import stored_length
from cliffless.formats.request import Request

_MOST_BYTES_INSIDE = 2**31 - 2**26  # protobuf's limit, less room for the graph


class DataFile(NamedTuple):
    """A file beside the model, for the tensors of at least `least_bytes`. Unless wanted, it is a last resort."""

    name: str
    least_bytes: int
    is_wanted: bool


def serialise(data: bytes, request: Request, data_file: DataFile, *, simplified: bool) -> tuple[bytes, list[bytes]]:
    """The model, and the pieces of its data file, if it has one."""
    name = request.path or "the model"
    proto = parse(data, request)
    tensors = list(all_tensors(proto))
    external = ExternalData(request.path, tensors, request.data_folder)
    for tensor in filter(is_external, tensors):
        try:
            store_inside(tensor, external.read(tensor, stored_length(tensor)).tobytes())
        except ValueError as error:
            raise ModelError(f"{name}: tensor {text(tensor.name)!r}: {error}") from error
    if simplified:
        try:
            simplify(proto)
        except (ValueError, TypeError, LookupError) as error:  # the reader skips nodes that no output needs
            raise ModelError(f"{name} cannot be written: a node is malformed ({error})") from error
    raw = [tensor for tensor in all_tensors(proto) if tensor.HasField("raw_data")]
    pieces = []
    if data_file.is_wanted or sum(map(stored_length, raw)) > _MOST_BYTES_INSIDE:
        pieces = _move_outside([tensor for tensor in raw if stored_length(tensor) >= data_file.least_bytes], data_file)
    return proto.SerializeToString(), pieces


def _move_outside(tensors: list[messages.TensorProto], data_file: DataFile) -> list[bytes]:
    pieces = []
    offset = 0
    for tensor in tensors:
        piece = tensor.raw_data
        tensor.ClearField("raw_data")
        tensor.data_location = messages.TensorProto.EXTERNAL
        for key, value in ("location", data_file.name), ("offset", offset), ("length", len(piece)):
            tensor.external_data.add(key=key, value=str(value))
        pieces.append(piece)
        offset += len(piece)
    return pieces
