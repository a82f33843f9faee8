import os
import pickle
import shutil
import stat
import zipfile

import numpy as np
import pytest

from cliffless import InferenceSession, Interpreter
from cliffless.errors import CliffError, ModelError, UnsupportedError
from cliffless.formats import package
from tests.cli.commands import command
from tests.formats.tflite import circle, writing
from tests.formats.tflite.circle import shaped, write_package, zip_of
from tests.formats.tflite.writing import T, fed, op

X = np.array([[-1, 0.5, 2]], np.float32)
CHAIN = {"pkg_inputs": ["1:0:0"], "pkg_outputs": ["0:0:0", "1:0:0"]}
CHAIN["model_connect"] = [{"from": "1:0:0", "to": ["0:0:0"]}]


def unary(kind, writer=circle):
    return writer.write([op(kind, [fed(1, 3)], shaped(1, 3))])


def outputs(model):
    session = InferenceSession(model)
    return [each.tolist() for each in session.run(None, {session.get_inputs()[0].name: X})]


@pytest.fixture
def folder(tmp_path):
    return write_package(tmp_path / "package", {"model.circle": unary("NEG")})


@pytest.fixture
def chain(tmp_path):
    """The second model feeds the first."""
    return lambda **changes: write_package(
        tmp_path / "chain", {"a.circle": unary("RELU"), "b.tflite": unary("NEG", writing)}, **CHAIN | changes
    )


@pytest.mark.parametrize("top", [None, "", "package/", "./", "package\\"])
def test_a_package_opens_as_a_folder_or_as_a_zip_of_it(folder, top):
    manifest = folder / "metadata/MANIFEST"
    manifest.write_bytes(b"\xef\xbb\xbf" + manifest.read_bytes() + b"\r\n")
    assert outputs(folder if top is None else zip_of(folder, top)) == [(-X).tolist()]


def test_a_package_is_bytes_a_pickle_and_an_interpreter_too(folder):
    assert outputs(zip_of(folder).read_bytes()) == [(-X).tolist()]
    assert (
        writing.invoke(Interpreter(str(folder), experimental_preserve_all_tensors=True), [X])[0].tolist()
        == (-X).tolist()
    )
    pickled = pickle.dumps(InferenceSession(folder))
    shutil.rmtree(folder)
    assert pickle.loads(pickled).run(None, {"t0": X})[0].tolist() == (-X).tolist()


def test_a_changed_model_in_a_folder_is_compiled_again(folder):
    outputs(folder)
    (folder / "model.circle").write_bytes(unary("ABS"))
    assert outputs(folder) == [abs(X).tolist()]


def test_the_commands_take_a_package(folder, tmp_path):
    for model in folder, zip_of(folder):
        assert "float32 1x3" in command("run", model)
        assert "NEG" in command("explain", model)
        assert "wrote" in command("compile", model, "-o", tmp_path / "model.cliff")
        assert "t0 (float32, [1, 3])" in command("run", model, "--shape", "2,3", status=2)


def test_without_connections_the_first_model_runs(tmp_path):
    assert outputs(write_package(tmp_path, {"a.circle": unary("ABS"), "b.tvn": b""})) == [abs(X).tolist()]


def test_connected_models_run_as_one(chain):
    assert outputs(chain()) == [np.maximum(-X, 0).tolist(), (-X).tolist()]


def test_a_connection_converts_between_float_and_quantised_ends(tmp_path):
    quantised = circle.write([op("DEQUANTIZE", [fed(1, 3, dtype=np.uint8, scale=0.75, zero=100)], T())])
    folder = write_package(tmp_path, {"a.circle": quantised, "b.circle": unary("NEG")}, **CHAIN)
    assert outputs(folder)[0] == [[0.75, -0.75, -2.25]]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"models": ["../package/model.circle", "b.tflite"]}, "not one inside the package"),
        ({"models": ["/a.circle", "b.tflite"]}, "not one inside the package"),
        ({"models": ["a.circle", "absent"]}, "'absent', which is not"),
        ({"models": ["a.circle", "./a.circle"]}, "twice"),
        ({"models": "a.circle"}, "list of strings"),
        ({"models": []}, "1 to 256 models"),
        ({"model_types": ["circle", "tvn"]}, "'tvn'"),
        ({"major_version": "2"}, "version 1"),
        ({"pkg_inputs": []}, "of 'b.tflite' 0 times"),
        ({"pkg_inputs": ["1:0:0", "0:0:0"]}, "2 times"),
        ({"pkg_outputs": ["0:0:1"]}, "the output 1"),
        ({"pkg_outputs": ["0:0"]}, "MODEL:0:INDEX"),
        ({"pkg_outputs": []}, "no outputs"),
        ({"model_connect": [3]}, "list of objects"),
        ({"pkg_inputs": [], "model_connect": [*CHAIN["model_connect"], {"from": "0:0:0", "to": ["1:0:0"]}]}, "cycle"),
    ],
)
def test_a_wrong_manifest_is_named(chain, changes, reason):
    folder = chain(**changes)
    for model in folder, zip_of(folder):
        with pytest.raises((ModelError, UnsupportedError), match=f"chain.*{reason}"):
            InferenceSession(model)


def test_a_folder_is_read_neither_through_a_link_out_of_it_nor_from_a_pipe(folder, tmp_path):
    (folder / "model.circle").rename(tmp_path / "outside")
    (folder / "model.circle").symlink_to(tmp_path / "outside")
    with pytest.raises(ModelError, match="leads out of the package"):
        InferenceSession(folder)
    (folder / "model.circle").unlink()
    os.mkfifo(folder / "model.circle")
    with pytest.raises(ModelError, match="not a file"):
        InferenceSession(folder)


@pytest.mark.parametrize(
    ("name", "mode", "reason"),
    [
        ("../up", 0, "inside"),
        ("a\\..\\..\\up", 0, "inside"),
        ("C:up", 0, "inside"),
        ("link", stat.S_IFLNK, "is a link"),
    ],
)
def test_no_member_of_a_zip_reaches_outside(folder, tmp_path, name, mode, reason):
    member = zipfile.ZipInfo(name)
    member.external_attr = mode << 16
    with zipfile.ZipFile(zip_of(folder), "a") as archive:
        archive.writestr(member, "..")
    with pytest.raises(ModelError, match=reason):
        InferenceSession(archive.filename)
    with pytest.raises(ModelError, match=reason):
        package.extract_zip((tmp_path / "package.zip").read_bytes(), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_zip_that_unpacks_to_too_much_or_cannot_be_bounded_is_refused(folder, monkeypatch):
    with pytest.raises(UnsupportedError, match="other than deflate"):
        InferenceSession(zip_of(folder, method=zipfile.ZIP_BZIP2))
    monkeypatch.setattr(package, "UNPACKED_ALLOWANCE", 2**16)
    (folder / "model.circle").write_bytes(unary("NEG") + bytes(2**20))
    with pytest.raises(ModelError, match="past the limit"):
        InferenceSession(zip_of(folder))


def test_a_zip_that_is_damaged_anywhere_is_refused_or_read_whole(folder):
    data = zip_of(folder).read_bytes()
    refused = 0
    for position in range(len(data)):
        for damaged in data[:position], data[:position] + bytes([data[position] ^ 0xFF]) + data[position + 1 :]:
            try:
                assert package.read_zip(damaged).models == [("model.circle", unary("NEG"))]
            except CliffError:
                refused += 1
    assert refused > len(data)
