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
# File systems count time in steps of up to two seconds, so a file this young can change again and keep its times.
SETTLED_AFTER_NS = 3 * 10**9
_SAMPLES = 64
_SAMPLE_BYTES = 4096


def digest_of(file: BufferedReader, cache: Cache | None) -> str:
    """The SHA-256 of a file that was just opened."""
    identity = _identity(file)
    status = os.fstat(file.fileno())
    is_settled = time.time_ns() - max(status.st_mtime_ns, system.changed_at(file.fileno())) > SETTLED_AFTER_NS
    if cache is None or not cache.enabled or status.st_size < LEAST_REMEMBERED_BYTES or not is_settled:
        return hashlib.file_digest(file, "sha256").hexdigest()
    stamp = _stamp(file, identity, status.st_size)
    if note := cache.load_note(stamp):
        return str(note["digest"])
    digest = hashlib.file_digest(file, "sha256").hexdigest()
    if _identity(file) == identity:
        cache.store_note(stamp, {"digest": digest}, quietly=True)
    return digest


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
