import errno
import os

import pytest

from cliffless.runtime.systems import linux


def test_a_mapping_is_read_only_and_outlives_its_file(tmp_path):
    (tmp_path / "file").write_bytes(b"weights")
    with open(tmp_path / "file", "rb") as file:
        part = linux.map_file(file.fileno(), 7)[1:6]
    (tmp_path / "file").unlink()
    assert (bytes(part), part.readonly) == (b"eight", True)


def test_a_mapping_that_is_refused_says_why(tmp_path):
    with open(tmp_path / "file", "wb") as file, pytest.raises(OSError, match=os.strerror(errno.EACCES)):
        linux.map_file(file.fileno(), 7)
