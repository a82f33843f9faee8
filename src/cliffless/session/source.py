"""Where a model comes from: a file, a package's folder, or bytes."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BufferedReader
from typing import TypeAlias

from cliffless.errors import CliffError, InputError, ModelError
from cliffless.runtime.cache import Cache
from cliffless.session.digests import digest_of
from cliffless.session.edits import Edits

ModelArgument: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview"


@contextmanager
def open_model(path: str) -> Iterator[BufferedReader]:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder; name the model file in it" if stat.S_ISDIR(status.st_mode) else "not a regular file"
            raise ModelError(f"{path} is {kind}")
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error


def file_digest(path: str, cache: Cache | None = None) -> str:
    with open_model(path) as file:
        return digest_of(file, cache)


def _content(path: str) -> bytes:
    """A package's folder is read as the zip of it, so that from here on every model is bytes."""
    if os.path.isdir(path):
        from cliffless.formats import identifiers, package  # which the warm start of a file does without

        if identifiers.is_package_folder(path):
            return package.zipped(path)
    with open_model(path) as file:
        return file.read()


def _model_digest(path: str, cache: Cache | None = None) -> str:
    return hashlib.sha256(_content(path)).hexdigest() if os.path.isdir(path) else file_digest(path, cache)


def _names_compiled(path: str) -> bool:
    """Machine code is loaded only from a file that the caller names as such, never by its content."""
    return path.lower().endswith(".cliff")


class Source:
    """A file is hashed without being kept in memory, since a cache hit needs nothing else of it."""

    def __init__(self, path: str | None, data: bytes | None = None, cache: Cache | None = None):
        self.path, self.data = path, data
        self.name = path or "the model"
        self.data_folder: str | None = None  # of the external data, if that is not beside the model
        self._pinned: dict[str, str] = {}
        self._edits = Edits.none()
        self.edits_digest = ""
        if self.is_compiled:
            self.digest = ""
        else:
            self.digest = _model_digest(self.name, cache) if data is None else hashlib.sha256(data).hexdigest()

    def __setstate__(self, state: dict[str, object]) -> None:
        """A session's pickle holds one of these, under this class's name. The first release wrote fewer fields."""
        vars(self).update({"data_folder": None, "_pinned": {}, "_edits": Edits.none(), "edits_digest": "", **state})

    @classmethod
    def of(cls, model: ModelArgument, *, keep: bool = False, cache: Cache | None = None) -> Source:
        """With `keep`, a model's file is read now, so that it may be changed or deleted afterwards."""
        if isinstance(model, bytes | bytearray | memoryview):
            return cls(None, bytes(model))
        if not isinstance(model, str | os.PathLike):
            cure = "; call its SerializeToString()" if hasattr(model, "SerializeToString") else ""
            raise InputError(f"a model must be a path or bytes, got {type(model).__name__}{cure}")
        path = os.fsdecode(model)
        if "\0" in path:
            raise InputError("a model's path cannot hold a null character; pass a model's content as bytes, not as str")
        with suppress(OSError):  # the working directory is gone, which opening a relative path will report
            path = os.path.join(os.getcwd(), path)
        if not keep or _names_compiled(path):
            return cls(path, cache=cache)
        return cls(path, _content(path))

    @property
    def is_compiled(self) -> bool:
        return self.path is not None and _names_compiled(self.path)

    def read(self) -> bytes:
        """The bytes that `digest` stands for."""
        data = self.read_unchecked()
        self.require_unchanged(data)
        return data

    def read_unchecked(self) -> bytes:
        """For a caller that has other work to do while `require_unchanged` runs."""
        return _content(self.name) if self.data is None else self.data

    def require_unchanged(self, data: bytes) -> None:
        if data is not self.data and hashlib.sha256(data).hexdigest() != self.digest:
            raise ModelError(f"{self.name} changed after it was opened; open it again")

    def edit(self, edits: Edits) -> None:
        if edits.has_weights and self.is_compiled:
            raise InputError(f"initializers cannot be added to {self.name}, which is compiled; open its source")
        self._edits = edits
        self.edits_digest = edits.digest()

    def read_edits(self) -> Edits:
        """The edits that `edits_digest` stands for."""
        if self._edits.digest() != self.edits_digest:
            raise InputError("an initializer in the SessionOptions changed after the session was made; make a new one")
        return self._edits

    def forget_if_on_disk(self) -> None:
        """Drops the bytes if the file still has them."""
        with suppress(CliffError):
            if self.path is not None and self.data is not None and _model_digest(self.path) == self.digest:
                self.data = None

    @property
    def _external_folder(self) -> str | None:
        return self.data_folder or (os.path.dirname(self.path) if self.path else None)

    def external_digests(self, files: list[str], cache: Cache) -> dict[str, str] | None:
        """The digests of external files, pinned or else as they are now. None if one cannot be read."""
        if (folder := self._external_folder) is None:
            return None
        try:
            return {file: self._pinned.get(file) or file_digest(os.path.join(folder, file), cache) for file in files}
        except ModelError:
            return None

    def remember_digests(self, files: Iterable[str], cache: Cache) -> None:
        """Spares the next start the reading of the model and of these external files."""
        if (folder := self._external_folder) is None or not cache.enabled:
            return
        with suppress(ModelError):
            for path in filter(None, [self.path, *(os.path.join(folder, file) for file in files)]):
                file_digest(path, cache)

    def pin(self, digests: Mapping[str, str]) -> None:
        """Holds the model to these contents of its external files, so that all its programs have the same weights."""
        for file, digest in digests.items():
            if self._pinned.setdefault(file, digest) != digest:
                raise ModelError(f"{self.name}: its external data {file!r} changed after it was opened; open it again")
