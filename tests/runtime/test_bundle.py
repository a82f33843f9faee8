"""A .cliff file with programs for several targets."""

import json
import os
import pickle
import random
import struct
import zlib

import numpy as np
import pytest

from cliffless import CliffError, InferenceSession, ModelError, UnsupportedError
from cliffless.runtime import bundle, container, cpu
from cliffless.runtime.program import target_label
from tests.cli.commands import command, saved
from tests.runtime.test_container import FUZZ_CASES, mutate, open_as, resident_bytes_of, with_checksum
from tests.session import support
from tests.session.support import model, noise, program_of

V2, V3 = cpu.TARGET_FLAGS["x86-64-v2"], cpu.TARGET_FLAGS["x86-64-v3"]
TARGETS = ["x86-64-v2", "x86-64-v3-windows", "x86-64-v3", "aarch64-linux"]
LAYERS = model(
    """(float[N, 40] x, int64[N] rows) => (float[N, 72] y) {
        product = MatMul(x, w)
        picked = Gather(table, rows)
        y = Add(product, picked)
    }""",
    w=noise(40, 72),
    table=noise(50, 72, seed=1),
)
FEED = {"x": noise(9, 40), "rows": np.arange(9) * 6}
TABLE_BYTES = 2**25

pytestmark = pytest.mark.skipif(not cpu.cpu_flags() >= V3, reason="runs code for AVX2")


def compiled(folder, source, targets, name="model.cliff"):
    command("compile", saved(folder, source), "-o", folder / name, *(f"--target={target}" for target in targets))
    return folder / name


