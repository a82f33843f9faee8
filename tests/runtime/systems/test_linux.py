import errno
import os

import pytest

from cliffless.runtime.systems import linux
from tests.runtime import machines


@pytest.mark.parametrize(("cpus", "files", "cores"), machines.CORES)
def test_the_usable_cores_are_the_least_of_cores_affinity_and_quota(monkeypatch, cpus, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cpus))
    machines.pretend(monkeypatch, files)
    assert linux.usable_cores() == cores


@pytest.mark.parametrize(("files", "memory"), machines.MEMORY)
def test_the_usable_memory_is_the_least_of_the_machines_and_each_cgroups(monkeypatch, files, memory):
    machines.pretend(monkeypatch, files)
    assert linux.usable_memory() == memory


def test_a_mapping_is_read_only_and_outlives_its_file(tmp_path):
    (tmp_path / "file").write_bytes(b"weights")
    with open(tmp_path / "file", "rb") as file:
        part = linux.map_file(file.fileno(), 7)[1:6]
    (tmp_path / "file").unlink()
    assert (bytes(part), part.readonly) == (b"eight", True)


def test_a_mapping_that_is_refused_says_why(tmp_path):
    with open(tmp_path / "file", "wb") as file, pytest.raises(OSError, match=os.strerror(errno.EACCES)):
        linux.map_file(file.fileno(), 7)
