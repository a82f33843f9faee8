import os
import platform
import random
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

from cliffless import CliffError, InferenceSession, InputError, ModelError, UnsupportedError
from cliffless.runtime import container, cpu
from cliffless.runtime.systems import system
from tests.session import support
from tests.session.support import network, noise, options

FUZZ_CASES = int(os.environ.get("FUZZ_CASES", "600"))


@pytest.fixture(scope="module")
def program():
    return support.program_of(InferenceSession(network()))


def content(program):
    return b"".join(container.encode(program))


def with_checksum(data):
    return bytes(data[:8]) + struct.pack("<I", zlib.crc32(data[12:])) + bytes(data[12:])


def open_as(folder, data, name="model.cliff", **fields):
    (folder / name).write_bytes(data)
    return InferenceSession(folder / name, options(**fields))


def test_a_program_comes_back_as_it_was_written(program):
    assert container.from_bytes(content(program), "file") == program


def test_short_writes_are_continued(program, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "writev", lambda descriptor, pieces: os.write(descriptor, b"".join(pieces)[:1000]))
    system.write_atomically(str(tmp_path / "file"), container.encode(program))
    assert (tmp_path / "file").read_bytes() == content(program)


def test_machine_code_is_loaded_only_from_a_file_named_for_it(program, tmp_path):
    for name in "model.onnx", "model.tflite", "model":
        with pytest.raises(ModelError, match=r"loaded only from a path that ends in \.cliff"):
            open_as(tmp_path, content(program), name)
    with pytest.raises(ModelError, match=r"loaded only from a path that ends in \.cliff"):
        InferenceSession(content(program))
    with pytest.raises(ModelError, match="is not a compiled model"):
        open_as(tmp_path, network())


def test_options_that_need_a_compile_are_refused(program, tmp_path):
    with pytest.raises(InputError, match="extra_outputs cannot change"):
        open_as(tmp_path, content(program), extra_outputs=["wide"])


def test_a_later_release_may_add_keys_and_one_that_needs_more_is_named(program, tmp_path):
    data = bytearray(content(program)[:-1] + b',"added":1}')
    struct.pack_into("<Q", data, 16, len(data))
    assert open_as(tmp_path, with_checksum(data)).run(None, {"x": noise(1, 3, 4, 4)})[1].shape == (1, 10)
    struct.pack_into("<I", data, 12, container.NEWEST_VERSION + 1)
    for newer in with_checksum(data), content(program._replace(abi=program.abi + 1)):
        with pytest.raises(UnsupportedError, match="Upgrade cliffless"):
            open_as(tmp_path, newer)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the stored file holds x86-64 code")
def test_a_file_of_the_first_release_runs_beside_a_new_program(tmp_path):
    """Never regenerate it. Whichever program loads first supplies the pool, so both orders are tried."""
    script = """
        for file in sys.argv[1:]:
            session = cliffless.InferenceSession(file)
            print(session.run(None, {"x": np.arange(2**20, dtype=np.float32) - 2**20 + 3})[0].tolist())
    """
    source = support.model("(float[N] x) => (int64[1, ?] y) { r = Relu(x)  y = NonZero(r) }")
    files = [Path(__file__).with_name("first_release.cliff"), support.cached_file(tmp_path, source)]
    for order in files, files[::-1]:
        assert support.run_python(script, *order, CLIFFLESS_THREADS="3").splitlines() == ["[[1048574, 1048575]]"] * 2


@pytest.mark.parametrize(
    ("name", "features", "lacks"),
    [
        ("x86-64-v4", [], "avx512bw"),
        ("x86-64-v3", ["avxvnni"], "avx_vnni"),
        ("aarch64-linux", ["dotprod"], "asimd, asimddp"),
        ("riscv", [], "riscv"),
    ],
)
def test_a_cpu_without_the_instructions_refuses_the_file(program, tmp_path, monkeypatch, name, features, lacks):
    monkeypatch.setattr(cpu, "cpu_flags", lambda: cpu.TARGET_FLAGS["x86-64-v3"])
    other = program._replace(target={"name": name, "cpu": "generic", "features": features})
    with pytest.raises(UnsupportedError, match=f"compiled for {name}, and this CPU lacks {lacks}.*--target x86-64-v3"):
        open_as(tmp_path, content(other))


