import errno
import io
import os
import platform
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import cliffless
from cliffless import InferenceSession
from cliffless.runtime import cache, cpu
from cliffless.session import compiling
from tests.session import support
from tests.session.support import RELU, model, noise, options


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CLIFFLESS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "programs"


@pytest.fixture
def compiles(folder, monkeypatch):
    """Opens a model, and returns whether that compiled it."""
    count, compile_model = [], compiling.compile_model
    monkeypatch.setattr(compiling, "compile_model", lambda *arguments: count.append(1) or compile_model(*arguments))

    def check(source=RELU, **fields):
        count.clear()
        InferenceSession(source, options(**fields))
        return bool(count)

    return check


def scaled(factor, size=3):
    return model(f"(float[{size}] x) => (float[{size}] y) {{ y = Mul(x, w) }}", w=factor * noise(size))


def test_the_key_is_the_content_and_not_the_path_or_the_time(compiles, tmp_path):
    file = tmp_path / "model.onnx"
    file.write_bytes(scaled(2))
    assert [compiles(file), compiles(file), compiles(scaled(2))] == [True, False, False]
    before = file.stat()
    file.write_bytes(scaled(3))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert compiles(file)


def test_the_key_covers_the_options_that_change_the_program(compiles):
    assert compiles()
    assert not compiles(intra_op_num_threads=1, enable_mem_pattern=False)
    assert compiles(shape_hint=(5, 3))
    assert compiles(extra_outputs=["x"])
    assert compiles(disabled_algorithms=["winograd"])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 flags")
def test_the_key_covers_only_the_flags_that_the_code_uses(monkeypatch):
    def key(level, *flags):
        monkeypatch.setattr(cpu, "cpu_flags", lambda: cpu.TARGET_FLAGS[level] | set(flags))
        return cache.make_key("model")

    monkeypatch.setattr(cache, "toolchain", cache.toolchain.__wrapped__)
    distinct = [key("x86-64-v3"), key("x86-64-v3", "avx_vnni"), key("x86-64-v4"), key("x86-64-v4", "avx512_vnni")]
    assert len(set(distinct)) == 4
    assert key("x86-64-v4", "avx512_vnni", "avx_vnni", "avx512_bf16", "hypervisor") == distinct[-1]
    assert key("x86-64-v3", "avx512f") == distinct[0]


def test_the_key_covers_every_package_that_a_compile_imports_and_any_new_one(tmp_path):
    root, copy = Path(cliffless.__file__).parent, tmp_path / "copy"
    shutil.copytree(root, copy, ignore=shutil.ignore_patterns("__pycache__"))
    digests = [cache.source_digest(str(copy))]
    assert digests[0] in cache.toolchain()
    script = """
        before = set(sys.modules)
        cliffless.InferenceSession(sys.argv[1])
        print(*{name.split(".")[1] for name in set(sys.modules) - before if name.startswith("cliffless.")})
    """
    (tmp_path / "model.onnx").write_bytes(RELU)
    imported = support.run_python(script, tmp_path / "model.onnx", CLIFFLESS_NO_CACHE="1").split()
    assert "graph" in imported
    for package in {*imported, "runtime", "session", "formats/onnx", "brand_new"}:
        (copy / package).mkdir(exist_ok=True)
        with (copy / package / "__init__.py").open("a") as file:
            file.write("#")
        digests.append(cache.source_digest(str(copy)))
    (copy / "brand_new").rename(copy / "brand_renamed")
    digests.append(cache.source_digest(str(copy)))
    assert len(set(digests)) == len(digests)


def test_the_key_ignores_the_command_line_bytecode_and_an_editors_lock(tmp_path):
    for package in "cli", "graph", "graph/__pycache__":
        (tmp_path / package).mkdir()
    before = cache.source_digest(str(tmp_path))
    (tmp_path / "cli/run.py").write_text("#")
    (tmp_path / "graph/__pycache__/model.pyc").write_text("#")
    (tmp_path / "graph/.#model.py").symlink_to("nowhere")
    assert cache.source_digest(str(tmp_path)) == before


def test_the_key_covers_external_data(compiles, tmp_path):
    for factor in 2, 3:
        (tmp_path / str(factor)).mkdir()
        proto = onnx.load_from_string(scaled(factor))
        onnx.save(proto, tmp_path / f"{factor}/m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    files = [tmp_path / "2/m.onnx", tmp_path / "3/m.onnx"]
    assert files[0].read_bytes() == files[1].read_bytes()
    assert [compiles(file) for file in files * 2] == [True, True, False, False]
    assert np.array_equal(InferenceSession(files[1]).run(None, {"x": [1, 1, 1]})[0], 3 * noise(3))
    (tmp_path / "2/w").unlink()
    with pytest.raises(cliffless.ModelError, match="missing"):
        InferenceSession(files[0])


@pytest.mark.parametrize("source", [RELU, support.AXES_FROM_INPUT], ids=["program", "note"])
@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-9] + b"7" + data[-8:]]
)
def test_a_damaged_entry_is_rebuilt(folder, source, damage):
    InferenceSession(source)
    (entry,) = folder.iterdir()
    damaged = damage(entry.read_bytes())
    entry.write_bytes(damaged)
    assert InferenceSession(source).get_inputs()[0].name == "x"
    assert entry.read_bytes() != damaged


