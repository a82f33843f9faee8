"""The files beside a model that hold its tensors."""

from __future__ import annotations

import bisect
import hashlib
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np

from cliffless.formats.onnx import messages
from cliffless.formats.onnx.kinds import text
from cliffless.graph.formula import Array

_LEAST_PIECE_BYTES = 2**16


class _Content:
    """A file's bytes, in pieces that start where tensors do, so that a tensor's memory is freed with the tensor."""

    def __init__(self, path: Path, offsets: Iterable[int]):
        with path.open("rb") as file:
            before = os.fstat(file.fileno())
            self.size = before.st_size
            self._starts = [0]
            for offset in sorted(offsets):
                if self._starts[-1] + _LEAST_PIECE_BYTES <= offset < self.size:
                    self._starts.append(offset)
            ends = [*self._starts[1:], self.size]
            self._pieces = [np.fromfile(file, np.uint8, end - start) for start, end in zip(self._starts, ends)]
            after = os.fstat(file.fileno())
        if (sum(map(len, self._pieces)), before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
            raise ValueError(f"its external data file {path.name!r} changed while it was read: open the model again")
        digest = hashlib.sha256()
        for piece in self._pieces:
            piece.flags.writeable = False
            digest.update(piece.data)
        self.digest = digest.hexdigest()

    def at(self, offset: int, length: int) -> Array:
        """A copy only where another tensor starts within this one."""
        first = bisect.bisect_right(self._starts, offset) - 1
        last = max(bisect.bisect_left(self._starts, offset + length), first + 1)
        data = self._pieces[first] if last == first + 1 else np.concatenate(self._pieces[first:last])
        return data[offset - self._starts[first] :][:length]


class ExternalData:
    """Reads each file once, into memory, so that its digest describes exactly the bytes that are compiled.

    A mapping would follow a file that is rewritten meanwhile, and would kill the process if the file got shorter.
    """

    def __init__(self, model_path: Path | None, stored: Iterable[messages.TensorProto], folder: Path | None = None):
        """The files lie in `folder`, or else beside the model."""
        self._model_path = model_path
        self._folder = folder or (model_path.parent if model_path else None)
        self._contents: dict[str, _Content] = {}
        self._offsets: dict[str, list[int]] = defaultdict(list)
        for entries in filter(None, map(_entries, stored)):
            with suppress(ValueError):  # reading that tensor reports it
                self._offsets[_normalised(entries.get("location", ""))].append(int(entries.get("offset") or 0))
        self.digests: dict[str, str] = {}  # SHA-256, by the path from the model's folder

    def read(self, tensor: messages.TensorProto, length: int) -> Array:
        name, offset = extent_of(tensor, length)
        if name not in self._contents:
            try:
                content = _Content(self._find(name), self._offsets[name])
            except (OSError, RuntimeError, MemoryError) as error:  # a loop of links is a RuntimeError
                raise ValueError(f"cannot read its external data in {name!r}: {error}") from error
            self._contents[name] = content
            self.digests[name] = content.digest
        data = self._contents[name]
        if not 0 <= offset <= data.size - length:
            where = f"past the end of {name!r}, which has {data.size}"
            raise ValueError(f"its {length} bytes at offset {offset} lie {where}: download that file again")
        return data.at(offset, length)

    def _find(self, name: str) -> Path:
        if self._folder is None:
            raise ValueError(f"its data is in the file {name!r}: open the model by its path, not as bytes")
        folders = [self._folder.resolve()]
        if self._model_path:  # in a model hub's cache, the model and its data are both links into one folder of blobs
            folders.append(self._model_path.resolve().parent)
        file = (self._folder / name).resolve() if _stays_in_folder(name) else None
        if file is None or not any(map(file.is_relative_to, folders)):
            raise ValueError(f"its external data {name!r} is outside the model's folder: move it there")
        if not file.is_file():
            is_beside = self._model_path and self._folder == self._model_path.parent
            place = "beside the model" if is_beside else f"in {self._folder}"
            raise ValueError(f"its external data file {name!r} is missing: put it {place}")
        return file


def extent_of(tensor: messages.TensorProto, length: int) -> tuple[str, int]:
    """The file and the offset of a tensor that must have this many bytes."""
    entries = _entries(tensor)
    if int(entries.get("length") or length) != length:
        raise ValueError(f"expected {length} bytes, but its external data has {entries['length']}")
    return _normalised(entries.get("location", "")), int(entries.get("offset") or 0)


def external_files(tensors: Iterable[messages.TensorProto]) -> list[str]:
    """The files in the model's folder that these tensors name."""
    external = (tensor for tensor in tensors if tensor.data_location == messages.TensorProto.EXTERNAL)
    names = dict.fromkeys(_normalised(_entries(tensor).get("location", "")) for tensor in external)
    return [name for name in names if _stays_in_folder(name)]


def _stays_in_folder(name: str) -> bool:
    path = PurePosixPath(name)
    return not path.is_absolute() and not Path(name).drive and ".." not in path.parts and "\0" not in name


def _entries(tensor: messages.TensorProto) -> dict[str, str]:
    return {entry.key: text(entry.value) for entry in tensor.external_data}


def _normalised(location: str) -> str:
    return str(PurePosixPath(posixpath.normpath(location.replace("\\", "/"))))
