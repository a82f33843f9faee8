import platform
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from cliffless import UnsupportedError
from cliffless.runtime import cpu
from cliffless.runtime.systems import system
from tests.cli.commands import command, saved
from tests.session import support

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86-64 code")


@pytest.fixture
def asked_anew(monkeypatch):
    monkeypatch.setattr(cpu, "cpu_flags", cpu.cpu_flags.__wrapped__)


def test_on_a_real_machine_the_flags_are_those_that_the_kernel_lists():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    listed = next(line for line in lines if line.startswith(("flags", "Features"))).split()
    assert cpu.cpu_flags.__wrapped__() == {*cpu.X86_FLAGS, *cpu.ARM_FLAGS} & set(listed)


@on_x86
@pytest.mark.parametrize(
    ("model", "target"), [("Nehalem", "x86-64-v2"), ("Haswell", "x86-64-v3"), ("Haswell,-xsave", "x86-64-v2")]
)
def test_an_emulated_cpu_runs_its_own_target_and_refuses_a_higher_one(tmp_path, model, target):
    """The emulator shows the host's /proc/cpuinfo."""
    support.require_programs("qemu-x86_64")
    script = """
        print(cliffless.runtime.cpu.host_target_name())
        print(cliffless.InferenceSession(sys.argv[1]).run(None, {"x": [[-1, 0, 1]]})[0])
        cliffless.InferenceSession(sys.argv[2])
    """
    files = [tmp_path / f"{name}.cliff" for name in (target, "x86-64-v4")]
    for file in files:
        command("compile", saved(tmp_path, support.RELU), "-o", file, "--target", file.stem)
    emulated = ["qemu-x86_64", "-cpu", model, *support.python_command(script, *files)]
    result = subprocess.run(emulated, capture_output=True, text=True)
    assert result.stdout.splitlines() == [target, "[[0. 0. 1.]]"], result.stderr
    assert "compiled for x86-64-v4, and this CPU lacks" in result.stderr


@pytest.mark.parametrize(
    ("last_leaf", "xcr0", "target", "features"),
    [
        (7, 0xE7, "x86-64-v4", ("avx512vnni",)),
        (7, 0x07, "x86-64-v3", ("avxvnni",)),
        (7, 0x03, "x86-64-v2", ()),
        (6, 0xE7, "x86-64-v2", ()),
    ],
)
def test_a_bit_counts_only_in_a_leaf_that_exists_and_if_the_system_saves_its_registers(
    monkeypatch, asked_anew, last_leaf, xcr0, target, features
):
    def cpuid(leaf, subleaf):
        return [last_leaf, 0, 0] if leaf == 0 else [2**32 - 1] * 3

    monkeypatch.setattr(system, "architecture", lambda: "x86_64")
    monkeypatch.setattr(cpu, "_X86", lambda: SimpleNamespace(cpuid=cpuid, xgetbv=lambda: xcr0))
    assert (cpu.host_target_name(), cpu.host_features()) == (target, features)


@pytest.mark.parametrize(("capabilities", "features"), [(0x887, ()), (0x119FFF, ("dotprod",))], ids=["A72", "A76"])
def test_arm_features_come_from_the_auxiliary_vector(monkeypatch, asked_anew, capabilities, features):
    monkeypatch.setattr(system, "architecture", lambda: "aarch64")
    monkeypatch.setattr(system, "arm_capabilities", lambda: capabilities)
    assert (cpu.host_target_name(), cpu.host_features()) == ("aarch64-linux", features)


def test_another_architecture_is_refused_by_name(monkeypatch, asked_anew):
    monkeypatch.setattr(system, "architecture", lambda: "riscv64")
    with pytest.raises(UnsupportedError, match="this is riscv64"):
        cpu.host_target_name()