@pytest.mark.parametrize(("device", "made_for"), [("metal", "linux"), ("cpu", "windows")])
def test_a_program_for_another_device_or_system_is_refused_naming_both(program, tmp_path, device, made_for):
    other = program._replace(device=device, system=made_for)
    assert container.from_bytes(content(other), "file") == other
    with pytest.raises(UnsupportedError, match=f"'{device}' on '{made_for}', and .* 'cpu' and 'cuda' on 'linux'"):
        open_as(tmp_path, content(other))


def test_a_file_records_its_device_and_system_and_without_them_means_linux_on_the_cpu(program):
    assert b'"device":"cpu","system":"linux"' in content(program)
    old = Path(__file__).with_name("first_release.cliff").read_bytes()
    assert b'"device"' not in old
    stored = container.from_bytes(old, "file")
    assert (stored.device, stored.system) == ("cpu", "linux")


def test_a_device_that_is_no_name_is_damage(program):
    with pytest.raises(ModelError, match="'device' has the wrong type"):
        container.from_bytes(content(program._replace(device=["cpu"])), "file")


def mutate(data, rng, start=0):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        place = rng.randrange(start, max(len(data), start + 1)) if start or rng.random() < 0.6 else rng.randrange(64)
        other = rng.randrange(len(data) + 1)
        replacements = [
            rng.randbytes(1),
            b"",
            data[other : other + 9],
            b"9" * 20,
            b"null",
            b"-",
            b"[" * 2000,
            b"\0" * 8,
        ]
        data[place : place + rng.choice([0, 1, 1, 1, 4, 8, 2**30])] = rng.choice(replacements)
    return data


def test_a_mutated_file_is_refused_or_runs_right(program, tmp_path):
    rng, data, feed = random.Random(0), content(program), {"x": noise(1, 3, 4, 4)}
    expected, refused = open_as(tmp_path, data).run(None, feed), 0
    for _ in range(FUZZ_CASES):
        try:
            session = open_as(tmp_path, mutate(data, rng))
        except ModelError as error:
            refused += "model.cliff" in str(error)
        else:
            assert all(map(np.array_equal, session.run(None, feed), expected))
    assert refused > 0.9 * FUZZ_CASES


def test_a_mutated_description_with_a_right_checksum_raises_only_our_errors(program):
    """Such a file is not run: whoever can forge a checksum can also write any machine code."""
    rng, data, refused = random.Random(1), content(program), 0
    (start,) = struct.unpack_from("<Q", data, 24)
    for _ in range(FUZZ_CASES):
        mutated = mutate(data, rng, start)
        struct.pack_into("<Q", mutated, 16, len(mutated))
        try:
            container.from_bytes(with_checksum(mutated), "file")
        except CliffError:
            refused += 1
    assert refused > 0.3 * FUZZ_CASES


def with_spare_weights(program, size):
    return program._replace(weights=memoryview(bytes(program.weights) + b"\1" * size), spare_bytes=size)


def resident_bytes_of(path):
    mapping = Path("/proc/self/smaps").read_text().partition(str(path))[2]
    return 1024 * int(mapping.partition("Rss:")[2].split()[0])


def test_loading_leaves_spare_weights_out_of_memory(program, tmp_path):
    (tmp_path / "model.cliff").write_bytes(content(with_spare_weights(program, 2**25 + 64)))
    (tmp_path / "model.cliff").chmod(0o444)
    session = InferenceSession(tmp_path / "model.cliff")
    session.run(None, {"x": noise(1, 3, 8, 8)})
    assert 0 < resident_bytes_of(tmp_path / "model.cliff") < 2**23


def test_the_checksum_covers_spare_weights(program, tmp_path):
    data = bytearray(content(with_spare_weights(program, 2**20)))
    data[len(program.weights) + 2**19] ^= 2
    with pytest.raises(ModelError, match="checksum"):
        open_as(tmp_path, data)
