import pytest

from cliffless import InferenceSession
from cliffless.cpu.targets import AVX2, AVX512, KIB, find_target, host_target
from cliffless.runtime import cache, cpu, families
from cliffless.runtime.families import Tuning, arm_tuning, x86_tuning
from tests.cli.commands import command, saved
from tests.session.support import RELU
from tests.session.test_deploying import forbid_compiling


@pytest.mark.parametrize(
    ("vendor", "signature", "expected"),
    [
        pytest.param("Auth", 0x830F10, Tuning(32, 512), id="Rome"),
        pytest.param("Auth", 0xA00F11, Tuning(32, 512), id="Milan"),
        pytest.param("Auth", 0xA10F11, Tuning(32, 1024, halves_avx512=True), id="Genoa"),
        pytest.param("Auth", 0xB00F21, Tuning(48, 1024), id="Turin"),
        pytest.param("Genu", 0x906EA, Tuning(32, 256), id="Coffee Lake"),
        pytest.param("Genu", 0x806F8, Tuning(48, 2048, unaided_mib=16), id="Sapphire Rapids"),
        pytest.param("Cent", 0x806F8, None, id="another vendor"),
    ],
)
def test_an_x86_cpu_is_known_by_its_signature(vendor, signature, expected):
    assert x86_tuning(vendor, signature) == expected


@pytest.mark.parametrize(
    ("identity", "expected"), [(0x410FD083, Tuning(32, 256)), (0x413FD0C1, Tuning(64, 1024)), (0, None)]
)
def test_an_arm_core_is_known_by_its_part_number(identity, expected):
    assert arm_tuning(identity) == expected


@pytest.mark.parametrize("target", [AVX2, AVX512], ids=["AVX2", "AVX-512"])
def test_only_the_host_is_tuned_by_its_family(monkeypatch, target):
    monkeypatch.setattr(cpu, "cpu_flags", lambda: cpu.TARGET_FLAGS[target.name])
    monkeypatch.setattr(families, "host_tuning", lambda: Tuning(48, 1280, halves_avx512=True))
    host = host_target()
    assert (host.l1_bytes, host.l2_bytes, host.halves_vectors) == (48 * KIB, 1280 * KIB, target is AVX512)
    assert find_target(target.name) == target


def test_each_family_compiles_its_own_entry_but_shares_a_filled_one(tmp_path, monkeypatch):
    file = saved(tmp_path, RELU)
    own_key = cache.make_key("model")
    command("cache", "fill", file)
    monkeypatch.setattr(families, "host_tuning", lambda: Tuning(16, 64))
    assert cache.make_key("model") != own_key
    forbid_compiling(monkeypatch)
    assert InferenceSession(file).run(None, {"x": [[-1, 0, 1]]})[0].tolist() == [[0, 0, 1]]
