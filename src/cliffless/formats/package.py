"""A package of Samsung's ONE: a folder or a zip of models, with a manifest that lists and connects them."""

from __future__ import annotations

import io
import json
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from cliffless.errors import ModelError, UnsupportedError
from cliffless.formats.identifiers import MANIFEST

MOST_MODELS = 256
MOST_MANIFEST_BYTES = 2**20
# Trained weights deflate to a half or so, and pruned ones to a tenth. A zip bomb gives a thousand times its size.
UNPACKED_ALLOWANCE, UNPACKED_PER_BYTE = 2**28, 32
_READABLE_TYPES = ("circle", "tflite")
_ENCRYPTED = 1  # a bit of a zip member's flags


class Package(NamedTuple):
    manifest: dict[str, Any]
    models: list[tuple[str, bytes]]
    """Each one's name and content, in the manifest's order."""


def read_zip(data: bytes) -> Package:
    with _opened(data) as (archive, members):

        def content(name: str) -> bytes:
            if name not in members:
                raise ModelError(f"its manifest lists {name!r}, which is not in the package")
            with archive.open(members[name]) as file:
                return file.read(members[name].file_size + 1)  # which bounds what a false header can inflate

        manifest = _manifest(content(MANIFEST))
        return Package(manifest, [(name, content(name)) for name in _model_names(manifest)])


def extract_zip(data: bytes, folder: Path) -> None:
    """Write a package's files below `folder`, for a runtime that takes no zip."""
    with _opened(data) as (archive, members):
        for name, member in members.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as file:
                (folder / name).write_bytes(file.read(member.file_size + 1))


def model_bytes(path: Path) -> bytes:
    """Return a file's content, or a package's folder as a zip."""
    return zipped(path) if path.is_dir() else path.read_bytes()


def zipped(folder: str | Path) -> bytes:
    """Return a folder's manifest and models as a zip, whose bytes depend on their content alone."""
    top = Path(os.path.realpath(folder))
    output = io.BytesIO()
    try:
        text = _file_inside(top, MANIFEST)
        with zipfile.ZipFile(output, "w") as archive:
            archive.writestr(zipfile.ZipInfo(MANIFEST), text)
            for name in _model_names(_manifest(text)):
                archive.writestr(zipfile.ZipInfo(name), _file_inside(top, name))
    except (ModelError, UnsupportedError) as error:
        raise type(error)(f"{folder}: {error}") from None
    return output.getvalue()


def _file_inside(top: Path, name: str) -> bytes:
    try:
        file = Path(os.path.realpath(top / name))
        if not file.is_relative_to(top):
            raise ModelError(f"{name!r} is a link that leads out of the package; put the file itself there")
        if not file.is_file():
            raise ModelError(f"its manifest lists {name!r}, which is not a file in the package")
        return file.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read {name!r}: {error.strerror}") from None


@contextmanager
def _opened(data: bytes) -> Iterator[tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]]:
    """Yield a zip that is within the limits, with its files by their paths from the top of the package."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            files = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
            limit = UNPACKED_ALLOWANCE + UNPACKED_PER_BYTE * len(data)
            if (size := sum(member.file_size for member in files)) > limit:
                raise ModelError(f"it unpacks to {size} bytes, past the limit of {limit} for a zip of its size")
            yield archive, _members(files)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, OverflowError) as error:
        raise ModelError(f"the zip is cut off or damaged ({error}), so download or pack it again") from None


def _members(files: list[zipfile.ZipInfo]) -> dict[str, zipfile.ZipInfo]:
    """A zip holds the package's files, or one folder of them."""
    by_path = {_inner_path(member.filename): member for member in files}
    if len(by_path) < len(files):
        raise ModelError("the zip holds two files of one name, so pack it again")
    tops = [path.removesuffix(MANIFEST) for path in by_path if f"/{path}".endswith(f"/{MANIFEST}")]
    if len(tops) != 1:
        raise ModelError(f"expected one {MANIFEST} in the zip, got {len(tops)}")
    members = {path.removeprefix(tops[0]): member for path, member in by_path.items() if path.startswith(tops[0])}
    for name, member in members.items():
        if stat.S_ISLNK(member.external_attr >> 16):
            raise ModelError(f"{name!r} is a link; put the file itself into the zip")
        if member.flag_bits & _ENCRYPTED or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UnsupportedError(f"{name!r} is encrypted, or packed by a method other than deflate: unpack the zip")
    return members


def _inner_path(name: str) -> str:
    """Return a path in its plain form. Some Windows tools part folders with backslashes."""
    parts = re.split(r"[/\\]", name)
    if not parts[0] or ".." in parts or ":" in name or not name.isprintable():
        raise ModelError(f"the path {name!r} is not one inside the package")
    return "/".join(part for part in parts if part not in ("", "."))


def _manifest(text: bytes) -> dict[str, Any]:
    if len(text) > MOST_MANIFEST_BYTES:
        raise ModelError(f"{MANIFEST} is past the limit of {MOST_MANIFEST_BYTES} bytes")
    try:
        manifest = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{MANIFEST} is not JSON: {error}") from None
    if not isinstance(manifest, dict):
        raise ModelError(f"expected {MANIFEST} to be a JSON object")
    if (version := str(manifest.get("major-version", 1))) != "1":
        raise UnsupportedError(f"expected version 1 of the package format, got {version[:20]}")
    return manifest


def _model_names(manifest: dict[str, Any]) -> list[str]:
    """Return the models that run. Where the manifest connects none, that is the first."""
    listed = texts_in(manifest, "models")
    if not 0 < len(listed) <= MOST_MODELS:
        raise ModelError(f"expected {MANIFEST} to list 1 to {MOST_MODELS} models, got {len(listed)}")
    is_connected = any(manifest.get(key) for key in ("pkg-inputs", "pkg-outputs", "model-connect"))
    names = [_inner_path(name) for name in (listed if is_connected else listed[:1])]
    if len({MANIFEST, *names}) <= len(names):
        raise ModelError(f"{MANIFEST} lists a file twice")
    for name, kind in zip(names, texts_in(manifest, "model-types")):
        if kind.lower() not in _READABLE_TYPES:
            raise UnsupportedError(f"its model {name!r} is of the type {kind!r}; only circle and tflite are supported")
    return names


def texts_in(entry: dict[str, Any], key: str) -> list[str]:
    """Return a list of strings from the manifest, or from an object in it. One that is absent is empty."""
    texts = entry.get(key, [])
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise ModelError(f"expected {key!r} in {MANIFEST} to be a list of strings")
    return texts
