import errno
import os

import pytest

from cliffless.runtime.systems import linux
from tests.runtime import machines


def test_a_mapping_is_read_only_and_outlives_its_file(tmp_path):
    (tmp_path / "file").write_bytes(b"weights")
    with open(tmp_path / "file", "rb") as file:
        part = linux.map_file(file.fileno(), 7)[1:6]
    (tmp_path / "file").unlink()
    assert (bytes(part), part.readonly) == (b"eight", True)


def test_a_mapping_that_is_refused_says_why(tmp_path):
    with open(tmp_path / "file", "wb") as file, pytest.raises(OSError, match=os.strerror(errno.EACCES)):
        linux.map_file(file.fileno(), 7)


@pytest.mark.parametrize(("cpus", "files", "fast", "cores"), machines.UNEQUAL_CORES["aarch64"])
def test_little_arm_cores_are_slow_and_middle_ones_are_not(monkeypatch, cpus, files, fast, cores):
    monkeypatch.setattr(linux, "architecture", lambda: "aarch64")
    monkeypatch.setattr(linux, "_read", lambda path: files.get(path, ""))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cpus))
    assert linux.fast_cores() == (fast if fast < cores else None)
