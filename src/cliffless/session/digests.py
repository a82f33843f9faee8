"""The digests of a model's files. Those of large files are remembered, so that a cached start need not read them."""

from __future__ import annotations

import hashlib
import json
import os
import time
from io import BufferedReader

from cliffless.runtime.cache import Cache
from cliffless.runtime.systems import system

LEAST_REMEMBERED_BYTES = 2**23
_SECOND_NS = 10**9
SETTLED_AFTER_NS = _SECOND_NS  # a younger file can change again and keep its times
_COARSEST_STEP_NS = 2 * _SECOND_NS  # in which a file system counts time
_SAMPLES = 64
_SAMPLE_BYTES = 4096


def digest_of(file: BufferedReader, cache: Cache | None) -> str:
    """The SHA-256 of a file that was just opened."""
    identity = _identity(file)
    status = os.fstat(file.fileno())
    is_settled = _is_settled(status.st_mtime_ns, system.changed_at(file.fileno()))
    if cache is None or not cache.enabled or status.st_size < LEAST_REMEMBERED_BYTES or not is_settled:
        return hashlib.file_digest(file, "sha256").hexdigest()
    stamp = _stamp(file, identity, status.st_size)
    if note := cache.load_note(stamp):
        return str(note["digest"])
    digest = hashlib.file_digest(file, "sha256").hexdigest()
    if _identity(file) == identity:
        cache.store_note(stamp, {"digest": digest}, quietly=True)
    return digest


def _is_settled(*times: int) -> bool:
    """A time in whole seconds suggests a file system that has rounded it down."""
    latest = max(each + (0 if each % _SECOND_NS else _COARSEST_STEP_NS) for each in times)
    return time.time_ns() - latest > SETTLED_AFTER_NS


def _identity(file: BufferedReader) -> list[int]:
    """Programs can set a file's time of modification, but not its time of change."""
    status = os.fstat(file.fileno())
    return [status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, system.changed_at(file.fileno())]


def _stamp(file: BufferedReader, identity: list[int], size: int) -> str:
    """Samples of the content tell files apart on read-only images, whose inodes and times may be made up."""
    stamp = hashlib.sha256(json.dumps(identity).encode())
    for sample in range(_SAMPLES):
        file.seek((size - _SAMPLE_BYTES) * sample // (_SAMPLES - 1))
        stamp.update(file.read(_SAMPLE_BYTES))
    file.seek(0)
    return stamp.hexdigest()[:40]