def members_of(file):
    with open(file, "rb") as opened:
        return bundle.Bundle(opened.fileno(), "file").members


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("bundle"), LAYERS, TARGETS)


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    """Its table is large enough to be spare."""
    table = np.arange(TABLE_BYTES // 4, dtype=np.float32).reshape(-1, 8)
    source = model("(int64[N] rows) => (float[N, 8] y) { y = Gather(table, rows) }", table=table)
    return compiled(tmp_path_factory.mktemp("large"), source, ["aarch64-linux", "x86-64-v2"])


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(bundle, "_CHECKED_WHOLE_BELOW", 0)


@pytest.mark.parametrize(("flags", "best"), [(V2, "x86-64-v2"), (V3, "x86-64-v3")], ids=["v2", "v3"])
def test_a_session_takes_the_best_program_which_gives_what_a_file_of_its_own_does(
    file, tmp_path, monkeypatch, flags, best
):
    monkeypatch.setattr(cpu, "cpu_flags", lambda: flags)
    session = InferenceSession(file)
    assert program_of(session).target["name"] == best
    (alone,) = InferenceSession(compiled(tmp_path, LAYERS, [best])).run(None, FEED)
    support.assert_close([alone], support.reference(LAYERS, FEED))
    for each in session, pickle.loads(pickle.dumps(session)):
        assert np.array_equal(each.run(None, FEED)[0], alone)


@pytest.mark.parametrize(
    ("flags", "best"),
    [
        ({"avx_vnni"}, "x86-64-v3+avxvnni"),
        (cpu.TARGET_FLAGS["x86-64-v4"], "x86-64-v4"),
        (cpu.TARGET_FLAGS["x86-64-v4"] | {"avx_vnni", "avx512_vnni"}, "x86-64-v4+avx512vnni"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wider_vectors_count_first_and_then_dot_products(file, monkeypatch, flags, best):
    offered = [("v4", []), ("v4", ["avx512vnni"]), ("v3", ["avxvnni"]), ("v3", []), ("v4", ["from-a-later-release"])]
    with open(file, "rb") as opened:
        found = bundle.Bundle(opened.fileno(), "file")
    template = found.members[0]
    found.members = [template._replace(target={"name": f"x86-64-{level}", "features": more}) for level, more in offered]
    monkeypatch.setattr(cpu, "cpu_flags", lambda: V3 | flags)
    assert target_label(found.best().target) == best


def test_a_machine_that_can_run_no_program_is_told_why_for_each(tmp_path, monkeypatch):
    file = compiled(tmp_path, support.RELU, ["x86-64-linux:alderlake", "x86-64-v2-windows"])
    monkeypatch.setattr(cpu, "cpu_flags", lambda: V3)
    reasons = r"for x86-64-v3\+avxvnni this CPU lacks avx_vnni; x86-64-v2-windows is for windows"
    with pytest.raises(UnsupportedError, match=f"no program that this machine can run: {reasons}.*--target x86-64-v3"):
        InferenceSession(file)
    assert "this machine can run none" in command("explain", file)


def test_tensors_that_are_packed_alike_are_stored_once(file):
    blocks = {member.target["name"]: set(member.weights) for member in members_of(file)}
    assert blocks["x86-64-v3"] == blocks["x86-64-v3-windows"]
    assert blocks["x86-64-v3"] != blocks["x86-64-v2"]
    assert file.read_bytes().count(noise(50, 72, seed=1).tobytes()) == 1


def test_only_several_distinct_targets_get_the_new_version(file, tmp_path):
    one = compiled(tmp_path, support.RELU, ["x86-64-v3", "x86-64-linux:znver2"])
    assert [struct.unpack_from("<I", each.read_bytes(), 12) for each in (one, file)] == [(1,), (2,)]


def test_an_earlier_release_can_check_the_file_and_so_asks_for_an_upgrade(file, monkeypatch):
    monkeypatch.setattr(container, "NEWEST_VERSION", 1)
    with pytest.raises(UnsupportedError, match="needs version 2 of the format"):
        container.from_bytes(file.read_bytes(), "file")


def test_explain_lists_the_programs_and_shows_the_one_that_is_asked_for(file, monkeypatch):
    monkeypatch.setattr(cpu, "cpu_flags", lambda: V3)
    printed = command("explain", file)
    heading, *rows = printed.splitlines()[:5]
    assert heading.endswith("holds 4 programs")
    assert [row.split()[0] for row in rows] == TARGETS
    assert [row.endswith("this machine takes it") for row in rows] == [False, False, True, False]
    assert ", for x86-64-v3\n" in printed
    assert ", for aarch64-linux\n" in command("explain", file, "--target", "aarch64-linux:cortex-a53")
    assert "no program for x86-64-v4. It has x86-64-v2," in command("explain", file, "--target=x86-64-v4", status=2)


def test_a_read_only_file_is_mapped_and_its_shared_table_stays_on_disk(large_file, tmp_path):
    assert large_file.stat().st_size < 1.1 * TABLE_BYTES
    mapped = saved(tmp_path, large_file.read_bytes(), "model.cliff")
    mapped.chmod(0o444)
    session = InferenceSession(mapped)
    assert session.run(None, {"rows": [1000]})[0].tolist() == [list(range(8000, 8008))]
    assert 0 < resident_bytes_of(mapped) < TABLE_BYTES / 4


def test_copying_over_the_file_leaves_its_sessions_as_they_were(large_file, tmp_path):
    session = open_as(tmp_path, large_file.read_bytes())
    (tmp_path / "model.cliff").write_bytes(b"")
    assert session.run(None, {"rows": [1000]})[0].tolist() == [list(range(8000, 8008))]


@pytest.mark.parametrize("mode", [0o644, 0o444])
def test_damage_to_a_shared_table_is_found(large_file, tmp_path, mode):
    data = bytearray(large_file.read_bytes())
    data[TABLE_BYTES // 2] ^= 1
    saved(tmp_path, data, "model.cliff").chmod(mode)
    with pytest.raises(ModelError, match="is damaged: its checksum"):
        InferenceSession(tmp_path / "model.cliff")


def test_a_session_reads_nothing_of_other_programs_in_a_large_file_and_explain_checks_them(large_file, tmp_path):
    data = bytearray(large_file.read_bytes())
    data[members_of(large_file)[0].code.start] ^= 1
    assert program_of(open_as(tmp_path, data)).target["name"] == "x86-64-v2"
    assert "is damaged" in command("explain", tmp_path / "model.cliff", status=2)


def test_a_start_imports_no_more_than_for_one_target_but_the_reader(file, tmp_path):
    script = "cliffless.InferenceSession(sys.argv[1]); print(*sys.modules)"
    alone = compiled(tmp_path, LAYERS, ["x86-64-v3"])
    several, one = (set(support.run_python(script, each).split()) for each in (file, alone))
    assert several - one == {"cliffless.runtime.bundle"}


def test_any_change_to_a_small_file_is_refused(file, tmp_path):
    rng, data = random.Random(0), file.read_bytes()
    for mutated in (mutate(data, rng) for _ in range(FUZZ_CASES)):
        if mutated != data:
            with pytest.raises(ModelError, match=r"model\.cliff is (damaged|not a compiled model)"):
                open_as(tmp_path, mutated)


@pytest.mark.usefixtures("as_if_large")
def test_a_mutated_large_file_is_refused_or_runs_right(file, tmp_path):
    rng, data = random.Random(1), file.read_bytes()
    (expected,), refused = InferenceSession(file).run(None, FEED), 0
    for _ in range(FUZZ_CASES):
        try:
            session = open_as(tmp_path, mutate(data, rng))
        except ModelError as error:
            refused += "model.cliff" in str(error)
        else:
            assert np.array_equal(session.run(None, FEED)[0], expected)
    assert refused > 0.7 * FUZZ_CASES


def read_with_index(folder, data, index):
    """Puts a new index in the file, with right checksums."""
    (start,) = struct.unpack_from("<Q", data, 24)
    forged = bytearray(data[:start] + index)
    struct.pack_into("<QQI", forged, 16, len(forged), start, zlib.crc32(index))
    descriptor = os.open(saved(folder, with_checksum(forged), "model.cliff"), os.O_RDONLY)
    try:
        found = bundle.Bundle(descriptor, "file")
        return found.read(found.require_best(), may_map=False)
    finally:
        os.close(descriptor)


def index_of(data):
    return data[struct.unpack_from("<Q", data, 24)[0] :]


def test_a_mutated_index_with_right_checksums_raises_only_our_errors(file, tmp_path):
    """Such a file is not run: whoever can forge a checksum can also write any machine code."""
    rng, data, refused = random.Random(2), file.read_bytes(), 0
    for _ in range(FUZZ_CASES):
        try:
            read_with_index(tmp_path, data, mutate(index_of(data), rng, start=1))
        except CliffError:
            refused += 1
    assert refused > 0.5 * FUZZ_CASES


def test_a_later_release_may_add_keys_to_the_index(file, tmp_path):
    data = file.read_bytes()
    programs = [entry | {"added": 1} for entry in json.loads(index_of(data))["programs"]]
    index = json.dumps({"programs": programs, "added": 1}).encode()
    assert read_with_index(tmp_path, data, index).target["name"] == "x86-64-v3"
