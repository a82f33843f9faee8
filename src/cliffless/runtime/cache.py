"""The disk cache of compiled programs and kernels. Whatever goes wrong in it costs only the caching."""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import sys
import time
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple, TypeVar

from cliffless.errors import CliffError
from cliffless.folders import cache_folder_name
from cliffless.runtime import container, families
from cliffless.runtime.cpu import used_flags
from cliffless.runtime.environment import is_on, whole_number
from cliffless.runtime.program import Json, Program
from cliffless.runtime.systems import system
from cliffless.version import __version__

T = TypeVar("T")

DEFAULT_LIMIT = 4 * 2**30
_PROGRAM, _NOTE, _OBJECT, _PARTIAL = ".cliff", ".note", ".object", ".partial"
_PROGRAMS, _KERNELS = "programs", "kernels"  # folders
# Kernels only shorten a compile, so they get a small share of the limit. Every store lists them, so they are few too.
_KERNELS_SHARE = 1 / 16
_MOST_KERNELS = 4096
_ABANDONED_AFTER_S = 600
# These only call the engine, as import-linter checks. Every other package is in the key, so a new one is too.
_CALLERS = frozenset({"cli", "compat", "measure", "zoo"})
_COMPILER_LIBRARIES = ("llvmlite-", "onnx-")
_READ_BYTES = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class Entry(NamedTuple):
    used: float
    size: int
    path: str

    @property
    def is_program(self) -> bool:
        return self.path.endswith(_PROGRAM)

    @property
    def is_kernel(self) -> bool:
        return self.path.endswith(_OBJECT)


class Listing(NamedTuple):
    entry: Entry
    target: Json
    origin: Json  # as it was given to `store_program`


def _source_files(folder: str, skipped: frozenset[str] = frozenset()) -> Iterator[str]:
    with os.scandir(folder) as found:
        entries = {entry.name: entry for entry in found}
    for name in sorted(entries.keys() - skipped - {"__pycache__"}):
        entry = entries[name]
        if entry.is_dir():
            yield from _source_files(entry.path)
        elif entry.is_file():
            yield entry.path


def source_digest(root: str) -> str:
    """Covers the code under `root` that can decide what a compiled program holds."""
    digest = hashlib.sha256()
    for path in _source_files(root, _CALLERS):
        digest.update(os.fsencode(path.removeprefix(root).replace(os.sep, "/")) + b"\0")
        descriptor = os.open(path, _READ_BYTES)  # every start reads them all, and `open` takes twice the system calls
        try:
            while piece := os.read(descriptor, 2**16):
                digest.update(piece)
        finally:
            os.close(descriptor)
    return digest.hexdigest()


@cache
def toolchain() -> list[object]:
    """The digest of the compiler's source, its libraries, and the flags of this CPU that its code uses."""
    # The libraries' versions come from the names of their metadata folders: importing them takes too long.
    libraries = []
    for folder in sys.path:
        with suppress(OSError):
            libraries += sorted(
                name
                for name in os.listdir(folder)
                if name.startswith(_COMPILER_LIBRARIES) and name.endswith(".dist-info")
            )
    root = os.path.dirname(os.path.dirname(__file__))
    source = source_digest(root) if os.path.isdir(root) else __version__  # a zipped or frozen package has no files
    return [source, libraries, sorted(used_flags())]


def make_key(*parts: object) -> str:
    """Names the result of compiling `parts`, which are JSON, with this compiler for this CPU."""
    return portable_key(toolchain(), families.host_tuning(), parts)


def portable_key(*parts: object) -> str:
    """A key that is the same wherever this cliffless is installed, on any CPU and with or without LLVM."""
    return hashlib.sha256(json.dumps([toolchain()[0], parts], sort_keys=True).encode()).hexdigest()[:40]


