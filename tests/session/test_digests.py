import hashlib
import os
import time

import pytest

from cliffless.runtime.cache import Cache
from cliffless.session import digests
from cliffless.session.source import file_digest

SIZE = digests.LEAST_REMEMBERED_BYTES


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("CLIFFLESS_CACHE", str(tmp_path / "cache"))
    (tmp_path / "weights").write_bytes(bytes(SIZE))
    return tmp_path / "weights"


@pytest.fixture
def settled(monkeypatch):
    monkeypatch.setattr(digests, "SETTLED_AFTER_NS", -(10**10))


@pytest.fixture
def is_read(monkeypatch):
    """Checks a file's digest, and tells whether finding it took the whole file."""
    reads, original = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda *arguments: reads.append(1) or original(*arguments))

    def check(file, enabled=True):
        reads.clear()
        assert file_digest(str(file), Cache(enabled=enabled)) == hashlib.sha256(file.read_bytes()).hexdigest()
        return bool(reads)

    return check


def write_byte(file, offset):
    before = file.stat()
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write(b"\1")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_large_file_is_read_once_until_it_changes(file, settled, is_read):
    assert [is_read(file), is_read(file)] == [True, False]
    time.sleep(0.02)  # a tick of the file system's clock
    write_byte(file, 10_000)  # between two samples
    assert [is_read(file), is_read(file)] == [True, False]


def test_a_file_that_has_just_changed_is_always_read(file, is_read, monkeypatch):
    monkeypatch.setattr(digests, "SETTLED_AFTER_NS", 10**12)
    assert [is_read(file), is_read(file)] == [True, True]


@pytest.mark.parametrize(("fraction_ns", "is_remembered"), [(1, True), (0, False)], ids=["fine", "whole seconds"])
def test_a_file_system_with_coarse_times_needs_longer_to_settle(file, is_read, monkeypatch, fraction_ns, is_remembered):
    written = (time.time_ns() // 10**9 + 100) * 10**9 + fraction_ns
    os.utime(file, ns=(written, written))
    monkeypatch.setattr(time, "time_ns", lambda: written + 2 * 10**9)
    assert [is_read(file), is_read(file)] == [True, not is_remembered]


def test_samples_tell_files_apart_where_inodes_and_times_do_not(file, settled, is_read, monkeypatch):
    monkeypatch.setattr(digests, "_identity", lambda _: [])
    assert is_read(file)
    write_byte(file, SIZE - 1)
    assert is_read(file)


def test_nothing_is_remembered_with_the_cache_off(file, settled, is_read):
    assert [is_read(file, enabled=False), is_read(file)] == [True, True]
