import platform
import tarfile
from pathlib import Path

import onnx
import pytest

from cliffless import InferenceSession


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """The folder that holds each model, and the .cliff file that the first release made of it. See write.py."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("the stored files hold code for Linux on x86-64")
    folder = tmp_path_factory.mktemp("first_release")
    with tarfile.open(Path(__file__).with_name("programs.tar.xz")) as archive:
        for member in archive:
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    _start_current_pool()
    return folder


def _start_current_pool():
    """The first program to load supplies the process's pool, and the tests after these must not get an old one."""
    text = '<ir_version: 10, opset_import: ["" : 21]> new (float[n] x) => (float[n] y) { y = Neg(x) }'
    InferenceSession(onnx.parser.parse_model(text).SerializeToString())