def test_the_cache_is_private_and_an_entry_that_others_can_write_is_ignored(compiles, folder):
    assert compiles()
    (entry,) = folder.iterdir()
    assert [path.stat().st_mode & 0o777 for path in (folder.parent, folder, entry)] == [0o700, 0o700, 0o600]
    entry.chmod(0o606)
    assert [compiles(), compiles()] == [True, False]


@pytest.mark.parametrize("opened", ["programs", "parent", "owner"])
def test_a_folder_that_others_can_write_is_ignored(compiles, folder, monkeypatch, opened):
    assert compiles()
    if opened == "owner" and os.geteuid() == 0:
        os.chown(folder, 1, -1)
    elif opened == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    else:
        (folder if opened == "programs" else folder.parent).chmod(0o770)
    with pytest.warns(RuntimeWarning, match="other users can write"):
        assert compiles()


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_costs_only_the_caching(folder, monkeypatch, number):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "writev", refuse)
    with pytest.warns(RuntimeWarning, match=os.strerror(number)):
        assert InferenceSession(RELU).run(None, {"x": [[-1, 0, 1]]})[0].tolist() == [[0, 0, 1]]
    assert list(folder.iterdir()) == []


def test_a_folder_that_cannot_be_made_costs_only_the_caching(compiles, folder):
    folder.parent.write_text("a file")
    with pytest.warns(RuntimeWarning, match="not cached"):
        assert compiles()


def test_the_off_switches_neither_read_nor_write(compiles, folder, monkeypatch):
    assert compiles(enable_cache=False)
    assert not folder.exists()
    assert compiles()
    monkeypatch.setenv("CLIFFLESS_NO_CACHE", "1")
    assert compiles()


def test_the_least_recently_used_entry_is_evicted(compiles, folder, monkeypatch):
    assert [compiles(scaled(2)), compiles(scaled(3))] == [True, True]
    for entry in folder.iterdir():
        os.utime(entry, (0, 0))
    monkeypatch.setenv("CLIFFLESS_CACHE_LIMIT", str(entry.stat().st_size * 5 // 2))
    assert [compiles(scaled(factor)) for factor in (2, 4, 2, 3)] == [False, True, False, True]
    assert len(list(folder.iterdir())) == 2


def test_weights_are_mapped_from_the_entry_even_after_a_cold_compile(folder):
    session = InferenceSession(scaled(2, 2**18))
    (entry,) = folder.iterdir()
    assert str(entry) in Path("/proc/self/maps").read_text()
    cache.Cache().clear()
    assert np.array_equal(session.run(None, {"x": np.ones(2**18, np.float32)})[0], 2 * noise(2**18))


def test_sessions_hold_no_descriptor_and_their_mapping_ends_with_them(folder, tmp_path):
    source = scaled(2, 2**18)
    InferenceSession(source)
    (entry,) = folder.iterdir()
    file = shutil.copy(entry, tmp_path / "model.cliff")
    file.chmod(0o400)
    before = len(os.listdir("/proc/self/fd"))
    sessions = [InferenceSession(source), InferenceSession(file)]
    assert len(os.listdir("/proc/self/fd")) == before
    assert Path("/proc/self/maps").read_text().count(str(tmp_path)) == 2
    del sessions
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()


def test_an_entry_that_cannot_be_opened_gives_a_warning(folder):
    InferenceSession(RELU)
    (entry,) = folder.iterdir()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with pytest.warns(RuntimeWarning, match=f"the cache cannot be read.*{os.strerror(errno.EMFILE)}"):
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        try:
            found = cache.Cache().load_program(entry.stem)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert found is None


@pytest.mark.filterwarnings("error")
def test_a_missing_entry_or_a_link_is_compiled_without_a_warning(compiles, folder, tmp_path):
    assert compiles()
    (entry,) = folder.iterdir()
    entry.symlink_to(shutil.move(entry, tmp_path))
    assert [compiles(), compiles()] == [True, False]


STORE = """
    from cliffless.runtime import cache, container
    program = container.from_bytes(open(sys.argv[1], "rb").read(), "entry")
"""


def test_processes_fill_one_entry_at_once(folder, tmp_path):
    InferenceSession(scaled(2, 2**18))
    file = shutil.copy(next(folder.iterdir()), tmp_path)
    script = """
    for _ in range(30):
        cache.Cache().store_program("same", program)
        assert cache.Cache().load_program("same").weights == program.weights
    """
    processes = [subprocess.Popen(support.python_command(STORE + script, file)) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]


def test_a_process_killed_while_writing_harms_nobody(compiles, folder, tmp_path):
    assert compiles()
    entry = next(folder.iterdir())
    script = """
    def write_half_and_die(descriptor, pieces):
        os.write(descriptor, b"".join(pieces)[:1000])
        os.kill(os.getpid(), 9)
    os.writev = write_half_and_die
    cache.Cache().store_program(sys.argv[2], program)
    """
    command = support.python_command(STORE + script, shutil.move(entry, tmp_path), entry.stem)
    assert subprocess.run(command).returncode == -signal.SIGKILL
    (leftover,) = folder.iterdir()
    os.utime(leftover, (0, 0))
    assert [compiles(), compiles()] == [True, False]
    assert list(folder.iterdir()) == [entry]


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_compile_shows_progress_only_on_a_terminal(folder, monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(compiling, "_QUIET_SECONDS", -1)
    InferenceSession(RELU)
    assert ("compiling the model" in stream.getvalue()) == terminal
