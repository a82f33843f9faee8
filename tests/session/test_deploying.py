"""A filled cache and .cliff files, as docs/deploying.md uses them."""

import os
import platform
import re
import shutil

import numpy as np
import onnx
import pytest

from cliffless import InferenceSession
from cliffless.runtime import cache, cpu
from cliffless.session import compiling, entries
from tests.cli.commands import command, saved
from tests.session import support
from tests.session.support import RELU, model, noise, options, program_of, run_python

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 targets")
# Makes every package but NumPy look absent.
NUMPY_ALONE = """
import importlib.abc, sys
class Absent(importlib.abc.MetaPathFinder):
    def find_spec(self, name, *_):
        if name.partition(".")[0] not in {*sys.stdlib_module_names, "numpy", "cliffless"}:
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Absent())
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CLIFFLESS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def forbid_compiling(monkeypatch):
    monkeypatch.setattr(compiling, "compile_model", lambda *_: pytest.fail("the model was compiled"))


def scaled(factor, size=3):
    return model(f"(float[{size}] x) => (float[{size}] y) {{ y = Mul(x, w) }}", w=factor * noise(size))


@on_x86
def test_a_session_takes_the_best_filled_entry_that_its_cpu_can_run(tmp_path, monkeypatch):
    if "avx2" not in cpu.cpu_flags():
        pytest.skip("needs AVX2")
    file = saved(tmp_path, RELU)
    command("cache", "fill", file, "--target", "x86-64-v2", "--target", "x86-64-v3", "--target", "aarch64-linux")
    forbid_compiling(monkeypatch)
    session = InferenceSession(file)
    assert program_of(session).target["name"] == "x86-64-v3"
    assert session.run(None, {"x": [[-1, 0, 1]]})[0].tolist() == [[0, 0, 1]]
    monkeypatch.setattr(cpu, "cpu_flags", lambda: cpu.TARGET_FLAGS["x86-64-v2"])
    assert program_of(InferenceSession(file)).target["name"] == "x86-64-v2"


@pytest.mark.parametrize(
    ("flags", "features"),
    [({"asimd"}, [[]]), ({"asimd", "asimddp", "atomics"}, [["dotprod", "lse"], ["dotprod"], []])],
)
def test_an_arm_cpu_takes_entries_with_the_features_that_it_has(monkeypatch, flags, features):
    monkeypatch.setattr(cpu, "cpu_flags", lambda: flags)
    assert [target["features"] for target in cpu.runnable_targets()] == features


def test_a_filled_entry_serves_other_versions_of_llvm_and_follows_external_data(tmp_path, monkeypatch):
    file = tmp_path / "m.onnx"
    onnx.save(onnx.load_from_string(scaled(2)), file, save_as_external_data=True, location="w", size_threshold=0)
    command("cache", "fill", file)
    compiler, *_ = cache.toolchain()
    monkeypatch.setattr(cache, "toolchain", lambda: [compiler, [], ["other"]])
    with monkeypatch.context() as patch:
        forbid_compiling(patch)
        assert np.array_equal(InferenceSession(file).run(None, {"x": [1, 1, 1]})[0], 2 * noise(3))
    (tmp_path / "w").write_bytes(noise(3).tobytes())
    assert np.array_equal(InferenceSession(file).run(None, {"x": [1, 1, 1]})[0], noise(3))


def test_filling_fails_unless_every_entry_stays(tmp_path, monkeypatch):
    files = [tmp_path / "a.onnx", tmp_path / "b.onnx"]
    for factor, file in enumerate(files, 2):
        file.write_bytes(scaled(factor, 2**15))
    monkeypatch.setenv("CLIFFLESS_CACHE_LIMIT", str(3 * 2**16))
    assert f"did not keep {files[0]}" in command("cache", "fill", *files, status=2)


def test_filling_refuses_a_model_with_variants_and_a_cache_that_is_off(tmp_path, monkeypatch):
    file = saved(tmp_path, support.AXES_FROM_INPUT)
    assert "cannot be compiled ahead of time" in command("cache", "fill", file, status=2)
    monkeypatch.setenv("CLIFFLESS_NO_CACHE", "1")
    assert "the cache is off" in command("cache", "fill", file, status=2)


def test_info_lists_the_entries_without_using_them_and_passes_over_a_damaged_one(tmp_path, folder):
    command("cache", "fill", saved(tmp_path, RELU), "--target", "aarch64-linux:cortex-a76")
    (entry,) = (folder / "programs").iterdir()
    os.utime(entry, (0, 0))
    (folder / "programs/damaged.cliff").write_bytes(b"\xff" * 100)
    row = command("cache", "info").splitlines()[-1]
    assert row.split()[-3:] == ["aarch64-linux+dotprod+lse", "model.onnx", "(filled)"]
    assert entry.stat().st_mtime == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.filterwarnings("error")
def test_a_cache_that_root_built_serves_another_user(monkeypatch):
    InferenceSession(RELU)
    forbid_compiling(monkeypatch)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    InferenceSession(RELU)


@on_x86
def test_a_miss_is_explained(tmp_path, monkeypatch, capsys):
    file = saved(tmp_path, RELU)

    def explanation(**fields):
        InferenceSession(file, options(**fields))
        return capsys.readouterr().err

    command("cache", "fill", file, "--target", "aarch64-linux")
    monkeypatch.setenv("CLIFFLESS_EXPLAIN_MISSES", "1")
    assert "differs in its target, aarch64-linux," in explanation()
    assert explanation() == ""
    assert explanation(shape_hint=(5, 3)).endswith("differs in shape_hint\n")
    assert "the cache is off" in explanation(enable_cache=False)
    file.write_bytes(scaled(2))
    assert explanation().endswith("differs in the model's content\n")
    cache.Cache().clear()
    assert "has no entry for it" in explanation()


def test_a_cache_that_its_owner_has_not_opened_to_readers_is_the_reason_for_a_miss(tmp_path, monkeypatch, capsys):
    command("cache", "fill", saved(tmp_path, RELU))
    monkeypatch.setenv("CLIFFLESS_EXPLAIN_MISSES", "1")
    monkeypatch.setattr(os, "access", lambda path, mode: not path.endswith(".cliff"))  # root may read anything
    InferenceSession(scaled(2))
    assert "chmod -R a+rX" in capsys.readouterr().err


def test_a_miss_can_name_every_setting():
    assert set(entries.Settings._fields) - {"device_id"} <= set(entries._DIFFERENCES)


def test_numpy_alone_runs_compiled_models_and_names_what_anything_else_lacks(tmp_path):
    file = saved(tmp_path, RELU)
    command("cache", "fill", file)
    command("compile", file, "-o", tmp_path / "model.cliff", "--target", "host", "--target", "aarch64-macos")
    (tmp_path / "sitecustomize.py").write_text(NUMPY_ALONE)
    script = """
        for file in sys.argv[1:]:
            print(cliffless.InferenceSession(file).run(None, {"x": [[-1, 0, 1]]})[0].tolist())
        try:
            cliffless.InferenceSession(b"another model")
        except cliffless.UnsupportedError as error:
            print(error)
        options = cliffless.SessionOptions()
        options.optimized_model_filepath = sys.argv[1] + ".written"
        try:
            cliffless.InferenceSession(sys.argv[1], options)
        except cliffless.UnsupportedError as error:
            print(error)
        try:
            import cliffless.cli
        except SystemExit as error:
            print(error)
    """
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    printed = run_python(script, file, tmp_path / "model.cliff", PYTHONPATH=path)
    assert printed.splitlines()[:2] == ["[[0.0, 0.0, 1.0]]"] * 2
    assert re.findall(r"needs the package (\w+)", printed) == ["llvmlite", "protobuf", "typer"]


def test_copying_over_a_compiled_file_leaves_its_sessions_as_they_were(tmp_path):
    for name, source in ("old", scaled(2, 2**18)), ("new", scaled(3, 2**18)), ("short", RELU):
        command("compile", saved(tmp_path, source), "-o", tmp_path / f"{name}.cliff")
    session = InferenceSession(tmp_path / "old.cliff")
    for name in "new", "short":
        shutil.copyfile(tmp_path / f"{name}.cliff", tmp_path / "old.cliff")
        assert np.array_equal(session.run(None, {"x": np.ones(2**18, np.float32)})[0], 2 * noise(2**18))