class Cache:
    """Holds programs, kernels' object files, and notes: small JSON objects that say what else a key must cover."""

    def __init__(self, *, enabled: bool = True):
        self.limit = whole_number("CLIFFLESS_CACHE_LIMIT", DEFAULT_LIMIT)
        self.enabled = enabled and self.limit > 0 and not is_on("CLIFFLESS_NO_CACHE")

    @property
    def folder(self) -> str:
        return os.path.join(cache_folder_name(), _PROGRAMS)

    @property
    def kernel_folder(self) -> str:
        return os.path.join(cache_folder_name(), _KERNELS)

    def problem(self) -> str | None:
        """Why the programs' folder cannot be trusted with machine code, if so."""
        return _problem(self.folder)

    def is_readable(self) -> bool:
        """The cache is made for its owner alone, so another user can read it only after a chmod."""
        programs = (entry.path for entry in _entries_in(self.folder) if entry.is_program)
        return os.access(self.folder, os.R_OK | os.X_OK) and all(os.access(path, os.R_OK) for path in programs)

    def load_program(self, key: str, *, resident: bool = True) -> Program | None:
        return self._load(key + _PROGRAM, lambda descriptor: container.read(descriptor, key, resident=resident))

    def load_note(self, key: str) -> Json | None:
        text = self._load(key + _NOTE, _read_checked)
        return dict(json.loads(text)) if text else None

    def _load(self, name: str, read: Callable[[int], T]) -> T | None:
        if not self.enabled:
            return None
        try:
            return _read_trusted(os.path.join(self.folder, name), read)
        except CliffError:  # a damaged entry, which the compile replaces
            return None
        except OSError as error:
            message = f"the model is compiled, since the cache cannot be read: {self.folder}: {error.strerror}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return None

    def load_object(self, recipe: str) -> bytes | None:
        """Kernels come and go without warnings, since their program's entry gives the same ones."""
        if self.enabled:
            with suppress(OSError):
                return _read_trusted(self._object_path(recipe), _read_checked)
        return None

    def _object_path(self, recipe: str) -> str:
        digest = hashlib.sha256(recipe.encode()).hexdigest()
        return os.path.join(self.kernel_folder, make_key(digest) + _OBJECT)

    def store_objects(self, objects: Mapping[str, bytes]) -> None:
        if not self.enabled or _problem(self.kernel_folder):
            return
        with suppress(OSError):
            for recipe, code in objects.items():
                system.write_atomically(self._object_path(recipe), _checked(code), private=True)
        with suppress(OSError):
            self._evict(self.limit)

    def store_program(self, key: str, program: Program, origin: Json | None = None) -> None:
        if self.enabled:
            self._store(key + _PROGRAM, container.encode(program, origin))

    def store_note(self, key: str, note: Json, *, quietly: bool = False) -> None:
        if self.enabled:
            self._store(key + _NOTE, _checked(json.dumps(note).encode()), quietly=quietly)

    def _store(self, name: str, pieces: list[memoryview], *, quietly: bool = False) -> None:
        size, problem = sum(map(len, pieces)), self.problem()
        if size > self.limit:
            problem = f"it takes {size:,} bytes, and CLIFFLESS_CACHE_LIMIT is {self.limit:,}"
        if not problem:
            try:
                self._evict(self.limit - size)
                system.write_atomically(os.path.join(self.folder, name), pieces, private=True)
            except OSError as error:
                problem = f"{self.folder}: {error.strerror}"
        if problem and not quietly:
            advice = "Set CLIFFLESS_CACHE to a private folder, or CLIFFLESS_NO_CACHE=1 to do without"
            warnings.warn(f"the compiled model is not cached: {problem}. {advice}", RuntimeWarning, stacklevel=1)

    def entries(self) -> list[Entry]:
        """The files that the cache wrote, least recently used first."""
        return sorted([*_entries_in(self.folder), *_entries_in(self.kernel_folder)])

    def listings(self) -> list[Listing]:
        """The programs that can be read, the last used first. Listing one does not count as using it."""
        listings = []
        for entry in reversed(self.entries()):
            with suppress(OSError, ValueError, LookupError, TypeError):  # a damaged one
                if entry.is_program and (found := _read_trusted(entry.path, container.read_labels, is_use=False)):
                    listings.append(Listing(entry, *found))
        return listings

    def _evict(self, room: int) -> None:
        entries = self.entries()
        surplus = self._surplus_kernels(entries)
        total = sum(entry.size for entry in entries)
        for entry in sorted(entries, key=lambda entry: entry not in surplus):
            is_abandoned = entry.path.endswith(_PARTIAL) and time.time() - entry.used > _ABANDONED_AFTER_S
            if total > room or is_abandoned or entry in surplus:
                with suppress(FileNotFoundError):
                    system.delete(entry.path)
                total -= entry.size

    def _surplus_kernels(self, entries: list[Entry]) -> set[Entry]:
        newest_first = [entry for entry in reversed(entries) if entry.is_kernel]
        totals = itertools.accumulate(entry.size for entry in newest_first)
        fitting = sum(total <= self.limit * _KERNELS_SHARE for total in totals)
        return set(newest_first[min(fitting, _MOST_KERNELS) :])

    def clear(self) -> None:
        """Sessions that are open keep the programs that they have mapped."""
        self._evict(-1)


def _problem(folder: str) -> str | None:
    try:
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
        for path in os.path.dirname(folder), folder:
            if not system.is_private(path):
                return f"other users can write to {path}"
    except OSError as error:
        return f"{folder}: {error.strerror}"
    return None


def _entries_in(folder: str) -> Iterator[Entry]:
    with suppress(OSError), os.scandir(folder) as files:
        for file in files:
            if file.name.endswith((_PROGRAM, _NOTE, _OBJECT, _PARTIAL)):
                with suppress(OSError):  # another process may have evicted it
                    status = file.stat(follow_symlinks=False)
                    yield Entry(status.st_mtime, status.st_size, file.path)


def _read_trusted(path: str, read: Callable[[int], T], *, is_use: bool = True) -> T | None:
    if _problem(os.path.dirname(path)) or (descriptor := system.open_private(path)) is None:
        return None
    try:
        if is_use:
            system.mark_used(descriptor)
        return read(descriptor)
    finally:
        os.close(descriptor)


def _checked(content: bytes) -> list[memoryview]:
    return [memoryview(b"%08x%s" % (zlib.crc32(content), content))]


def _read_checked(descriptor: int) -> bytes | None:
    with open(descriptor, "rb", buffering=0, closefd=False) as file:
        stored = file.read()
    checksum, content = stored[:8], stored[8:]
    return content if checksum == b"%08x" % zlib.crc32(content) else None
